//! Pipes and FIFOs as outputs. memsampler never holds their reading end, or a write would wait for a reader that has left.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use memsampler_process::fd_path;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::console;

/// Passes what is written on to a FIFO once that has a reader, so that a recording can begin before.
pub struct Relay {
    thread: Option<JoinHandle<io::Result<u64>>>,
    has_reader: Arc<AtomicBool>,
}

/// The file must be closed before the relay is dropped.
pub fn open(pipe: &OwnedFd) -> io::Result<(File, Option<Relay>)> {
    match rustix::fs::open(fd_path(pipe), OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()) {
        Err(Errno::NXIO) => Relay::start(pipe.try_clone()?).map(|(file, relay)| (file, Some(relay))),
        opened => {
            let file = File::from(opened?);
            rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
            Ok((file, None))
        }
    }
}

impl Relay {
    fn start(fifo: OwnedFd) -> io::Result<(File, Self)> {
        let ((mut from, to), has_reader) = (io::pipe()?, Arc::new(AtomicBool::new(false)));
        let is_open = has_reader.clone();
        let thread = std::thread::Builder::new().name("relay".into()).spawn(move || {
            let mut fifo = File::options().write(true).open(fd_path(&fifo))?;
            is_open.store(true, Ordering::Relaxed);
            io::copy(&mut from, &mut fifo)
        })?;
        Ok((OwnedFd::from(to).into(), Self { thread: Some(thread), has_reader }))
    }

    /// Nothing was written, so no reader is waited for.
    pub fn abandon(&mut self) {
        self.thread = None;
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if !self.has_reader.load(Ordering::Relaxed) {
            console::say("waiting for a reader of the FIFO");
        }
        let _ = thread.join();
    }
}
