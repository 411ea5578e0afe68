//! Measures a process from outside, through `/proc`, without hooking or stopping it.

mod cgroup;
mod gc_heap;
mod holdings;
mod lazy_free;
mod machine;
mod malloc_environment;
mod owners;
mod pagemap;
mod parts;
mod peek;
mod stacks;
mod torn;

use std::io;
use std::sync::Arc;

use memsampler_allocators::Inventory;
use memsampler_allocators::glibc::heap::{HeapReader, Usage};
use memsampler_facts::ledger::{Ledger, MallocState, Owner};
use memsampler_facts::{AddrRange, Survey};
use memsampler_process::{Process, keyed_number, now};
use memsampler_runtimes::jvm::hotspot::RegionFinder;

use holdings::{PageRuns, Tally};
pub use machine::HugePages;
pub use malloc_environment::allocator_settings;
use peek::Peek;

/// The name of a thread that every .NET process has.
pub const FINALIZER_THREAD: &str = ".NET Finalizer";

const ATTEMPTS: u32 = 3;

/// Takes repeated measurements of one process.
pub struct Census {
    process: Arc<Process>,
    heap: HeapReader,
    allocators: Inventory,
    jvm: RegionFinder,
}

/// One measurement.
pub struct Reading {
    /// The mappings and resident pages.
    pub survey: Survey,
    /// When the survey's last part was read.
    pub finished: u64,
    /// All but the holdings.
    ledger: Ledger,
    tallies: Vec<Tally>,
    /// The resident runs that look lazily freed.
    lazy: Vec<AddrRange>,
    malloc: Option<Usage>,
}

impl Census {
    /// Reads nothing yet.
    pub fn new(process: Arc<Process>) -> Self {
        Self { process, heap: HeapReader::default(), allocators: Inventory::default(), jvm: RegionFinder::default() }
    }

    /// Fails if the process is exiting, since its mappings are then going away unread.
    pub fn take(&mut self) -> io::Result<Reading> {
        // A process that is never still gets the last of these.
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
        let heap = self.heap.read(process, &mappings, &resident).unwrap_or_default();
        // A single-file host with W^X off maps nothing that gives it away.
        let has_finalizer_thread = || {
            mappings.iter().any(|mapping| mapping.usage.dont_dump && !mapping.accessible())
                && process.find_thread(FINALIZER_THREAD).is_some()
        };
        let jvm = self.jvm.find(process, &mappings);
        let peek = Peek::new(process, &resident)?;
        let guards = pagemap::guard_runs(process, mappings.iter().filter(|one| stacks::glibc::may_hold_stacks(one)))?;
        let glibc_stacks = stacks::glibc::find(&mappings, &guards, &resident, &peek);
        let owned = owners::find(&mappings, &heap.ranges, &jvm, &glibc_stacks, &peek, has_finalizer_thread);
        let pages = PageRuns { resident: &resident, lazy: &lazy, copied: &copied };
        let (mut areas, tallies): (Vec<_>, Vec<_>) = holdings::divide(&mappings, &owned, &pages).into_iter().unzip();

        self.allocators.update(process, &mappings);
        let status = process.read_proc("status")?;
        let io = process.read_proc("io").unwrap_or_default();
        let transferred = |key| keyed_number(&io, key).unwrap_or(0);
        let ledger = Ledger {
            time: started,
            rss: mappings.iter().map(|mapping| mapping.usage.resident).sum(),
            // The kernel gives no memory figures for a process that has let go of its memory.
            peak_rss: keyed_number(&status, "VmHWM").ok_or_else(|| io::Error::other("the process is exiting"))?,
            hugetlb: mappings.iter().map(|mapping| mapping.usage.hugetlb).sum(),
            threads: keyed_number(&status, "Threads").unwrap_or(0) as u32,
            mappings: mappings.len() as u32,
            transferred: transferred("read_bytes") + transferred("write_bytes"),
            parts: parts::of_jvm(&jvm, &mut areas, &tallies),
            other_allocators: self.allocators.others.iter().map(|&name| name.to_owned()).collect(),
            has_linked_in_allocator: self.allocators.has_linked_in,
            cgroup: cgroup::state(process),
            malloc: heap.usage.map(|usage| MallocState {
                arenas: heap.arenas,
                mapped_blocks: heap.mapped_blocks,
                trimmable: usage.trimmable,
                unread: usage.unread,
                settings: heap.settings,
            }),
            ..machine::ledger(process)
        };
        if address_space.is_gone() {
            return Err(io::Error::other("the process has just exited or started another program; try again"));
        }
        Ok(Reading { survey: Survey { started, areas, resident }, finished, ledger, tallies, lazy, malloc: heap.usage })
    }
}

impl Reading {
    /// The resident bytes.
    pub fn rss(&self) -> u64 {
        self.ledger.rss
    }

    /// Whether `address` lay in memory of glibc's malloc.
    pub fn is_glibc_heap(&self, address: u64) -> bool {
        let area = self.survey.areas.get(self.survey.areas.partition_point(|area| area.span.end <= address));
        area.is_some_and(|area| area.span.contains(&address) && area.owner == Owner::MallocInUse)
    }

    /// `with_stack` gives the parts of a span whose stack is known, which makes them `other-mmap` and not `unknown`.
    pub fn ledger(&self, with_stack: impl Fn(&AddrRange) -> Vec<AddrRange>) -> Ledger {
        Ledger {
            holdings: holdings::sum(&self.survey, &self.tallies, &self.lazy, self.malloc, with_stack),
            ..self.ledger.clone()
        }
    }
}
