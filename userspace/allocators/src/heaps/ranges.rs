//! Arithmetic on sorted, disjoint ranges of addresses.

use memsampler_facts::AddrRange;

pub(crate) fn length(range: &AddrRange) -> u64 {
    range.end.saturating_sub(range.start)
}

pub(crate) fn total(ranges: &[AddrRange]) -> u64 {
    ranges.iter().map(length).sum()
}

/// Sorts the ranges, and joins those that touch or overlap.
pub(crate) fn merged(mut ranges: Vec<AddrRange>) -> Vec<AddrRange> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let joins = next.start <= kept.end;
        if joins {
            kept.end = kept.end.max(next.end);
        }
        joins
    });
    ranges
}

pub(crate) fn containing(ranges: &[AddrRange], address: u64) -> Option<&AddrRange> {
    ranges.get(ranges.partition_point(|range| range.end <= address)).filter(|range| range.start <= address)
}

/// The parts of `ranges` that lie in `bounds`.
pub(crate) fn within(ranges: &[AddrRange], bounds: AddrRange) -> impl Iterator<Item = AddrRange> {
    let first = ranges.partition_point(|range| range.end <= bounds.start);
    let clipped = ranges[first..].iter().map(move |range| range.start.max(bounds.start)..range.end.min(bounds.end));
    clipped.take_while(|range| !range.is_empty())
}

pub(crate) fn intersection(ranges: &[AddrRange], bounds: &[AddrRange]) -> Vec<AddrRange> {
    bounds.iter().flat_map(|bounds| within(ranges, bounds.clone())).collect()
}

pub(crate) fn without(ranges: &[AddrRange], holes: &[AddrRange]) -> Vec<AddrRange> {
    let mut rest = Vec::new();
    for range in ranges {
        let mut start = range.start;
        for hole in within(holes, range.clone()) {
            rest.push(start..hole.start);
            start = hole.end;
        }
        rest.push(start..range.end);
    }
    rest.retain(|range| !range.is_empty());
    rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joins_clips_and_subtracts() {
        let ranges = merged(vec![30..40, 0..10, 5..7, 10..20, 25..25]);
        assert_eq!(ranges, [0..20, 30..40]);
        assert_eq!(intersection(&ranges, &[5..6, 15..35]), [5..6, 15..20, 30..35]);
        assert_eq!(without(&ranges, &[0..5, 15..35]), [5..15, 35..40]);
        assert_eq!((containing(&ranges, 30), containing(&ranges, 20)), (Some(&(30..40)), None));
    }
}
