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

    /// Puts back each word of an `earlier` copy that is not zero. The result has the references of the earlier moment,
    /// and the objects that have since been allocated in what was still zeros.
    pub fn with_words_of(mut self, earlier: Self) -> Self {
        for (address, old) in earlier.pieces {
            let index = self.pieces.partition_point(|(start, _)| *start <= address).checked_sub(1);
            let Some((start, bytes)) = index.and_then(|index| self.pieces.get_mut(index)) else { continue };
            let new = bytes.get_mut((address - *start) as usize..).unwrap_or_default();
            for (new, old) in new.as_chunks_mut::<8>().0.iter_mut().zip(old.as_chunks::<8>().0) {
                if *old != [0; 8] {
                    *new = *old;
                }
            }
        }
        self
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

#[cfg(test)]
mod tests {
    use memsampler_process::FakeMemory;

    use super::*;

    #[test]
    fn a_second_copy_adds_new_objects_and_keeps_the_first_references() {
        let with_words = |words: [u64; 3]| {
            let mut memory = FakeMemory::default();
            memory.write(4096, words.map(u64::to_ne_bytes).as_flattened());
            memory
        };
        let before = with_words([1, 0, 0]);
        let after = with_words([2, 3, 4]);
        let first = HeapCopy::new(&before, std::slice::from_ref(&(4096..4112)), u64::MAX);
        let both = HeapCopy::new(&after, std::slice::from_ref(&(4096..4120)), u64::MAX).with_words_of(first);
        assert_eq!([0, 8, 16].map(|offset| both.u64_at(4096 + offset)), [Some(1), Some(3), Some(4)]);
    }
}
