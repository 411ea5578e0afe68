//! Puts a session's events in order of time. Within each batch, the runtime sends them thread by thread.

/// When more items than this are waiting, the oldest are released even if out of order, to keep memory bounded.
const MAX_HELD: usize = 8192;

pub(super) struct TimeOrder<T>(Vec<(u64, T)>);

impl<T> Default for TimeOrder<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> TimeOrder<T> {
    /// Adds an item, and returns the waiting items that no later event can precede.
    pub fn add(&mut self, time: u64, is_sorted: bool, item: Option<T>) -> impl Iterator<Item = (u64, T)> {
        if let Some(item) = item {
            self.0.insert(self.count_up_to(time), (time, item));
        }
        let due = if is_sorted { self.count_up_to(time) } else { 0 };
        self.0.drain(..if self.0.len() > MAX_HELD { due.max(MAX_HELD / 2) } else { due })
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = (u64, T)> {
        self.0.drain(..)
    }

    fn count_up_to(&self, time: u64) -> usize {
        self.0.partition_point(|&(held, _)| held <= time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_items_until_a_sorted_event_passes_them() {
        let mut order = TimeOrder::default();
        let mut add = |time, is_sorted, item| order.add(time, is_sorted, item).map(|(_, c)| c).collect::<String>();
        assert_eq!(add(1, true, Some('a')), "a");
        assert_eq!(add(9, false, Some('d')) + &add(4, false, Some('b')), "");
        assert_eq!(add(5, true, Some('c')), "bc");
        assert_eq!(add(10, true, None), "d");
    }

    #[test]
    fn holds_only_so_many() {
        let mut order = TimeOrder::default();
        let released: usize = (0..3 * MAX_HELD as u64).map(|time| order.add(time, false, Some(())).count()).sum();
        assert!(released >= 2 * MAX_HELD);
        assert_eq!(released + order.take_all().count(), 3 * MAX_HELD);
    }
}
