//! What the rules about the GC heap share.

use memsampler_facts::{SECOND, units};
use memsampler_recording::schema::{Collection, GcState, Owner};

use super::finding::MIB;
use super::series::{self, Point, signed};
use crate::descriptors::GcAdvice;
use crate::view::View;

/// The least growth of the heap that is reported when too few full GCs have run to compare.
pub(super) const SMALLEST_UNCOLLECTED: i64 = 24 * MIB;
/// The GC is right to keep memory ready that the heap has needed within this time.
pub(super) const RECENT: u64 = 5 * SECOND;

/// The collections of the whole heap in the range.
pub(super) fn full_collections<'a>(view: &View<'a>) -> impl Iterator<Item = &'a Collection> + use<'a> {
    view.collections().filter(|gc| gc.generation == 2)
}

/// The bytes of objects that a collection left.
pub(super) fn object_bytes(gc: &Collection) -> i64 {
    signed(gc.size().saturating_sub(gc.gaps()))
}

/// What the heap has in RAM, or without a ledger its size after each GC.
pub(super) fn heap_sizes(view: &View<'_>) -> Vec<Point> {
    if view.ledgers().is_empty() {
        return view.collections().map(|gc| (gc.end, signed(gc.size()))).collect();
    }
    series::footprint(view, Owner::GcHeap)
}

/// The live objects by the runtimes' own count, at each census that brought a new figure.
pub(super) fn live_sizes(view: &View<'_>) -> Vec<Point> {
    let mut sizes = series::of_gc_heaps(view, |heap| heap.live);
    let is_continuous =
        view.ledgers().iter().flat_map(|ledger| &ledger.gc_heaps).all(|heap| heap.live == Some(heap.used));
    if !is_continuous {
        sizes.dedup_by_key(|point| point.1);
        // The first figure is from a collection at an unknown time before the range.
        sizes.drain(..sizes.len().min(1));
    }
    sizes
}

/// The largest of the runtimes' heaps at the last census.
pub(super) fn last_state<'a>(view: &View<'a>) -> Option<&'a GcState> {
    view.ledgers().last()?.gc_heaps.iter().max_by_key(|heap| heap.committed)
}

/// How to keep the heap from growing far beyond `bytes`.
pub(super) fn how_to_limit(gc: &GcAdvice, bytes: i64) -> String {
    const STEP: u64 = 64 * MIB as u64;
    let limit = (bytes.max(1) as u64).next_multiple_of(STEP);
    let setting = gc
        .hard_limit
        .replace("{size}", &units::size(limit))
        .replace("{hex}", &format!("{limit:#X}"))
        .replace("{bytes}", &limit.to_string());
    format!("The limit must leave room for the most that is ever alive. {setting}")
}
