//! The clocks that memsampler reads, in nanoseconds.

use rustix::time::ClockId;

/// Nanoseconds on `CLOCK_MONOTONIC`, the clock of every fact.
pub fn now() -> u64 {
    read_clock(ClockId::Monotonic)
}

fn read_clock(clock: ClockId) -> u64 {
    let time = rustix::time::clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The CPU time that memsampler has used on the calling thread.
pub fn thread_cpu_time() -> u64 {
    read_clock(ClockId::ThreadCPUTime)
}

/// The CPU time that memsampler has used on all its threads.
pub fn own_cpu_time() -> u64 {
    read_clock(ClockId::ProcessCPUTime)
}
