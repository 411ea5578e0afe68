//! The heaps of all allocators together.

use memsampler_allocators::heaps::{Heap, HeapId, Inventory, UnreadAllocators, Usage, remove_overlaps};
use memsampler_facts::AddrRange;
use memsampler_facts::heaps::AllocatorState;
use memsampler_facts::ledger::MallocState;
use memsampler_runtimes::api::resident_memory::bytes_within;
use memsampler_runtimes::regions::Region;

/// Disjoint heaps, without the memory that is certainly a runtime's.
pub(crate) struct MallocHeaps {
    heaps: Vec<Heap>,
    /// The sum of their numbers, if any could be read.
    pub(crate) usage: Option<Usage>,
}

impl MallocHeaps {
    pub(crate) fn new(mut heaps: Vec<Heap>, regions: &[Region], resident: &[AddrRange]) -> Self {
        let certain = regions.iter().filter(|region| region.is_certain).flat_map(|region| region.ranges.clone());
        remove_overlaps(&mut heaps, certain.collect(), resident);
        let mut sum = Usage::default();
        for heap in &heaps {
            sum.add(heap.usage.unwrap_or_else(|| Usage {
                unread: heap.ranges.iter().map(|range| bytes_within(resident, range)).sum(),
                unread_size: heap.ranges.iter().map(|range| range.end - range.start).sum(),
                ..Usage::default()
            }));
        }
        let usage = heaps.iter().any(|heap| heap.usage.is_some()).then_some(sum);
        Self { heaps, usage }
    }

    pub(crate) fn ranges(&self) -> Vec<AddrRange> {
        self.heaps.iter().flat_map(|heap| heap.ranges.clone()).collect()
    }

    pub(crate) fn heap_at(&self, address: u64) -> Option<HeapId> {
        let holds = |heap: &&Heap| {
            let index = heap.ranges.partition_point(|range| range.end <= address);
            heap.ranges.get(index).is_some_and(|range| range.contains(&address))
        };
        self.heaps.iter().find(holds).map(HeapId::of)
    }

    /// The numbers of each heap that has any memory.
    pub(crate) fn states(&self) -> Vec<AllocatorState> {
        self.heaps.iter().filter(|heap| !heap.ranges.is_empty()).filter_map(Heap::state).collect()
    }

    pub(crate) fn malloc_state(&self) -> Option<MallocState> {
        let unread = self.usage?.unread;
        let Some(heap) = self.heaps.iter().find(|heap| heap.malloc_settings.is_some()) else {
            return Some(MallocState { unread, ..MallocState::default() });
        };
        Some(MallocState {
            arenas: heap.arenas,
            mapped_blocks: heap.mapped_blocks,
            trimmable: heap.usage?.trimmable,
            unread,
            settings: heap.malloc_settings,
        })
    }

    pub(crate) fn unread(&self, inventory: &Inventory, unowned: u64) -> UnreadAllocators {
        inventory.unread(&self.heaps, unowned)
    }
}

/// The ledger's sentence for an allocator whose heap could not be read.
pub(crate) fn unread_sentence(name: &str) -> String {
    format!("the heap of {name}, used or free, is within other-mmap and unknown")
}
