//! Puts facts from several sources in order of time.

use std::collections::BTreeMap;

/// Items by time. Those with equal times keep the order in which they came.
pub struct TimeQueue<T> {
    /// The items by time and order of arrival, each with the bytes that it holds.
    items: BTreeMap<(u64, u64), (T, usize)>,
    bytes: usize,
    pushed: u64,
}

impl<T> Default for TimeQueue<T> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), bytes: 0, pushed: 0 }
    }
}

impl<T> TimeQueue<T> {
    /// Past this many, or this many bytes, items are given out before their time.
    const CAPACITY: usize = 1 << 17;
    const MAX_BYTES: usize = 64 << 20;

    /// Adds an item.
    pub fn push(&mut self, time: u64, item: T) {
        self.push_sized(time, item, 0);
    }

    /// Adds an item that holds `bytes` of memory. Use this where the target chooses the size and the time, so that such
    /// items cannot pile up.
    pub fn push_sized(&mut self, time: u64, item: T, bytes: usize) {
        self.pushed += 1;
        self.bytes += bytes;
        self.items.insert((time, self.pushed), (item, bytes));
    }

    /// The earliest item, unless it is later than `time`.
    pub fn pop_until(&mut self, time: u64) -> Option<(u64, T)> {
        let is_full = self.items.len() > Self::CAPACITY || self.bytes > Self::MAX_BYTES;
        let first = self.items.first_entry().filter(|first| is_full || first.key().0 <= time)?;
        let time = first.key().0;
        let (item, bytes) = first.remove();
        self.bytes -= bytes;
        Some((time, item))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_items_of_the_future_do_not_pile_up() {
        let mut queue = TimeQueue::default();
        (1..=10).for_each(|time| queue.push_sized(time, (), 16 << 20));
        assert_eq!(std::iter::from_fn(|| queue.pop_until(0)).count(), 6);
    }
}
