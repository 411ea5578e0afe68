//! Pipes and FIFOs as outputs. memsampler never holds their reading end, or a write would wait for a reader that has left.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use memsampler_process::fd_path;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::lock::lock;
use crate::console;

/// The writing end of a pipe or a FIFO.
pub struct Pipe {
    file: File,
    /// This must be dropped after `file`, since the relay ends only once that is closed.
    relay: Option<Relay>,
}

/// Passes what is written on to a FIFO once that has a reader, so that a recording can begin before.
struct Relay {
    thread: Option<JoinHandle<io::Result<u64>>>,
    has_reader: Arc<AtomicBool>,
    /// Until something is written, no reader is waited for.
    is_used: bool,
}

impl Pipe {
    pub fn open(pipe: &OwnedFd) -> io::Result<Self> {
        match rustix::fs::open(fd_path(pipe), OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()) {
            Err(Errno::NXIO) => Relay::start(pipe.try_clone()?).map(|(file, relay)| Self { file, relay: Some(relay) }),
            opened => {
                let file = File::from(opened?);
                rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
                lock(&file)?;
                Ok(Self { file, relay: None })
            }
        }
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(relay) = &mut self.relay {
            relay.is_used = true;
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Relay {
    fn start(fifo: OwnedFd) -> io::Result<(File, Self)> {
        let (mut from, to) = io::pipe()?;
        let has_reader = Arc::new(AtomicBool::new(false));
        let is_open = has_reader.clone();
        let thread = std::thread::Builder::new().name("relay".into()).spawn(move || {
            let mut fifo = File::options().write(true).open(fd_path(&fifo))?;
            is_open.store(true, Ordering::Relaxed);
            // It is too late to refuse this writer if the lock is taken, but holding the lock refuses a later one.
            let _ = lock(&fifo);
            io::copy(&mut from, &mut fifo)
        })?;
        Ok((OwnedFd::from(to).into(), Self { thread: Some(thread), has_reader, is_used: false }))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take().filter(|_| self.is_used) else { return };
        if !self.has_reader.load(Ordering::Relaxed) {
            console::say("waiting for a reader of the FIFO");
        }
        let _ = thread.join();
    }
}
