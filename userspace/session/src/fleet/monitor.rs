//! Notices the changes in a process after which it cannot be followed as before.

use memsampler_process::Process;

/// What the recording must do about such a change.
pub(super) enum Alarm {
    /// It has started a 32-bit program, so the recording ends.
    Became32Bit,
    /// The malloc probes see nothing more.
    LostMainThread,
}

pub(super) struct TargetMonitor {
    /// Whether the process has started another program since the last check.
    pub(super) has_executed: bool,
    pub(super) needs_main_thread: bool,
    /// Nanoseconds between checks of the main thread.
    period: u64,
    checked_at: u64,
    lacked_main_thread: bool,
}

impl TargetMonitor {
    pub(super) fn new(needs_main_thread: bool, period: u64) -> Self {
        Self { has_executed: false, needs_main_thread, period, checked_at: 0, lacked_main_thread: false }
    }

    pub(super) fn check(&mut self, process: &Process, time: u64) -> Option<Alarm> {
        if std::mem::take(&mut self.has_executed) && process.is_64_bit().is_ok_and(|is_64_bit| !is_64_bit) {
            return Some(Alarm::Became32Bit);
        }
        if !self.needs_main_thread || time < self.checked_at + self.period {
            return None;
        }
        self.checked_at = time;
        // In an ordinary exit the main thread may go first, so it must be missing at two checks in a row.
        let lacks_main_thread = process.has_lost_main_thread();
        let is_lost = self.lacked_main_thread && lacks_main_thread;
        self.lacked_main_thread = lacks_main_thread;
        self.needs_main_thread = !is_lost;
        is_lost.then_some(Alarm::LostMainThread)
    }
}
