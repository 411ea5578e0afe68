//! Gives every byte of a target an owner, whether it is running or comes from a core file.

use memsampler_allocators::heaps::{HeapReader, Inventory};
use memsampler_facts::ledger::Ledger;
use memsampler_facts::{AddrRange, MemoryScan};
use memsampler_process::{Mapping, TargetView};
use memsampler_runtimes::api::resident_memory::ResidentMemory;
use memsampler_runtimes::regions::RuntimeHeaps;

use crate::holdings::{self, PageRuns};
use crate::malloc::{self, MallocHeaps};
use crate::reading::Reading;
use crate::{owners, parts, stacks};

/// What is known of a target's pages beyond which are resident. Each list is in order.
#[derive(Default)]
pub(crate) struct PageScan {
    pub started: u64,
    pub finished: u64,
    /// The private copies in file mappings.
    pub copied: Vec<AddrRange>,
    /// The resident pages that look lazily freed.
    pub lazy: Vec<AddrRange>,
    /// The guards that are marks in the page table.
    pub guards: Vec<AddrRange>,
}

/// The readers of one target's heaps, which remember where things were.
#[derive(Default)]
pub(crate) struct Readers {
    heap: HeapReader,
    allocators: Inventory,
    runtimes: RuntimeHeaps,
}

impl Readers {
    /// `ledger` has the figures that do not come from the target's memory. The caller fills in the scan's `resident`,
    /// which can be large.
    pub fn read(&mut self, target: &TargetView<'_>, scan: PageScan, ledger: Ledger) -> Reading {
        let TargetView { mappings, resident, .. } = *target;
        let heaps = self.heap.read(target);
        let runtimes = self.runtimes.measure(target);
        let regions: Vec<_> = runtimes.iter().flat_map(|runtime| runtime.regions.iter().cloned()).collect();
        let malloc = MallocHeaps::new(heaps, &regions, resident);
        let memory = ResidentMemory::new(target);
        let glibc_stacks = stacks::glibc::find(mappings, &scan.guards, resident, &memory);
        let owned = owners::find(target, &malloc.ranges(), &regions, &glibc_stacks, &memory);
        let pages = PageRuns { resident, lazy: &scan.lazy, copied: &scan.copied };
        let (mut areas, page_counts): (Vec<_>, Vec<_>) = holdings::divide(mappings, &owned, &pages).into_iter().unzip();

        self.allocators.update(target);
        let unread = malloc.unread(&self.allocators, holdings::unowned(&areas, &page_counts));
        let unread_runtimes = runtimes.iter().filter_map(|runtime| runtime.unread.clone());
        let ledger = Ledger {
            time: scan.started,
            rss: mappings.iter().map(|mapping| mapping.usage.resident).sum(),
            shared: mappings.iter().map(|mapping| mapping.usage.shared).sum(),
            copy_on_write: mappings.iter().map(Mapping::copy_on_write).sum(),
            hugetlb: mappings.iter().map(|mapping| mapping.usage.hugetlb).sum(),
            mappings: mappings.len() as u32,
            parts: regions.iter().filter_map(|region| parts::of_region(region, &mut areas, &page_counts)).collect(),
            other_allocators: unread.others,
            has_linked_in_allocator: self.allocators.has_linked_in,
            gc_heaps: runtimes.iter().filter_map(|runtime| runtime.state.clone()).collect(),
            allocators: malloc.states(),
            unread_heaps: unread_runtimes.chain(unread.all.into_iter().map(malloc::unread_sentence)).collect(),
            malloc: malloc.malloc_state(),
            ..ledger
        };
        Reading {
            scan: MemoryScan { started: scan.started, areas, resident: Vec::new() },
            finished: scan.finished,
            ledger,
            page_counts,
            lazy: scan.lazy,
            malloc,
            gc_used: parts::gc_used(&runtimes),
        }
    }
}
