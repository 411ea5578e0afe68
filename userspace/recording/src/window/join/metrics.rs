//! Joins the windows' changes into one series of intervals.

use memsampler_facts::SECOND;

use crate::schema::Interval;
use crate::window::history::has_level;
use crate::window::sums::{Amount, Charge, Sums, entries};

pub(super) struct JoinedMetrics {
    /// The seconds that one interval covers. Births are rounded to it too.
    stride: u64,
    intervals: Vec<Interval>,
    /// The last interval, whose changes are still being summed.
    open: Interval,
    open_changes: Sums,
    /// What is there at its end.
    levels: Sums,
}

impl JoinedMetrics {
    pub(super) fn new(stride: u64) -> Self {
        Self {
            stride,
            intervals: Vec::new(),
            open: Interval::default(),
            open_changes: Sums::default(),
            levels: Sums::default(),
        }
    }

    /// Goes on to the interval that ends at `end`.
    fn advance(&mut self, start: u64, end: u64) {
        let end = end.max(self.open.end);
        let slot = |time: u64| time.div_ceil(self.stride * SECOND);
        if slot(end) != slot(self.open.end) {
            let next = Interval { start: start.clamp(self.open.end, end), ..Interval::default() };
            let changes = std::mem::take(&mut self.open_changes).changes();
            self.intervals.push(Interval { changes, ..std::mem::replace(&mut self.open, next) });
        }
        self.open.end = end;
    }

    fn add(&mut self, (metric, stack, labels, born): Charge, amount: Amount) {
        let rounded = born.checked_sub(1).map_or(0, |second| second - second % self.stride as u32 + 1);
        let charge = (metric, stack, labels, rounded);
        self.open_changes.add_one(charge, amount);
        if has_level(metric) {
            self.levels.add_one(charge, amount);
        }
    }

    /// A window does not say when the older memory that it releases was born. It is taken to be its stack's youngest,
    /// up to the birth in `charge`, since most memory that is ever released dies young.
    fn release(&mut self, charge: Charge, mut amount: Amount) {
        let (metric, stack, labels, _) = charge;
        while amount.0[0] < 0
            && let Some((born, held)) = self.levels.youngest_until(charge)
        {
            let wanted = amount.0[0].saturating_neg();
            let part = share_of(amount, held.min(wanted), wanted);
            self.add((metric, stack, labels, born), part);
            amount = difference(amount, part);
        }
        self.add((metric, stack, labels, 0), amount);
    }

    /// Brings the levels to those that `earlier`, the start of a window, sums to at `time`. They differ only after a
    /// time without a window. What was added meanwhile gets the birth `born`.
    pub(super) fn catch_up(&mut self, earlier: &[Interval], time: u64, born: u32) {
        let mut missed = Sums::default();
        for changes in earlier.iter().flat_map(|interval| &interval.changes).filter(|some| has_level(some.metric)) {
            missed.add(changes, |_| 0);
        }
        for ((metric, stack, labels, _), amount) in self.levels.entries() {
            missed.add_one((metric, stack, labels, 0), difference(Amount::default(), amount));
        }
        self.advance(0, time);
        for ((metric, stack, labels, _), amount) in missed.entries() {
            if amount.0[0] < 0 {
                self.release((metric, stack, labels, u32::MAX), amount);
            } else {
                self.add((metric, stack, labels, born), amount);
            }
        }
    }

    /// Adds an interval of a window that begins `offset` seconds into the timeline.
    pub(super) fn add_interval(&mut self, interval: &Interval, offset: u32) {
        let shift = |time: u64| time.saturating_add(u64::from(offset) * SECOND);
        self.advance(shift(interval.start), shift(interval.end));
        self.open.peak_time = interval.peak_time.map(shift).or(self.open.peak_time);
        for ((metric, stack, labels, born), amount) in interval.changes.iter().flat_map(entries) {
            if born == 0 {
                self.release((metric, stack, labels, offset), amount);
            } else {
                self.add((metric, stack, labels, born.saturating_add(offset)), amount);
            }
        }
    }

    pub(super) fn finish(mut self, process: u32) -> Vec<Interval> {
        self.intervals.push(Interval { changes: self.open_changes.changes(), ..self.open });
        self.intervals.into_iter().map(|interval| Interval { process, ..interval }).collect()
    }
}

fn share_of((counts, variance): Amount, part: i64, whole: i64) -> Amount {
    let scale = |count: i64| (i128::from(count) * i128::from(part) / i128::from(whole)) as i64;
    (counts.map(scale), variance * part as f64 / whole as f64)
}

fn difference(one: Amount, other: Amount) -> Amount {
    (std::array::from_fn(|index| one.0[index].saturating_sub(other.0[index])), one.1 - other.1)
}
