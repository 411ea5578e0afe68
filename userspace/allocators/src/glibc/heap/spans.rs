//! Arithmetic on sorted, disjoint ranges of addresses.

use std::ops::Range;

pub(super) type AddrRange = Range<u64>;

pub(super) fn length(span: &AddrRange) -> u64 {
    span.end.saturating_sub(span.start)
}

pub(super) fn total(spans: &[AddrRange]) -> u64 {
    spans.iter().map(length).sum()
}

/// Sorts the spans, and joins those that touch or overlap.
pub(super) fn merged(mut spans: Vec<AddrRange>) -> Vec<AddrRange> {
    spans.retain(|span| !span.is_empty());
    spans.sort_unstable_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let joins = next.start <= kept.end;
        if joins {
            kept.end = kept.end.max(next.end);
        }
        joins
    });
    spans
}

pub(super) fn containing(spans: &[AddrRange], address: u64) -> Option<&AddrRange> {
    spans.get(spans.partition_point(|span| span.end <= address)).filter(|span| span.start <= address)
}

/// The parts of `spans` that lie in `bounds`.
pub(super) fn within(spans: &[AddrRange], bounds: AddrRange) -> impl Iterator<Item = AddrRange> {
    let first = spans.partition_point(|span| span.end <= bounds.start);
    let clipped = spans[first..].iter().map(move |span| span.start.max(bounds.start)..span.end.min(bounds.end));
    clipped.take_while(|span| !span.is_empty())
}

pub(super) fn intersection(spans: &[AddrRange], bounds: &[AddrRange]) -> Vec<AddrRange> {
    bounds.iter().flat_map(|bounds| within(spans, bounds.clone())).collect()
}

pub(super) fn without(spans: &[AddrRange], holes: &[AddrRange]) -> Vec<AddrRange> {
    let mut rest = Vec::new();
    for span in spans {
        let mut start = span.start;
        for hole in within(holes, span.clone()) {
            rest.push(start..hole.start);
            start = hole.end;
        }
        rest.push(start..span.end);
    }
    rest.retain(|span| !span.is_empty());
    rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joins_clips_and_subtracts() {
        let spans = merged(vec![30..40, 0..10, 5..7, 10..20, 25..25]);
        assert_eq!(spans, [0..20, 30..40]);
        assert_eq!(intersection(&spans, &[5..6, 15..35]), [5..6, 15..20, 30..35]);
        assert_eq!(without(&spans, &[0..5, 15..35]), [5..15, 35..40]);
        assert_eq!((containing(&spans, 30), containing(&spans, 20)), (Some(&(30..40)), None));
    }
}
