//! The few figures of a ledger by which surveys and looks are paced.

use memsampler_recording::schema::{Ledger, Owner};

/// A rise by less than this is not worth a look.
pub(crate) const LEAST_RISE: u64 = 640 << 10;
/// Memory has climbed if it has risen by this much, and by a 50th.
const CLIMB: u64 = 4 << 20;

pub(crate) fn has_climbed(now: u64, before: u64) -> bool {
    now >= before.saturating_add(CLIMB.max(before / 50))
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Footprint {
    /// The bytes in use by the allocators' own count.
    pub(crate) malloc: u64,
    /// The resident bytes, without those of files.
    pub(crate) own: u64,
    /// The bytes of a runtime's objects that have survived a collection. They can pile up in a heap of a fixed size.
    pub(crate) survivors: u64,
}

impl Footprint {
    pub(crate) fn of(ledger: &Ledger) -> Self {
        let own = ledger.needed_rss().saturating_sub(ledger.holding(Owner::Files).needed_resident());
        let survivors = ledger.gc_heaps.iter().filter_map(|heap| heap.live.or(heap.old)).fold(0, u64::saturating_add);
        Self { malloc: ledger.holding(Owner::MallocInUse).committed, own, survivors }
    }

    /// The lower of each figure.
    pub(crate) fn lowest(self, other: Self) -> Self {
        Self {
            malloc: self.malloc.min(other.malloc),
            own: self.own.min(other.own),
            survivors: self.survivors.min(other.survivors),
        }
    }
}
