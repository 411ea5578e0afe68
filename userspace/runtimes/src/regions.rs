//! Which of a process's memory belongs to a runtime, for the census.

use memsampler_facts::ledger::Owner;
use memsampler_facts::{AddrRange, RangeMap};
use memsampler_process::{Mapping, Process};

use crate::RUNTIMES;
pub use crate::api::heap::Region;
use crate::api::heap::RegionFinder;
use crate::api::resident_memory::ResidentMemory;

/// Finds the regions that the runtimes of one process describe, once for each census.
pub struct RuntimeRegions(Vec<Box<dyn RegionFinder>>);

impl Default for RuntimeRegions {
    fn default() -> Self {
        Self(RUNTIMES.iter().filter_map(|runtime| runtime.heap.region_finder).map(|new| new()).collect())
    }
}

impl RuntimeRegions {
    /// Where two regions that are equally certain overlap, the earlier one wins.
    pub fn find(&mut self, process: &Process, mappings: &[Mapping]) -> Vec<Region> {
        self.0.iter_mut().flat_map(|finder| finder.find(process, mappings)).collect()
    }
}

/// What the runtimes recognize in the memory that is not yet `owned`. Where claims overlap, the earlier one wins.
pub fn search_unowned(
    process: &Process,
    mappings: &[Mapping],
    owned: &RangeMap<Owner>,
    memory: &ResidentMemory<'_>,
) -> Vec<(AddrRange, Owner)> {
    RUNTIMES.iter().flat_map(|runtime| (runtime.heap.search_unowned)(process, mappings, owned, memory)).collect()
}

/// Whether this is a view of a memory file in which a runtime keeps compiled code, and which it may map twice.
pub fn is_code_file(mapping: &Mapping) -> bool {
    RUNTIMES.iter().any(|runtime| (runtime.heap.is_code_file)(mapping))
}
