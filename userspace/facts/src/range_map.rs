//! A map from disjoint ranges to values.

use std::collections::BTreeMap;

use crate::addr_range::AddrRange;

/// Disjoint ranges with a value each. Neighbours with equal values merge.
#[derive(Debug, Clone)]
pub struct RangeMap<V> {
    by_start: BTreeMap<u64, (u64, V)>,
}

impl<V> Default for RangeMap<V> {
    fn default() -> Self {
        Self { by_start: BTreeMap::new() }
    }
}

impl<V: Clone + PartialEq> RangeMap<V> {
    /// The number of ranges.
    pub fn len(&self) -> usize {
        self.by_start.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.by_start.is_empty()
    }

    /// The range that holds `address`.
    pub fn get(&self, address: u64) -> Option<(AddrRange, &V)> {
        let (&start, (end, value)) = self.by_start.range(..=address).next_back()?;
        (address < *end).then_some((start..*end, value))
    }

    /// The parts that lie within `range`, in order.
    pub fn within(&self, range: &AddrRange) -> impl Iterator<Item = (AddrRange, &V)> + use<'_, V> {
        let AddrRange { start: low, end: high } = *range;
        let first = self.get(low).filter(|_| low < high).map_or(low, |(found, _)| found.start);
        let pieces = self.by_start.range(first..high.max(first));
        pieces.map(move |(&start, (end, value))| (start.max(low)..high.min(*end), value))
    }

    /// The parts of `range` that have no value, in order.
    pub fn gaps(&self, range: &AddrRange) -> Vec<AddrRange> {
        let mut gaps = Vec::new();
        let mut next = range.start;
        for piece in self.within(range).map(|(piece, _)| piece).chain(std::iter::once(range.end..range.end)) {
            if next < piece.start {
                gaps.push(next..piece.start);
            }
            next = piece.end;
        }
        gaps
    }

    /// Removes and returns the parts that lie within `range`.
    pub fn take(&mut self, range: &AddrRange) -> Vec<(AddrRange, V)> {
        let taken: Vec<(AddrRange, V)> = self.within(range).map(|(piece, value)| (piece, value.clone())).collect();
        for (piece, value) in &taken {
            let Some((whole, _)) = self.get(piece.start) else { continue };
            if whole.start < piece.start {
                self.by_start.insert(whole.start, (piece.start, value.clone()));
            } else {
                self.by_start.remove(&whole.start);
            }
            if piece.end < whole.end {
                self.by_start.insert(piece.end, (whole.end, value.clone()));
            }
        }
        taken
    }

    /// Gives `range` a value, and returns what that replaced.
    pub fn insert(&mut self, mut range: AddrRange, value: V) -> Vec<(AddrRange, V)> {
        let replaced = self.take(&range);
        if range.is_empty() {
            return replaced;
        }
        let equal_at = |address| self.get(address).filter(|(_, other)| **other == value).map(|(found, _)| found);
        let before = range.start.checked_sub(1).and_then(equal_at);
        let after = equal_at(range.end);
        if let Some(after) = after {
            self.by_start.remove(&after.start);
            range.end = after.end;
        }
        self.by_start.insert(before.map_or(range.start, |before| before.start), (range.end, value));
        replaced
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_and_merges() {
        let mut map = RangeMap::default();
        map.insert(0..100, 'a');
        assert_eq!(map.insert(40..60, 'b'), [(40..60, 'a')]);
        assert_eq!(map.take(&(50..70)), [(50..60, 'b'), (60..70, 'a')]);
        assert_eq!(map.gaps(&(45..120)), [50..70, 100..120]);
        assert_eq!(map.take(&(20..20)), []);
        map.insert(40..70, 'a');
        assert_eq!((map.len(), map.get(99)), (1, Some((0..100, &'a'))));
    }
}
