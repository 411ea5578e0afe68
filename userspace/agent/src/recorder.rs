//! The flight recorder: writes windows on a thread of its own, so that a slow disk holds up nothing.

mod file_name;
mod folder;
mod index;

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

/// Roughly the memory that ordinary windows may take while they wait. Recordings of OOM kills may take as much again.
const MAX_QUEUED_BYTES: usize = 32 << 20;
/// How many recordings of OOM kills may wait in memory for the disk to recover.
const MAX_PENDING_KILLS: usize = 8;
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Totals that outlast a change of folder.
#[derive(Default)]
pub(crate) struct RecorderCounters {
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
    /// This channel disconnects when the thread ends.
    done: Receiver<()>,
    counters: Arc<RecorderCounters>,
}

struct Writer {
    folder: Folder,
    pending_kills: VecDeque<Arc<Recording>>,
    /// Why the last write failed. The same error is not logged twice in a row.
    last_error: Option<String>,
    counters: Arc<RecorderCounters>,
}

impl Writer {
    fn run(mut self, jobs: &Receiver<Job>) {
        let mut job = Ok(Job::Resize(self.folder.cap));
        let mut retry_at = Instant::now();
        loop {
            match job {
                Ok(Job::Write { window, is_kill }) => {
                    self.counters.queued.fetch_sub(memory_of(&window), Relaxed);
                    if is_kill {
                        self.pending_kills.push_back(window);
                        retry_at = Instant::now();
                    } else if !self.write(&window, false) {
                        self.counters.lost.fetch_add(1, Relaxed);
                    }
                }
                Ok(Job::Resize(cap)) => {
                    self.folder.cap = cap;
                    // If this fails, the next write meets the same error and reports it.
                    let _ = self.folder.evict_to_fit(0);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.write_kills(0),
            }
            if Instant::now() >= retry_at {
                self.write_kills(MAX_PENDING_KILLS);
                retry_at = Instant::now() + RETRY_INTERVAL;
            }
            self.counters.bytes.store(self.folder.bytes(), Relaxed);
            job = jobs.recv_timeout(if self.pending_kills.is_empty() {
                Duration::from_secs(3600)
            } else {
                RETRY_INTERVAL
            });
        }
    }

    /// Writes the waiting recordings of OOM kills. Of those that fail, the latest `keep` go on waiting.
    fn write_kills(&mut self, keep: usize) {
        let mut pending_kills = std::mem::take(&mut self.pending_kills);
        pending_kills.retain(|window| !self.write(window, true));
        for window in pending_kills.drain(..pending_kills.len().saturating_sub(keep)) {
            self.counters.lost.fetch_add(1, Relaxed);
            error!(target: log::OOM_KILLS, "gave up on {}", file_name::of(&window, true));
        }
        self.pending_kills = pending_kills;
    }

    /// Returns whether `window` is dealt with, or `false` after an error that may pass.
    fn write(&mut self, window: &Recording, is_kill: bool) -> bool {
        let name = file_name::of(window, is_kill);
        let mut contents = Vec::new();
        let outcome = window.write_whole(&mut contents).and_then(|()| self.folder.write(&name, &contents, is_kill));
        let folder = self.folder.path.display();
        if let Err(error) = outcome {
            if error.kind() == ErrorKind::FileTooLarge {
                self.counters.lost.fetch_add(1, Relaxed);
                warn!(target: log::DISK, "dropped {name}: {error}");
                return true;
            }
            let remedy =
                if folder::is_disk_full(&error) { "free some space" } else { "repair it, or change --output-dir" };
            if self.last_error.replace(error.to_string()) != self.last_error {
                warn!(
                    target: log::DISK,
                    "cannot write to {folder}: {error}; recordings are dropped until you {remedy}"
                );
            }
            return false;
        }
        self.counters.written.fetch_add(1, Relaxed);
        if self.last_error.take().is_some() {
            let lost = self.counters.lost.load(Relaxed);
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
    pub(crate) fn start(path: &Path, counters: Arc<RecorderCounters>) -> Result<Self> {
        let folder = Folder::open(path, u64::MAX).map_err(|error| {
            anyhow!("cannot write to {}: {error}; give --output-dir another folder", path.display())
        })?;
        let writer = Writer { folder, pending_kills: VecDeque::new(), last_error: None, counters: counters.clone() };
        let (jobs, queue) = mpsc::channel();
        let (running, done) = mpsc::channel();
        crate::thread::spawn("recorder", move || {
            writer.run(&queue);
            drop(running);
        })?;
        Ok(Self { path: path.to_owned(), jobs, done, counters })
    }

    pub(crate) fn resize(&self, cap: u64) {
        let _ = self.jobs.send(Job::Resize(cap));
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.done.try_recv() == Err(TryRecvError::Disconnected)
    }

    /// Queues `window` without waiting, or drops it if too much is queued.
    pub(crate) fn submit(&self, window: Arc<Recording>, is_kill: bool) {
        self.counters.submitted.fetch_add(1, Relaxed);
        if self.counters.queued.load(Relaxed) > MAX_QUEUED_BYTES << u8::from(is_kill) {
            self.counters.lost.fetch_add(1, Relaxed);
            let name = file_name::of(&window, is_kill);
            warn!(target: log::DISK, "dropped {name}: the disk does not keep up");
            return;
        }
        self.counters.queued.fetch_add(memory_of(&window), Relaxed);
        let _ = self.jobs.send(Job::Write { window, is_kill });
    }

    /// Writes what is waiting, for at most `timeout`.
    pub(crate) fn finish(self, timeout: Duration) {
        drop(self.jobs);
        if self.done.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
            warn!(target: log::DISK, "{} does not answer, so the last recordings are lost", self.path.display());
        }
    }
}

#[cfg(test)]
impl Recorder {
    /// Returns a recorder whose thread has ended.
    pub(crate) fn failed(counters: Arc<RecorderCounters>) -> Self {
        Self { path: PathBuf::new(), jobs: mpsc::channel().0, done: mpsc::channel().1, counters }
    }
}
