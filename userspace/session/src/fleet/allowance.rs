//! The CPU time that looks at heaps may take. It reads no clock.

/// A share of one core, some of which can be saved up.
pub(super) struct Allowance {
    /// In nanoseconds. It is negative after a look that took more than there was.
    credit: i64,
    max_credit: u64,
    /// It earns one nanosecond in this many.
    time_per_credit: u64,
    /// Whether it pays for the look that is under way.
    pub(super) is_charging: bool,
}

impl Allowance {
    /// It is full at first.
    pub(super) fn new(max_credit: u64, time_per_credit: u64) -> Self {
        Self { credit: max_credit as i64, max_credit, time_per_credit, is_charging: false }
    }

    pub(super) fn refill(&mut self) {
        self.credit = self.max_credit as i64;
    }

    /// `elapsed` is the time since the last call, and `cpu_time` memsampler's in it.
    pub(super) fn pass_time(&mut self, elapsed: u64, cpu_time: u64) {
        // A look has one thread, so it cannot have taken more than either.
        let spent = if self.is_charging { elapsed.min(cpu_time) } else { 0 };
        let earned = elapsed / self.time_per_credit;
        self.credit = (self.credit + earned as i64 - spent as i64).min(self.max_credit as i64);
    }

    pub(super) fn has_more_than(&self, reserve: u64) -> bool {
        self.credit > reserve as i64
    }
}
