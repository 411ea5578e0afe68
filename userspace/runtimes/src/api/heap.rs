//! Where a runtime's heap lies, for the census, and how to read the objects in it.

mod control;
mod snapshot;

use std::sync::Arc;

use memsampler_facts::heaps::GcState;
use memsampler_facts::ledger::Owner;
use memsampler_facts::{AddrRange, RangeMap};
use memsampler_heapgraph::sink::{HeapSink, Walk};
use memsampler_process::{Mapping, Process, TargetView};

use super::resident_memory::ResidentMemory;
pub use control::Control;
pub use snapshot::{Gap, Snapshot};

type OpenReader = fn(&Arc<Process>, &Control) -> Result<Option<Box<dyn HeapReader>>, Error>;
type SearchUnowned = fn(&TargetView<'_>, &RangeMap<Owner>, &ResidentMemory<'_>) -> Vec<(AddrRange, Owner)>;

pub(crate) struct Heap {
    /// Opens the heap of a process, or gives `None` if the process does not have this runtime.
    pub open: OpenReader,
    /// Makes the inspector of one target's heap.
    pub inspector: Option<fn() -> Box<dyn HeapInspector>>,
    /// Searches the memory that has no owner at the end of a census. Where its claims overlap, the earlier one wins.
    pub search_unowned: SearchUnowned,
    /// Whether this is a view of a memory file in which the runtime keeps compiled code, and which it may map twice.
    pub is_code_file: fn(&Mapping) -> bool,
}

impl Heap {
    pub const NONE: Self =
        Self { open: |_, _| Ok(None), inspector: None, search_unowned: |_, _, _| Vec::new(), is_code_file: |_| false };
}

/// The managed heap of one live process.
pub trait HeapReader: Send + Sync {
    /// The runtime's name and version.
    fn name(&self) -> String;

    /// How many blocking collections a snapshot forces. A reader that only looks from outside forces none.
    fn forced_collections(&self) -> u32 {
        0
    }

    /// Finds what holds what. It takes up to `target_bytes` of the target's memory, and `own_bytes` of memsampler's.
    fn snapshot(&self, target_bytes: u64, own_bytes: u64) -> Result<Snapshot, Error>;

    /// Has the runtime write a dump with its heap to `path`, which is as the process sees it. The process waits meanwhile.
    fn dump(&self, path: &str) -> Result<(), Error>;
}

/// Why there is no snapshot or dump. Each reads as a cause and its remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The process has no runtime whose heap can be read.
    #[error(
        "it does not run .NET, the only runtime that walks its own heap; `memsampler heap` without --exact reads any"
    )]
    Unsupported,
    /// The process is gone.
    #[error("it has exited")]
    Exited,
    /// A cause that is particular to the runtime.
    #[error(transparent)]
    Runtime(Box<dyn std::error::Error + Send + Sync>),
}

/// Reads one runtime's heap in one target from outside, and may remember between calls where things are.
///
/// It never stops the target or runs code in it, and gives no number that it has not checked.
pub trait HeapInspector: Send {
    /// Finds the runtime's regions and its own totals. Each census calls this, so it must be quick, and cost next to
    /// nothing for a target without this runtime, for which it gives `None`.
    fn measure(&mut self, target: &TargetView<'_>) -> Option<Measurement>;

    /// Reports every object and root. It follows a [`Self::measure`] that found the runtime.
    fn walk(&mut self, _target: &TargetView<'_>, _sink: &mut dyn HeapSink) -> Walk {
        Walk::default()
    }

    /// Sees each block from malloc after the walk, for a runtime that keeps objects there. If `bytes` are an object,
    /// it calls [`HeapSink::object_in_malloc`]. Of a very large block, `bytes` are only the start.
    fn inspect_block(&mut self, _target: &TargetView<'_>, _block: AddrRange, _bytes: &[u8], _sink: &mut dyn HeapSink) {}
}

/// What a runtime has at one census.
#[derive(Debug, Clone, Default)]
pub struct Measurement {
    /// Where its memory lies. Where two regions that are equally certain overlap, the earlier one wins.
    pub regions: Vec<Region>,
    /// Its heap's own numbers, if they could be read.
    pub state: Option<GcState>,
    /// Why they could not, as a sentence, if that will last.
    pub unread: Option<String>,
}

/// The ranges that a runtime uses for one purpose.
#[derive(Debug, Clone)]
pub struct Region {
    /// Where it lies.
    pub ranges: Vec<AddrRange>,
    /// The line of the ledger under which it counts.
    pub owner: Owner,
    /// Its name, if the ledger shows it as a part of that line.
    pub part: Option<&'static str>,
    /// Whether it outranks all other evidence. Otherwise it gets only what no file, allocator or stack claims.
    pub is_certain: bool,
}
