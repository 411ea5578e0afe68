//! A quick copy of the parts of the heap that the next collection may move.

use memsampler_facts::AddrRange;
use memsampler_process::{Page, TargetMemory};

use crate::api::words::merged;

/// Ranges that are this close are copied together.
const SLACK: u64 = 512;

/// A target's memory, in which some ranges read as they were when this was made.
pub(super) struct HeapCopy<'a> {
    memory: &'a dyn TargetMemory,
    /// The bytes at each address, in order.
    pieces: Vec<(u64, Vec<u8>)>,
    /// Whether it has all the ranges that were asked for.
    pub is_whole: bool,
}

impl<'a> HeapCopy<'a> {
    /// Copies the first of `ranges`, as far as they fit into `max_bytes`.
    pub fn new(memory: &'a dyn TargetMemory, ranges: &[AddrRange], max_bytes: u64) -> Self {
        let mut bytes_left = max_bytes;
        let mut wanted = Vec::new();
        let mut is_whole = true;
        for range in ranges {
            let size = range.end - range.start + SLACK;
            is_whole &= size <= bytes_left;
            if bytes_left > 0 {
                wanted.push(range.start..range.start + size.min(bytes_left));
            }
            bytes_left = bytes_left.saturating_sub(size);
        }
        let copy = |range: AddrRange| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            // What is partly out of reach is left out, so that the reader learns of that.
            (memory.read_sparse(range.start, &mut bytes) == 0).then_some((range.start, bytes))
        };
        Self { memory, pieces: merged(wanted).into_iter().filter_map(copy).collect(), is_whole }
    }

    /// The copied bytes from `address` on.
    fn rest(&self, address: u64) -> &[u8] {
        let before = self.pieces[..self.pieces.partition_point(|(start, _)| *start <= address)].last();
        before.and_then(|(start, bytes)| bytes.get((address - start) as usize..)).unwrap_or_default()
    }
}

impl TargetMemory for HeapCopy<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let done = self.rest(address).read(0, buffer);
        done + self.memory.read(address + done as u64, &mut buffer[done..])
    }

    fn read_sparse(&self, address: u64, buffer: &mut [u8]) -> usize {
        let done = self.rest(address).read(0, buffer);
        self.memory.read_sparse(address + done as u64, &mut buffer[done..])
    }

    fn page(&self, address: u64) -> Page {
        self.memory.page(address)
    }
}
