//! Which of a process's memory belongs to a runtime, for the census.

use memsampler_facts::ledger::Owner;
use memsampler_facts::{AddrRange, RangeMap};
use memsampler_process::{Mapping, TargetView};

use crate::RUNTIMES;
pub use crate::api::heap::{HeapInspector, Measurement, Region};
use crate::api::resident_memory::ResidentMemory;

/// The inspectors of all runtimes, for one target.
pub struct RuntimeHeaps {
    /// Each inspector, and whether it found its runtime at the last measurement.
    inspectors: Vec<(Box<dyn HeapInspector>, bool)>,
}

impl Default for RuntimeHeaps {
    fn default() -> Self {
        let constructors = RUNTIMES.iter().filter_map(|runtime| runtime.heap.inspector);
        Self { inspectors: constructors.map(|new| (new(), false)).collect() }
    }
}

impl RuntimeHeaps {
    /// Measures each runtime that the target has.
    pub fn measure(&mut self, target: &TargetView<'_>) -> Vec<Measurement> {
        let mut measurements = Vec::new();
        for (inspector, is_present) in &mut self.inspectors {
            let measurement = inspector.measure(target);
            *is_present = measurement.is_some();
            measurements.extend(measurement);
        }
        measurements
    }

    /// The inspectors of the runtimes that the last measurement found.
    pub fn present(&mut self) -> impl Iterator<Item = &mut Box<dyn HeapInspector>> {
        self.inspectors.iter_mut().filter(|(_, is_present)| *is_present).map(|(inspector, _)| inspector)
    }
}

/// What the runtimes recognize in the memory that is not yet `owned`. Where claims overlap, the earlier one wins.
pub fn search_unowned(
    target: &TargetView<'_>,
    owned: &RangeMap<Owner>,
    memory: &ResidentMemory<'_>,
) -> Vec<(AddrRange, Owner)> {
    RUNTIMES.iter().flat_map(|runtime| (runtime.heap.search_unowned)(target, owned, memory)).collect()
}

/// Whether this is a view of a memory file in which a runtime keeps compiled code, and which it may map twice.
pub fn is_code_file(mapping: &Mapping) -> bool {
    RUNTIMES.iter().any(|runtime| (runtime.heap.is_code_file)(mapping))
}
