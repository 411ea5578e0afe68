//! Reading the target's memory without faulting any of it in.

use std::io;

use memsampler_facts::AddrRange;
use memsampler_process::{LiveMemory, Process, TargetMemory};

/// The memory of a process, of which only the pages that a census found resident are read.
pub struct ResidentMemory<'a> {
    memory: LiveMemory,
    resident: &'a [AddrRange],
}

impl<'a> ResidentMemory<'a> {
    /// `resident` holds the runs of resident pages, in order.
    pub fn new(process: &Process, resident: &'a [AddrRange]) -> io::Result<Self> {
        Ok(Self { memory: process.memory()?, resident })
    }

    /// `None` unless all of it is in RAM.
    pub fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let span = address..address.checked_add(8 * N as u64)?;
        (bytes_within(self.resident, &span) == 8 * N as u64).then_some(())?;
        let mut bytes = [[0; 8]; N];
        self.memory.read_exact(address, bytes.as_flattened_mut())?;
        Some(bytes.map(u64::from_ne_bytes))
    }
}

/// The bytes of `span` that lie in `runs`, which are in order.
pub fn bytes_within(runs: &[AddrRange], span: &AddrRange) -> u64 {
    let overlapping =
        runs[runs.partition_point(|run| run.end <= span.start)..].iter().take_while(|run| run.start < span.end);
    overlapping.map(|run| run.end.min(span.end) - run.start.max(span.start)).sum()
}
