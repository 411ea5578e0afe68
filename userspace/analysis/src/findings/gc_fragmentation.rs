//! `gc-fragmentation`: the GC heap has large gaps between its live objects.

use memsampler_facts::units::{self, size};
use memsampler_recording::schema::Collection;

use super::finding::{Confidence, Finding, Kind, MIB};
use super::gc_heap::{RECENT, full_collections};
use super::growth::signed;
use crate::descriptors::GcAdvice;
use crate::view::View;

const SMALLEST: i64 = 24 * MIB;
/// Indexes into [`crate::context::GENERATIONS`].
const LARGE_HEAP: usize = 3;
const PINNED_HEAP: usize = 4;

pub(super) fn find(view: &View<'_>) -> Option<Finding> {
    let last = view.collections().last()?;
    let gaps = signed(last.gaps());
    let heap = signed(last.size());
    if gaps < SMALLEST.max(heap * 3 / 10) || are_gaps_refilled(view, last) {
        return None;
    }
    let (why, advice) = cause(view.gc_advice()?, last);
    let summary = format!(
        "This is no leak: after the last GC, {} of the heap's {} were gaps between live objects. {why}",
        size(gaps),
        size(heap)
    );
    let evidence = vec![("heap_bytes", heap as f64), ("pinned_objects", f64::from(last.pinned_objects))];
    Some(Finding {
        confidence: Confidence::of_level(view),
        evidence,
        ..Finding::new(Kind::GcFragmentation, view, gaps, summary, advice)
    })
}

/// Gaps that the program fills again between collections are only the heap's working space. It takes two full GCs to
/// see that.
fn are_gaps_refilled(view: &View<'_>, last: &Collection) -> bool {
    let mut recent = view.collections().filter(|gc| gc.end.saturating_add(RECENT) >= last.end);
    full_collections(view).count() > 1 && recent.any(|gc| signed(gc.gaps()) < signed(last.gaps()) / 4)
}

/// Why the GC left the gaps, and what to do.
fn cause(advice: &GcAdvice, last: &Collection) -> (String, &'static str) {
    let has_most =
        |heap: usize| last.fragmentation.get(heap).is_some_and(|&gaps| signed(gaps) >= signed(last.gaps()) / 2);
    if has_most(LARGE_HEAP) {
        ("They are in the large object heap, which is not compacted unasked.".to_owned(), advice.large_gaps)
    } else if has_most(PINNED_HEAP) || (last.compacting && last.pinned_objects > 0) {
        let pinned = units::count(last.pinned_objects);
        (
            format!("Pinned objects keep the GC from closing them ({pinned} outside the pinned heap)."),
            advice.pinned_gaps,
        )
    } else {
        ("Background and sweeping GCs free objects without moving the rest.".to_owned(), advice.swept_gaps)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::*;

    fn with_large_gaps(bytes: impl Fn(i64) -> u64) -> Synthetic {
        Synthetic::new(".NET 8.0.15").collections(&[78, 80], |gc, second| {
            gc.sizes[LARGE_HEAP] = 100 << 20;
            gc.fragmentation[LARGE_HEAP] = bytes(second);
        })
    }

    #[test]
    fn lasting_gaps_are_reported_with_their_heap() {
        let found = with_large_gaps(|_| 60 << 20).expect(Kind::GcFragmentation, 60 * MIB, None);
        assert!(found.summary.contains("large object heap"));
    }

    #[test]
    fn gaps_that_are_refilled_are_healthy() {
        assert_eq!(with_large_gaps(|second| if second == 80 { 60 << 20 } else { 0 }).kinds(), []);
    }
}
