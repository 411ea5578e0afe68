//! Sets of addresses, as sorted and disjoint ranges.

use memsampler_facts::AddrRange;

/// Makes a set of any ranges.
pub(crate) fn merged(mut ranges: Vec<AddrRange>) -> Vec<AddrRange> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    ranges
}

/// The parts of `set` that lie in `bounds`.
pub(crate) fn within(set: &[AddrRange], bounds: AddrRange) -> impl Iterator<Item = AddrRange> {
    let rest = &set[set.partition_point(|range| range.end <= bounds.start)..];
    let parts = rest.iter().map(move |range| range.start.max(bounds.start)..range.end.min(bounds.end));
    parts.take_while(|part| !part.is_empty())
}

/// The parts of `bounds` that lie outside `set`.
pub(crate) fn outside(set: &[AddrRange], bounds: AddrRange) -> impl Iterator<Item = AddrRange> {
    let mut start = bounds.start;
    let end = bounds.end;
    let gaps = within(set, bounds).chain(std::iter::once(end..end));
    gaps.map(move |part| std::mem::replace(&mut start, part.end)..part.start).filter(|gap| !gap.is_empty())
}

/// The range of `set` that holds `address`.
pub(crate) fn containing(set: &[AddrRange], address: u64) -> Option<&AddrRange> {
    set.get(set.partition_point(|range| range.end <= address)).filter(|range| range.start <= address)
}

/// The bytes of `set` that lie in `bounds`.
pub(crate) fn bytes_within(set: &[AddrRange], bounds: AddrRange) -> u64 {
    within(set, bounds).map(|part| part.end - part.start).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_splits_into_what_is_within_and_outside() {
        let set = merged(vec![30..40, 10..15, 12..20, 5..5]);
        assert_eq!(within(&set, 15..35).collect::<Vec<_>>(), [15..20, 30..35]);
        assert_eq!(outside(&set, 0..50).collect::<Vec<_>>(), [0..10, 20..30, 40..50]);
    }
}
