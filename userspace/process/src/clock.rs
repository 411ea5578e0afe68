//! The clocks that memsampler reads, in nanoseconds.

use std::cell::Cell;

use rustix::time::ClockId;

/// Nanoseconds on `CLOCK_MONOTONIC`, the clock of every fact.
pub fn now() -> u64 {
    read_clock(ClockId::Monotonic)
}

fn read_clock(clock: ClockId) -> u64 {
    let time = rustix::time::clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

thread_local! {
    /// The CPU time that a helper has used on this thread's behalf.
    static DELEGATED: Cell<u64> = const { Cell::new(0) };
}

pub(crate) fn add_delegated_cpu_time(time: u64) {
    DELEGATED.set(DELEGATED.get() + time);
}

/// The CPU time that memsampler has used on the calling thread, or on its behalf.
pub fn thread_cpu_time() -> u64 {
    read_clock(ClockId::ThreadCPUTime) + DELEGATED.get()
}

/// The CPU time that memsampler has used on all its threads.
pub fn own_cpu_time() -> u64 {
    read_clock(ClockId::ProcessCPUTime)
}
