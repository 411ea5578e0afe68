//! The result of one census.

use memsampler_allocators::heaps::Usage;
use memsampler_facts::ledger::{Ledger, Owner};
use memsampler_facts::{AddrRange, MemoryScan};

use crate::holdings::{self, PageCounts};

/// One measurement.
pub struct Reading {
    /// The mappings and resident pages.
    pub scan: MemoryScan,
    /// When the scan's last part was read.
    pub finished: u64,
    /// The allocator whose heap was read, or nothing.
    pub allocator: &'static str,
    /// The ledger without its holdings, which [`Self::ledger`] adds.
    pub(crate) ledger: Ledger,
    pub(crate) page_counts: Vec<PageCounts>,
    /// The resident runs that look lazily freed.
    pub(crate) lazy: Vec<AddrRange>,
    pub(crate) malloc: Option<Usage>,
}

impl Reading {
    /// The resident bytes.
    pub fn rss(&self) -> u64 {
        self.ledger.rss
    }

    /// Whether `address` lay in the heap of [`Self::allocator`].
    pub fn is_in_malloc_heap(&self, address: u64) -> bool {
        let area = self.scan.areas.get(self.scan.areas.partition_point(|area| area.range.end <= address));
        area.is_some_and(|area| area.range.contains(&address) && area.owner == Owner::MallocInUse)
    }

    /// Builds the full ledger. `with_stack` gives the parts of a range whose stack is known, which then count as
    /// `other-mmap` and not as `unknown`.
    pub fn ledger(&self, with_stack: impl Fn(&AddrRange) -> Vec<AddrRange>) -> Ledger {
        Ledger {
            holdings: holdings::sum(&self.scan, &self.page_counts, &self.lazy, self.malloc, with_stack),
            ..self.ledger.clone()
        }
    }
}
