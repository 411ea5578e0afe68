//! Puts facts from several sources in order of time.

use std::collections::BTreeMap;

/// Items by time. Those with equal times keep the order in which they came.
pub struct TimeQueue<T> {
    items: BTreeMap<(u64, u64), T>,
    pushed: u64,
}

impl<T> Default for TimeQueue<T> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), pushed: 0 }
    }
}

impl<T> TimeQueue<T> {
    /// Past this many, items are given out before their time.
    const CAPACITY: usize = 1 << 17;

    /// Adds an item.
    pub fn push(&mut self, time: u64, item: T) {
        self.pushed += 1;
        self.items.insert((time, self.pushed), item);
    }

    /// The earliest item, unless it is later than `time`.
    pub fn pop_until(&mut self, time: u64) -> Option<(u64, T)> {
        let is_full = self.items.len() > Self::CAPACITY;
        let first = self.items.first_entry().filter(|first| is_full || first.key().0 <= time)?;
        Some((first.key().0, first.remove()))
    }
}
