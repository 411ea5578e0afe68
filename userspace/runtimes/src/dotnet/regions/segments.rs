//! Finds the segments of the GC of .NET 6 and of `libclrgc.so`, by the `heap_segment` header that each begins with.
//!
//! The header is declared in `src/coreclr/gc/gcpriv.h` of dotnet/runtime.

use memsampler_facts::{AddrRange, RangeMap};
use memsampler_process::page_size;

use super::steps::Step;
use crate::api::resident_memory::ResidentMemory;

/// The size of every segment is a multiple of this.
const SIZE_UNIT: u64 = 1 << 20;
/// .NET 6 aligns a segment by reserving 8 KB more, and the kernel may merge that with the spare part of the next one.
const MAX_PADDING: u64 = 16 << 10;
const MAX_SEGMENTS: usize = 1 << 16;
/// Enough for a segment with 64 GB committed.
const MAX_SEARCHED_UNITS: usize = 1 << 16;

struct Segment {
    range: AddrRange,
    /// The next segment of its generation, or 0.
    next: u64,
}

impl Segment {
    fn read(memory: &ResidentMemory<'_>, start: u64) -> Option<Self> {
        let [allocated, committed, reserved, _used, first_object, _flags, next] = memory.words(start)?;
        let is_sound = first_object.checked_sub(start) == Some(page_size())
            && (first_object..=reserved).contains(&allocated)
            && (first_object..=reserved).contains(&committed)
            && (reserved - start).is_multiple_of(SIZE_UNIT);
        is_sound.then_some(Self { range: start..reserved, next })
    }
}

/// All segments, in order. `pieces` is the committed memory that has no owner yet.
pub(super) fn find(pieces: &[AddrRange], steps: &[Step], memory: &ResidentMemory<'_>) -> Vec<AddrRange> {
    let mut found = RangeMap::default();
    for piece in pieces {
        follow(memory, piece.start, &mut found);
    }
    if found.is_empty() {
        return Vec::new();
    }
    // A segment that the kernel merged with the mapping below is not at the start of a piece. So search down from its
    // end, which is either the end of a reservation or the start of the segment above.
    for step in steps {
        search_below(memory, step.committed.start..step.end, step.committed.end, &mut found);
    }
    for piece in pieces {
        for gap in found.gaps(piece) {
            search_below(memory, gap.clone(), gap.end, &mut found);
        }
    }
    found.within(&(0..u64::MAX)).map(|(range, ())| range).collect()
}

/// Adds the segment at `start`, those that adjoin it above, and those that it links to.
fn follow(memory: &ResidentMemory<'_>, start: u64, found: &mut RangeMap<()>) {
    let mut pending = vec![start];
    for _ in 0..MAX_SEGMENTS {
        let Some(start) = pending.pop() else { return };
        if found.get(start).is_none()
            && let Some(segment) = Segment::read(memory, start)
        {
            pending.extend([segment.range.end, segment.next]);
            found.insert(segment.range, ());
        }
    }
}

/// Looks for a segment that ends with `range`, and whose header lies below `committed_end`.
fn search_below(memory: &ResidentMemory<'_>, range: AddrRange, committed_end: u64, found: &mut RangeMap<()>) {
    if committed_end == range.start || found.get(committed_end - 1).is_some() {
        return;
    }
    for padding in (0..=MAX_PADDING).step_by(page_size() as usize) {
        let Some(size) = (range.end - range.start).checked_sub(padding) else { return };
        let lowest = range.start + size % SIZE_UNIT;
        let units = committed_end.saturating_sub(lowest).div_ceil(SIZE_UNIT);
        for unit in (0..units).rev().take(MAX_SEARCHED_UNITS) {
            follow(memory, lowest + unit * SIZE_UNIT, found);
        }
    }
}
