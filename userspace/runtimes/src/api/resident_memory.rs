//! Reading the target's memory without faulting any of it in.

use memsampler_facts::AddrRange;
use memsampler_process::{TargetMemory, TargetView};

/// The memory of a process, of which only the pages that a census found resident are read.
pub struct ResidentMemory<'a> {
    memory: &'a dyn TargetMemory,
    resident: &'a [AddrRange],
}

impl<'a> ResidentMemory<'a> {
    /// The resident memory of `target`.
    pub fn new(target: &TargetView<'a>) -> Self {
        Self { memory: target.memory, resident: target.resident }
    }

    /// `None` unless all of it is in RAM.
    pub fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let range = address..address.checked_add(8 * N as u64)?;
        (bytes_within(self.resident, &range) == 8 * N as u64).then_some(())?;
        let mut bytes = [[0; 8]; N];
        self.memory.read_exact(address, bytes.as_flattened_mut())?;
        Some(bytes.map(u64::from_ne_bytes))
    }
}

/// The bytes of `range` that lie in `runs`, which are in order.
pub fn bytes_within(runs: &[AddrRange], range: &AddrRange) -> u64 {
    runs_within(runs, range.clone()).map(|run| run.end - run.start).sum()
}

/// The parts of `runs`, which are in order, that lie within `range`.
pub fn runs_within(runs: &[AddrRange], range: AddrRange) -> impl Iterator<Item = AddrRange> {
    let AddrRange { start, end } = range;
    let overlapping =
        runs[runs.partition_point(|run| run.end <= start)..].iter().take_while(move |run| run.start < end);
    overlapping.map(move |run| run.start.max(start)..run.end.min(end))
}
