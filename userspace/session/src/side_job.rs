//! Work that reads a target's heaps on a thread of its own.

use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use memsampler_contents::Progress;
use memsampler_process::{lock, thread_cpu_time};

/// A recording's jobs have a deadline of half this. One that is still at work then hangs, on its process or on a file
/// system, and must not hold up those of the other processes.
pub(crate) const LONGEST_TURN: Duration = Duration::from_secs(60);

/// Jobs take turns, so that those of many processes need no more memory, and no more processors, than one.
static TURNS: Turns = Turns::new(LONGEST_TURN);

struct Turns {
    longest: Duration,
    /// When the present turn began.
    present: Mutex<Option<Instant>>,
    ended: Condvar,
}

/// Dropping it ends the turn.
struct Turn<'a> {
    turns: &'a Turns,
    began: Instant,
}

impl Turns {
    const fn new(longest: Duration) -> Self {
        Self { longest, present: Mutex::new(None), ended: Condvar::new() }
    }

    fn wait(&self) -> Turn<'_> {
        let mut present = lock(&self.present);
        while let Some(left) = present.and_then(|began| self.longest.checked_sub(began.elapsed())) {
            present = self.ended.wait_timeout(present, left).unwrap_or_else(PoisonError::into_inner).0;
        }
        Turn { turns: self, began: *present.insert(Instant::now()) }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.turns.present).take_if(|began| *began == self.began);
        self.turns.ended.notify_all();
    }
}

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
            let _turn = TURNS.wait();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_that_hangs_is_passed_over_and_its_late_end_ends_no_other() {
        let turns = Turns::new(Duration::from_millis(20));
        let hung = turns.wait();
        let next = turns.wait();
        assert!(next.began - hung.began >= turns.longest);
        drop(hung);
        assert_eq!(*lock(&turns.present), Some(next.began));
        drop(next);
        assert_eq!(*lock(&turns.present), None);
    }
}
