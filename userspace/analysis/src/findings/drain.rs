//! Sampled memory that drains away, and so hides a leak in the allocator's total.

use memsampler_recording::schema::Metric;
use rustc_hash::FxHashMap;

use crate::rows::rows_of;
use crate::view::View;

/// The start of each interval, with what has drained since. One pass from the end answers for every time.
pub(super) struct Drain(Vec<(u64, i64)>);

impl Drain {
    pub(super) fn of(view: &View<'_>) -> Self {
        let intervals = Vec::from_iter(view.intervals_until(view.to));
        let loss = |change: i64| -i128::from(change.min(0));
        let mut changes: FxHashMap<u32, i64> = FxHashMap::default();
        let mut drained = 0;
        let mut points = Vec::new();
        for interval in intervals.into_iter().rev() {
            for row in rows_of(interval, Metric::MallocLive) {
                let change = changes.entry(row.stack).or_default();
                drained -= loss(*change);
                *change = change.saturating_add(row.sum.value);
                drained += loss(*change);
            }
            points.push((interval.start, i64::try_from(drained).unwrap_or(i64::MAX)));
        }
        points.reverse();
        Self(points)
    }

    /// The sampled bytes that were born before `time` and freed after it, less what the same stacks have added since.
    pub(super) fn since(&self, time: u64) -> i64 {
        self.0.iter().find(|point| point.0 >= time).map_or(0, |point| point.1)
    }
}
