//! The few figures of a ledger by which surveys and looks are paced.

use memsampler_recording::schema::{Ledger, Owner};

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Footprint {
    /// The bytes in use by the allocators' own count.
    pub(crate) malloc: u64,
    /// The resident bytes, without those of files.
    pub(crate) own: u64,
}

impl Footprint {
    pub(crate) fn of(ledger: &Ledger) -> Self {
        let own = ledger.needed_rss().saturating_sub(ledger.holding(Owner::Files).needed_resident());
        Self { malloc: ledger.holding(Owner::MallocInUse).committed, own }
    }
}
