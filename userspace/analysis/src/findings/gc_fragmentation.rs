//! `gc-fragmentation`: the GC heap has large gaps between its live objects.

use memsampler_facts::units::{self, size};
use memsampler_recording::schema::{Collection, GcState, Owner};

use super::evidence::Evidence;
use super::finding::{Confidence, Finding, Kind, MIB};
use super::gc_heap::{RECENT, full_collections, last_state};
use super::series::{self, signed};
use crate::view::View;

const SMALLEST: i64 = 24 * MIB;
/// Indexes into [`crate::context::GENERATIONS`].
const LARGE_HEAP: usize = 3;
const PINNED_HEAP: usize = 4;

struct Gaps {
    bytes: i64,
    /// The heap's size, gaps included.
    heap: i64,
    pinned_objects: u64,
    cause: Cause,
}

enum Cause {
    LargeObjects,
    Pinning,
    Sweeping,
}

pub(super) fn find(evidence: &Evidence<'_>, _: &[Finding]) -> Vec<Finding> {
    let view = evidence.view;
    // A GC that sweeps leaves gaps on purpose, and fills them again. No setting has it compact at less than half.
    let least_tenths = |gaps: &Gaps| if matches!(gaps.cause, Cause::Sweeping) { 6 } else { 3 };
    let is_large = |gaps: &Gaps| gaps.bytes >= SMALLEST.max(gaps.heap * least_tenths(gaps) / 10);
    let gaps = match last_state(view).filter(|heap| heap.gaps.is_some()) {
        Some(heap) => by_census(view, heap),
        None => by_events(view),
    };
    Vec::from_iter(gaps.filter(is_large).and_then(|gaps| report(view, &gaps)))
}

fn by_census(view: &View<'_>, heap: &GcState) -> Option<Gaps> {
    // Gaps that the program fills again between collections are only the heap's working space.
    let gaps = series::of_gc_heaps(view, |heap| heap.gaps);
    let recent = series::start_of_present(&gaps, RECENT);
    let bytes = gaps.last()?.1;
    let has_cycles = series::troughs(&gaps).len() >= 2;
    if has_cycles && gaps.iter().any(|point| point.0 >= recent && point.1 < bytes / 4) {
        return None;
    }
    let has_most = |heap_index: usize| heap.spaces.get(heap_index).is_some_and(|space| signed(space.free) >= bytes / 2);
    let pinned_objects = heap.pinned_objects.unwrap_or(0);
    // A runtime pins a few objects of its own, and each pinned object keeps at most one region.
    let can_be_pinning = signed(pinned_objects).saturating_mul(4 * MIB) >= bytes && pinned_objects > 16;
    let cause = if has_most(LARGE_HEAP) {
        Cause::LargeObjects
    } else if has_most(PINNED_HEAP) || can_be_pinning {
        Cause::Pinning
    } else {
        Cause::Sweeping
    };
    Some(Gaps { bytes, heap: bytes + signed(heap.used), pinned_objects, cause })
}

fn by_events(view: &View<'_>) -> Option<Gaps> {
    let last = view.collections().last().filter(|last| !are_gaps_refilled(view, last))?;
    let bytes = signed(last.gaps());
    let has_most = |heap: usize| last.fragmentation.get(heap).is_some_and(|&gaps| signed(gaps) >= bytes / 2);
    let cause = if has_most(LARGE_HEAP) {
        Cause::LargeObjects
    } else if has_most(PINNED_HEAP) || (last.compacting && last.pinned_objects > 0) {
        Cause::Pinning
    } else {
        Cause::Sweeping
    };
    Some(Gaps { bytes, heap: signed(last.size()), pinned_objects: last.pinned_objects.into(), cause })
}

fn report(view: &View<'_>, gaps: &Gaps) -> Option<Finding> {
    let gc = view.runtime().gc?;
    let (why, advice) = match gaps.cause {
        Cause::LargeObjects => {
            ("They are in the large object heap, which is not compacted unasked.".to_owned(), gc.large_gaps)
        }
        Cause::Pinning => {
            let pinned = units::count(gaps.pinned_objects);
            (
                format!("Pinned objects keep the GC from closing them ({pinned} outside the pinned heap)."),
                gc.pinned_gaps,
            )
        }
        Cause::Sweeping => {
            ("Background and sweeping GCs free objects without moving the rest.".to_owned(), gc.swept_gaps)
        }
    };
    let summary = format!(
        "This is no leak: {} of the heap's {} are gaps between live objects. {why}",
        size(gaps.bytes),
        size(gaps.heap)
    );
    Some(Finding {
        confidence: Confidence::of_level(view),
        evidence: vec![("heap_bytes", gaps.heap as f64), ("pinned_objects", gaps.pinned_objects as f64)],
        claims: vec![(Owner::GcHeap, gaps.bytes)],
        ..Finding::new(Kind::GcFragmentation, view, gaps.bytes, summary, advice)
    })
}

/// Gaps that the program fills again between collections are only the heap's working space. It takes two full GCs to
/// see that.
fn are_gaps_refilled(view: &View<'_>, last: &Collection) -> bool {
    let mut recent = view.collections().filter(|gc| gc.end.saturating_add(RECENT) >= last.end);
    full_collections(view).count() > 1 && recent.any(|gc| signed(gc.gaps()) < signed(last.gaps()) / 4)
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
    fn one_look_shows_what_pinning_keeps() {
        let recording = Synthetic::new(".NET 8.0.15").gc_heap(|heap, _| {
            heap.committed = 260 << 20;
            heap.gaps = Some(257 << 20);
            heap.pinned_objects = Some(300);
        });
        let found = recording.one_look().expect(Kind::GcFragmentation, 257 * MIB, None);
        assert!(found.summary.contains("(300 outside"), "{}", found.summary);
    }

    #[test]
    fn gaps_that_are_refilled_are_healthy() {
        assert_eq!(with_large_gaps(|second| if second == 80 { 60 << 20 } else { 0 }).kinds(), []);
    }
}
