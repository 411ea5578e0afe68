//! What the censuses say of one process, as far as that is needed to compare it with the others of its service.

use memsampler_recording::schema::{Ledger, Owner};

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Sizes {
    /// The least that `heaps` has been.
    lowest: Option<u64>,
    /// RSS without files and shared memory, which grow by being touched.
    pub(crate) heaps: u64,
    /// RSS, with each page divided among the processes that map it.
    pub(crate) proportional: u64,
}

impl Sizes {
    pub(crate) fn update(&mut self, ledger: &Ledger) {
        let mapped = ledger.holding(Owner::Files).resident + ledger.holding(Owner::SharedMemory).resident;
        self.heaps = ledger.needed_rss().saturating_sub(mapped);
        self.lowest = Some(self.lowest.unwrap_or(u64::MAX).min(self.heaps));
        self.proportional = ledger.proportional();
    }

    /// By how much `heaps` is above its lowest.
    pub(crate) fn growth(&self) -> u64 {
        self.lowest.map_or(0, |lowest| self.heaps - lowest)
    }
}
