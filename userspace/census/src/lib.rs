//! Measures a process from outside, through `/proc`, without hooking or stopping it.

mod cgroup;
mod holdings;
mod lazy_free;
mod machine;
mod malloc;
mod owners;
mod pagemap;
mod parts;
mod reading;
mod stacks;
mod torn;

use std::io;
use std::sync::Arc;

use memsampler_allocators::heaps::{HeapReader, Inventory};
use memsampler_facts::MemoryScan;
use memsampler_facts::ledger::Ledger;
use memsampler_process::{Process, now};
use memsampler_runtimes::api::resident_memory::ResidentMemory;
use memsampler_runtimes::regions::RuntimeHeaps;

use holdings::PageRuns;
pub use machine::HugePages;
use malloc::MallocHeaps;
pub use pagemap::resident_runs;
pub use reading::Reading;

const ATTEMPTS: u32 = 3;

/// Takes repeated measurements of one process.
pub struct Census {
    process: Arc<Process>,
    heap: HeapReader,
    allocators: Inventory,
    runtimes: RuntimeHeaps,
}

impl Census {
    /// Reads nothing yet.
    pub fn new(process: Arc<Process>) -> Self {
        Self {
            process,
            heap: HeapReader::default(),
            allocators: Inventory::default(),
            runtimes: RuntimeHeaps::default(),
        }
    }

    /// Takes one measurement. Fails if the process is exiting, since its mappings are then disappearing.
    pub fn take(&mut self) -> io::Result<Reading> {
        // If the memory moves during every attempt, the last reading is used as it is.
        for _ in 1..ATTEMPTS {
            let reading = self.read()?;
            if !torn::is_torn(&self.process, &reading) {
                return Ok(reading);
            }
        }
        self.read()
    }

    fn read(&mut self) -> io::Result<Reading> {
        let process = &*self.process;
        let started = now();
        let address_space = process.address_space();
        let mappings = process.smaps()?;
        let resident = pagemap::resident_runs(process, &mappings)?;
        let copied = pagemap::copied_runs(process, &mappings)?;
        let finished = now();
        let lazy = lazy_free::locate(process, &mappings, &resident)?;
        let live_memory = process.memory()?;
        let target = process.view(&live_memory, &mappings, &resident);
        let heaps = self.heap.read(&target);
        let runtimes = self.runtimes.measure(&target);
        let regions: Vec<_> = runtimes.iter().flat_map(|runtime| runtime.regions.iter().cloned()).collect();
        let malloc = MallocHeaps::new(heaps, &regions, &resident);
        let memory = ResidentMemory::new(process, &resident)?;
        let guards = pagemap::guard_runs(process, mappings.iter().filter(|one| stacks::glibc::may_hold_stacks(one)))?;
        let glibc_stacks = stacks::glibc::find(&mappings, &guards, &resident, &memory);
        let owned = owners::find(process, &mappings, &malloc.ranges(), &regions, &glibc_stacks, &memory);
        let pages = PageRuns { resident: &resident, lazy: &lazy, copied: &copied };
        let (mut areas, page_counts): (Vec<_>, Vec<_>) =
            holdings::divide(&mappings, &owned, &pages).into_iter().unzip();

        self.allocators.update(process, &mappings);
        let status = process.status()?;
        let unread = malloc.unread(&self.allocators, holdings::unowned(&areas, &page_counts));
        let unread_runtimes = runtimes.iter().filter_map(|runtime| runtime.unread.clone());
        let ledger = Ledger {
            time: started,
            rss: mappings.iter().map(|mapping| mapping.usage.resident).sum(),
            // The kernel gives no memory figures for a process that has let go of its memory.
            peak_rss: status.peak_rss.ok_or_else(|| io::Error::other("the process is exiting"))?,
            hugetlb: mappings.iter().map(|mapping| mapping.usage.hugetlb).sum(),
            threads: status.threads,
            mappings: mappings.len() as u32,
            transferred: process.io().map_or(0, |io| io.read_bytes + io.write_bytes),
            parts: regions.iter().filter_map(|region| parts::of_region(region, &mut areas, &page_counts)).collect(),
            other_allocators: unread.others,
            has_linked_in_allocator: self.allocators.has_linked_in,
            gc_heaps: runtimes.iter().filter_map(|runtime| runtime.state.clone()).collect(),
            allocators: malloc.states(),
            unread_heaps: unread_runtimes.chain(unread.all.into_iter().map(malloc::unread_sentence)).collect(),
            cgroup: cgroup::state(process),
            malloc: malloc.malloc_state(),
            ..machine::ledger(process)
        };
        if address_space.is_gone() {
            return Err(io::Error::other("the process has just exited or started another program; try again"));
        }
        Ok(Reading {
            scan: MemoryScan { started, areas, resident },
            finished,
            ledger,
            page_counts,
            lazy,
            malloc,
            gc_used: parts::gc_used(&runtimes),
        })
    }
}
