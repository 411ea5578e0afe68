//! Work that reads a target's heaps on a thread of its own.

use std::io;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use memsampler_contents::Progress;
use memsampler_process::{lock, thread_cpu_time};

/// Jobs take turns, so that those of many processes need no more memory, and no more processors, than one.
static TURN: Mutex<()> = Mutex::new(());

/// A job that is under way. Dropping it calls it off.
pub(crate) struct SideJob<T> {
    thread: Option<JoinHandle<(io::Result<T>, u64)>>,
    pub(crate) progress: Arc<Progress>,
}

impl<T: Send + 'static> SideJob<T> {
    pub(crate) fn start(name: &str, work: impl FnOnce(&Progress) -> io::Result<T> + Send + 'static) -> Self {
        let progress = Arc::new(Progress::default());
        let shared = progress.clone();
        let run = move || {
            let _turn = lock(&TURN);
            (work(&shared), thread_cpu_time())
        };
        Self { thread: std::thread::Builder::new().name(name.into()).spawn(run).ok(), progress }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Waits for its result, and gives the CPU time that it took too.
    pub(crate) fn finish(mut self) -> (io::Result<T>, u64) {
        let failure = |message| (Err(io::Error::other(message)), 0);
        let Some(thread) = self.thread.take() else { return failure("cannot start a thread; raise `ulimit -u`") };
        thread.join().unwrap_or_else(|_| failure("memsampler failed; please report this"))
    }
}

impl<T> Drop for SideJob<T> {
    fn drop(&mut self) {
        self.progress.stop();
    }
}
