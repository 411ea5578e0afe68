//! The flight recorder: writes windows on a thread of its own, so that a slow disk holds up nothing.

mod file_name;
mod folder;
mod shelf;

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use folder::Folder;
use memsampler_export::memory_of;
use memsampler_recording::Recording;
use tracing::{error, info, warn};

use crate::log;

/// About the memory that ordinary windows may take while they wait. Kills may take as much again.
const QUEUE_BYTES: usize = 32 << 20;
/// Recordings of kills that wait in memory for the disk to recover.
const MAX_HELD: usize = 8;
const RETRY: Duration = Duration::from_secs(5);

/// Totals that outlast a change of folder.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) submitted: AtomicU64,
    pub(crate) written: AtomicU64,
    pub(crate) lost: AtomicU64,
    pub(crate) bytes: AtomicU64,
    queued: AtomicUsize,
}

enum Job {
    Write { window: Arc<Recording>, is_kill: bool },
    Resize(u64),
}

pub(crate) struct Recorder {
    pub(crate) path: PathBuf,
    jobs: Sender<Job>,
    /// Closed when the thread has ended.
    done: Receiver<()>,
    tally: Arc<Tally>,
}

struct Scribe {
    folder: Folder,
    held: VecDeque<Arc<Recording>>,
    /// Why the last write failed, which is said once.
    trouble: Option<String>,
    tally: Arc<Tally>,
}

impl Scribe {
    fn run(mut self, jobs: &Receiver<Job>) {
        let mut job = Ok(Job::Resize(self.folder.cap));
        let mut retry_at = Instant::now();
        loop {
            match job {
                Ok(Job::Write { window, is_kill }) => {
                    self.tally.queued.fetch_sub(memory_of(&window), Relaxed);
                    if is_kill {
                        self.held.push_back(window);
                        retry_at = Instant::now();
                    } else if !self.write(&window, false) {
                        self.tally.lost.fetch_add(1, Relaxed);
                    }
                }
                Ok(Job::Resize(cap)) => {
                    self.folder.cap = cap;
                    // The next write meets the same trouble, and reports it.
                    let _ = self.folder.make_room(0);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.write_kills(0),
            }
            if Instant::now() >= retry_at {
                self.write_kills(MAX_HELD);
                retry_at = Instant::now() + RETRY;
            }
            self.tally.bytes.store(self.folder.bytes(), Relaxed);
            job = jobs.recv_timeout(if self.held.is_empty() { Duration::from_secs(3600) } else { RETRY });
        }
    }

    /// Of those that fail, it keeps the latest `keep`.
    fn write_kills(&mut self, keep: usize) {
        let mut held = std::mem::take(&mut self.held);
        held.retain(|window| !self.write(window, true));
        for window in held.drain(..held.len().saturating_sub(keep)) {
            self.tally.lost.fetch_add(1, Relaxed);
            error!(target: log::OOM_KILLS, "gave up on {}", file_name::of(&window, true));
        }
        self.held = held;
    }

    /// Says whether that is the end of it, as opposed to a trouble that may pass.
    fn write(&mut self, window: &Recording, is_kill: bool) -> bool {
        let name = file_name::of(window, is_kill);
        let mut contents = Vec::new();
        let outcome = window.write_whole(&mut contents).and_then(|()| self.folder.write(&name, &contents, is_kill));
        let folder = self.folder.path.display();
        if let Err(error) = outcome {
            if error.kind() == ErrorKind::FileTooLarge {
                self.tally.lost.fetch_add(1, Relaxed);
                warn!(target: log::DISK, "dropped {name}: {error}");
                return true;
            }
            let remedy =
                if folder::is_disk_full(&error) { "free some space" } else { "repair it, or change --output-dir" };
            if self.trouble.replace(error.to_string()) != self.trouble {
                warn!(target: log::DISK, "cannot write to {folder}: {error}; recordings are dropped until you {remedy}");
            }
            return false;
        }
        self.tally.written.fetch_add(1, Relaxed);
        if self.trouble.take().is_some() {
            let lost = self.tally.lost.load(Relaxed);
            info!(target: log::DISK, "writing to {folder} again; {lost} dropped so far");
        }
        if is_kill {
            let path = self.folder.path.join(name);
            info!(target: log::OOM_KILLS, "kept the time before the OOM kill: memsampler report {}", path.display());
        }
        true
    }
}

impl Recorder {
    /// Nothing is removed from the folder before [`Recorder::resize`] or a write.
    pub(crate) fn start(path: &Path, tally: Arc<Tally>) -> Result<Self> {
        let folder = Folder::open(path, u64::MAX).map_err(|error| {
            anyhow!("cannot write to {}: {error}; give --output-dir another folder", path.display())
        })?;
        let scribe = Scribe { folder, held: VecDeque::new(), trouble: None, tally: tally.clone() };
        let (jobs, queue) = mpsc::channel();
        let (running, done) = mpsc::channel();
        crate::thread::spawn("recorder", move || {
            scribe.run(&queue);
            drop(running);
        })?;
        Ok(Self { path: path.to_owned(), jobs, done, tally })
    }

    pub(crate) fn resize(&self, cap: u64) {
        let _ = self.jobs.send(Job::Resize(cap));
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.done.try_recv() == Err(TryRecvError::Disconnected)
    }

    /// Never waits.
    pub(crate) fn submit(&self, window: Arc<Recording>, is_kill: bool) {
        self.tally.submitted.fetch_add(1, Relaxed);
        if self.tally.queued.load(Relaxed) > QUEUE_BYTES << u8::from(is_kill) {
            self.tally.lost.fetch_add(1, Relaxed);
            let name = file_name::of(&window, is_kill);
            warn!(target: log::DISK, "dropped {name}: the disk does not keep up");
            return;
        }
        self.tally.queued.fetch_add(memory_of(&window), Relaxed);
        let _ = self.jobs.send(Job::Write { window, is_kill });
    }

    /// Writes what is waiting, for at most `patience`.
    pub(crate) fn finish(self, patience: Duration) {
        drop(self.jobs);
        if self.done.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
            warn!(target: log::DISK, "{} does not answer, so the last recordings are lost", self.path.display());
        }
    }
}

#[cfg(test)]
impl Recorder {
    /// One whose thread is gone.
    pub(crate) fn failed(tally: Arc<Tally>) -> Self {
        Self { path: PathBuf::new(), jobs: mpsc::channel().0, done: mpsc::channel().1, tally }
    }
}
