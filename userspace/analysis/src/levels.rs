//! How the ledger's sizes changed within a range.
//!
//! Censuses are seconds or minutes apart, so a short range may hold none. A size at a time between two of them is taken
//! from the straight line that joins them.

use memsampler_recording::schema::Ledger;

use crate::context::delta;
use crate::view::View;

/// Says that a change is not the difference of two censuses.
pub const INTERPOLATED: &str = "interpolated between the censuses around the range's ends";

impl<'a> View<'a> {
    /// The last census by `time`, and the next one unless the first stands for `time` itself. The recording's start and
    /// end have censuses of their own, whose times may be a little off.
    fn censuses_around(&self, time: u64) -> Option<(&'a Ledger, Option<&'a Ledger>)> {
        let ledgers = &self.record.ledgers;
        let next = ledgers.partition_point(|ledger| ledger.time <= time);
        let earlier = ledgers.get(next.saturating_sub(1))?;
        let is_between = earlier.time < time && time < self.recording.duration;
        Some((earlier, ledgers.get(next).filter(|_| is_between)))
    }

    /// Whether the sizes at `time` are interpolated.
    pub fn is_between_censuses(&self, time: u64) -> bool {
        matches!(self.censuses_around(time), Some((_, Some(_))))
    }

    /// Whether [`Self::ledger_change`] is interpolated.
    pub fn has_interpolated_change(&self) -> bool {
        self.is_between_censuses(self.from) || self.is_between_censuses(self.to)
    }

    /// One of the ledger's sizes at `time`.
    pub fn ledger_level(&self, time: u64, size: impl Fn(&Ledger) -> u64) -> u64 {
        let Some((earlier, later)) = self.censuses_around(time) else { return 0 };
        let Some(later) = later else { return size(earlier) };
        let progress = (time - earlier.time) as f64 / later.time.saturating_sub(earlier.time).max(1) as f64;
        let rise = delta(size(earlier), size(later)) as f64 * progress;
        size(earlier).saturating_add_signed(rise.round() as i64)
    }

    /// How one of the ledger's sizes changed from the start of the range to its end.
    pub fn ledger_change(&self, size: impl Fn(&Ledger) -> u64) -> i64 {
        delta(self.ledger_level(self.from, &size), self.ledger_level(self.to, &size))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use memsampler_facts::SECOND;
    use memsampler_recording::schema::Owner;

    use super::*;
    use crate::query::Query;
    use crate::synthetic::*;

    #[test]
    fn a_range_between_two_censuses_has_its_share_of_their_difference() {
        let mut recording = Synthetic::new("").grows(Owner::GcHeap, 1 << 20);
        recording.record().ledgers.retain(|ledger| ledger.time % (10 * SECOND) == 0);
        recording.with_view(|whole| {
            assert!(!whole.has_interpolated_change());
            for (from, to) in [(12, 14), (9, 11), (10, 13), (3, 40)] {
                let [from_time, to_time] = [from, to].map(|seconds| Some(Duration::from_secs(seconds)));
                let query = Query { from: from_time, to: to_time, ..Query::default() };
                let view = View::new(whole.recording, &query).unwrap();
                assert!(view.has_interpolated_change());
                assert_eq!(view.ledger_change(|ledger| ledger.rss), ((to - from) << 20) as i64, "{from} to {to}");
            }
        });
    }
}
