//! Bounded waits for a thread that was preempted in the middle of malloc.

use std::cell::Cell;
use std::time::Duration;

use memsampler_process::Process;

const PAUSE: Duration = Duration::from_millis(1);
/// The most pauses in one reading of the whole heap.
const MAX_PAUSES: u32 = 100;
/// The most pauses in one wait for the target to run, which add up to a few scheduler ticks.
const MAX_PAUSES_FOR_PROGRESS: u32 = 20;

/// Limits the waiting in one reading. The default never waits, as befits a target that is not running.
#[derive(Default)]
pub(super) struct Backoff<'target> {
    /// The process, if it has one thread. glibc then takes no locks, so an unlocked arena may still be changing.
    lockless: Option<&'target Process>,
    pauses_left: Cell<u32>,
}

impl<'target> Backoff<'target> {
    pub(super) fn of(process: &'target Process) -> Self {
        let single_threaded = process.status().is_ok_and(|status| status.threads == 1);
        Self { lockless: single_threaded.then_some(process), pauses_left: Cell::new(MAX_PAUSES) }
    }

    pub(super) fn pause(&self) {
        if let Some(left) = self.pauses_left.get().checked_sub(1) {
            self.pauses_left.set(left);
            std::thread::sleep(PAUSE);
        }
    }

    /// Whether the target could be inside malloc although no arena is locked.
    pub(super) fn may_be_mid_call(&self) -> bool {
        let stat = self.lockless.and_then(|process| process.stat().ok());
        stat.is_some_and(|stat| matches!(stat.state, 'R' | 'D'))
    }

    /// Waits until a target that may be inside malloc has run, so that it can finish its call.
    pub(super) fn wait_for_progress(&self) {
        let run_time = || self.lockless.and_then(|process| process.read_proc("schedstat").ok());
        let before = run_time();
        for _ in 0..MAX_PAUSES_FOR_PROGRESS {
            if !self.may_be_mid_call() || run_time() != before {
                return;
            }
            self.pause();
        }
    }
}
