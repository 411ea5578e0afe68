//! The events of a heap walk, and the gaps in their numbering.

use memsampler_heapgraph::Root;

use super::types::Types;
use crate::api::cursor::Cursor;

pub(super) const GC_START: u32 = 1;
pub(super) const GC_END: u32 = 2;
pub(super) const ROOTS: u32 = 16;
pub(super) const DEPENDENTS: u32 = 17;
pub(super) const OBJECTS: u32 = 18;
pub(super) const REFERENCES: u32 = 19;
pub(super) const MOVES: u32 = 22;
pub(super) const RANGE: u32 = 23;
pub(super) const STATICS: u32 = 38;
pub(super) const ANALYSIS_BEGIN: u32 = 206;
pub(super) const ANALYSIS_END: u32 = 207;

pub(super) const EVENTS: &[u32] =
    &[GC_START, GC_END, Types::EVENT, ROOTS, DEPENDENTS, OBJECTS, REFERENCES, MOVES, RANGE, STATICS];

/// One thread walks the whole heap, so its events are in order.
#[derive(Clone, Copy, Default)]
pub(super) struct Walk {
    pub thread: u64,
    pub start: u64,
    pub end: Option<u64>,
    /// Roots, dependents, objects and references each number their events from 0.
    next_numbers: [u32; 4],
    pub missing: u64,
    /// References are matched to objects by their order, so after a gap in either list the later ones cannot be
    /// matched.
    pub has_object_gap: bool,
    pub has_reference_gap: bool,
}

impl Walk {
    pub fn new(thread: u64, start: u64) -> Self {
        Self { thread, start, ..Self::default() }
    }

    /// Whether the event of kind `id` with this number still belongs to the walk.
    pub fn accept(&mut self, id: u32, number: u32, time: u64) -> bool {
        let expected = std::mem::replace(&mut self.next_numbers[(id - ROOTS) as usize], number.saturating_add(1));
        let Some(missing) = number.checked_sub(expected) else {
            // Another walk has begun, and the end of this one was lost.
            self.end = Some(time);
            self.missing += 1;
            return false;
        };
        self.missing += u64::from(missing);
        self.has_object_gap |= missing > 0 && id == OBJECTS;
        self.has_reference_gap |= missing > 0 && id == REFERENCES;
        true
    }
}

/// Reads the header of a batch: the event's number among those of its kind, and how many entries follow.
pub(super) fn batch(fields: &mut Cursor) -> Option<(u32, u32)> {
    let number = fields.u32()?;
    let count = fields.u32()?;
    let _runtime = fields.u16()?;
    Some((number, count))
}

pub(super) fn strong_root(kind: u8, flags: u32) -> Option<Root> {
    const PINNING: u32 = 1;
    const WEAK: u32 = 2;
    (flags & WEAK == 0).then_some(match kind {
        0 => Root::Stack,
        1 => Root::FinalizerQueue,
        2 if flags & PINNING != 0 => Root::PinnedHandle,
        2 => Root::Handle,
        _ => Root::Other,
    })
}
