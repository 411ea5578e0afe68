//! Which slots of each span a walk has reported, so that a later pass can add those that were filled meanwhile.

use rustc_hash::FxHashMap;

use super::span::Span;

#[derive(Default)]
pub(super) struct Progress {
    /// By the address of the span's pages.
    spans: FxHashMap<u64, Reported>,
}

struct Reported {
    slot_size: u64,
    /// The span's count of used slots and its free index, as they were. An allocation changes both.
    counts: (u64, u64),
    /// A bit for each slot.
    slots: Vec<u64>,
}

impl Progress {
    /// Whether `span` is new, or has changed since it was reported.
    pub fn is_behind(&self, span: &Span) -> bool {
        let is_current = |seen: &Reported| seen.slot_size == span.slot_size && seen.counts == counts_of(span);
        !self.spans.get(&span.range.start).is_some_and(is_current)
    }

    /// Keeps those of the `slots` of `span` that have not been reported, and counts them as reported from now on.
    pub fn take_new(&mut self, span: &Span, slots: &mut Vec<u64>) {
        let earlier = self.spans.remove(&span.range.start).filter(|seen| seen.slot_size == span.slot_size);
        let mut bits = earlier.map(|seen| seen.slots).unwrap_or_default();
        bits.resize(span.slots.div_ceil(64) as usize, 0);
        slots.retain(|slot| {
            let word = &mut bits[*slot as usize / 64];
            let is_new = *word >> (slot % 64) & 1 == 0;
            *word |= 1 << (slot % 64);
            is_new
        });
        let reported = Reported { slot_size: span.slot_size, counts: counts_of(span), slots: bits };
        self.spans.insert(span.range.start, reported);
    }
}

fn counts_of(span: &Span) -> (u64, u64) {
    (span.used_slots, span.free_index)
}
