//! The result of one census.

use memsampler_allocators::heaps::HeapId;
use memsampler_facts::ledger::{Ledger, Owner};
use memsampler_facts::{AddrRange, MemoryScan};

use crate::holdings::{self, PageCounts};
use crate::malloc::MallocHeaps;
use crate::parts;

/// One measurement.
pub struct Reading {
    /// The mappings and resident pages.
    pub scan: MemoryScan,
    /// When the scan's last part was read.
    pub finished: u64,
    /// The ledger without its holdings, which [`Self::ledger`] adds.
    pub(crate) ledger: Ledger,
    pub(crate) page_counts: Vec<PageCounts>,
    /// The resident runs that look lazily freed.
    pub(crate) lazy: Vec<AddrRange>,
    pub(crate) malloc: MallocHeaps,
    /// The objects of all runtimes, if each one's heap could be read.
    pub(crate) gc_used: Option<u64>,
}

impl Reading {
    /// The resident bytes.
    pub fn rss(&self) -> u64 {
        self.ledger.rss
    }

    /// The allocator's heap in which `address` lay.
    pub fn heap_at(&self, address: u64) -> Option<HeapId> {
        self.malloc.heap_at(address)
    }

    /// Builds the full ledger. `with_stack` gives the parts of a range whose stack is known, which then count as
    /// `other-mmap` and not as `unknown`.
    pub fn ledger(&self, with_stack: impl Fn(&AddrRange) -> Vec<AddrRange>) -> Ledger {
        let holdings = holdings::sum(&self.scan, &self.page_counts, &self.lazy, self.malloc.usage, with_stack);
        let mut ledger = Ledger { holdings, ..self.ledger.clone() };
        let gc_heap = ledger.holding(Owner::GcHeap);
        if let Some(used) = self.gc_used.filter(|_| gc_heap.reserved > 0) {
            ledger.parts.splice(..0, parts::used_and_free(gc_heap, used));
        }
        ledger
    }
}
