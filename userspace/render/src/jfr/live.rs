//! Which part of each second's blocks is still live at the end.

use memsampler_analysis::View;
use memsampler_analysis::rows::Row;
use memsampler_recording::schema::Metric;
use rustc_hash::FxHashMap;

/// By the second of birth, and then by stack and label set. Most blocks die young, so few seconds are in use at a time.
pub(super) struct LiveBytes(FxHashMap<u32, FxHashMap<(u32, u32), i64>>);

impl LiveBytes {
    pub(super) fn of(view: &View<'_>) -> Self {
        let mut all = Self(FxHashMap::default());
        for interval in view.intervals_until(view.to) {
            view.changes_in(interval, Metric::MallocLive).for_each(|row| all.add(&row));
        }
        all
    }

    fn add(&mut self, row: &Row) {
        let of_second = self.0.entry(row.born).or_default();
        let bytes = of_second.entry((row.stack, row.labels)).or_default();
        *bytes = bytes.saturating_add(row.sum.value);
        if *bytes == 0 {
            of_second.remove(&(row.stack, row.labels));
            if of_second.len() < of_second.capacity() / 8 {
                of_second.shrink_to_fit();
            }
        }
    }

    /// How much of an allocation is still live. That much is not there for the next.
    pub(super) fn take(&mut self, allocated: &Row) -> i64 {
        let key = (allocated.stack, allocated.labels);
        let Some(left) = self.0.get_mut(&allocated.born).and_then(|of_second| of_second.get_mut(&key)) else {
            return 0;
        };
        let kept = (*left).clamp(0, allocated.sum.value);
        *left -= kept;
        kept
    }
}
