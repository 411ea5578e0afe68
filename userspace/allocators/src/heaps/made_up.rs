//! A made-up target with a heap, which tests and fuzzers read whole or corrupted.

use memsampler_facts::AddrRange;
use memsampler_process::{FakeMemory, FileId, Mapping, TargetMemory, TargetView};

use super::inspector::{Heap, HeapInspector};
use super::ranges;

const PAGE: u64 = 4096;
/// The bytes of a fuzzer's input that make one change.
const CHANGE_SIZE: usize = 11;

#[derive(Default)]
pub(crate) struct MadeUp {
    pub(crate) memory: FakeMemory,
    mappings: Vec<Mapping>,
    resident: Vec<AddrRange>,
    /// The addresses of the words that the heap's structures are made of.
    written: Vec<u64>,
}

impl MadeUp {
    /// Adds a writable mapping above all earlier ones. A name that is a path makes it a file's.
    pub(crate) fn map(&mut self, range: AddrRange, name: &str) {
        let file = FileId { device: 0, inode: name.starts_with('/').into() };
        let mapping = Mapping { start: range.start, end: range.end, file, name: name.to_owned(), ..Mapping::default() };
        self.mappings.push(Mapping { readable: true, writable: true, ..mapping });
    }

    /// Puts the pages of `range` in RAM.
    pub(crate) fn touch(&mut self, range: AddrRange) {
        let pages = range.start / PAGE * PAGE..range.end.next_multiple_of(PAGE);
        for page in pages.clone().step_by(PAGE as usize) {
            let first = self.memory.u8_at(page).unwrap_or(0);
            self.memory.write(page, &[first]);
        }
        self.resident.push(pages);
        self.resident = ranges::merged(std::mem::take(&mut self.resident));
    }

    pub(crate) fn write(&mut self, address: u64, words: &[u64]) {
        self.touch(address..address + 8 * words.len() as u64);
        for (at, word) in (address..).step_by(8).zip(words) {
            self.memory.write(at, &word.to_ne_bytes());
            self.written.push(at);
        }
    }

    /// Links `blocks` through their first words, and returns the first.
    pub(crate) fn link(&mut self, blocks: &[u64]) -> u64 {
        blocks.iter().rev().fold(0, |next, &block| {
            self.write(block, &[next]);
            block
        })
    }

    /// The heaps that `inspector` finds, and their blocks.
    pub(crate) fn inspect(&self, inspector: &mut dyn HeapInspector) -> (Vec<Heap>, Vec<AddrRange>) {
        let target = TargetView::of_fake(&self.memory, &self.mappings, &self.resident);
        let heaps = inspector.read(&target);
        let mut blocks = Vec::new();
        inspector.blocks(&target, &mut |block| {
            blocks.push(block);
            true
        });
        (heaps, blocks)
    }

    /// Changes words of the structures as `input` says, and checks what must hold even of a corrupt heap.
    pub(crate) fn fuzz(mut self, inspector: &mut dyn HeapInspector, input: &[u8]) {
        for change in input.as_chunks::<CHANGE_SIZE>().0 {
            self.corrupt(change);
        }
        let (heaps, blocks) = self.inspect(inspector);
        assert!(blocks.iter().all(|block| block.start < block.end));
        for heap in heaps {
            assert_eq!(heap.ranges, ranges::merged(heap.ranges.clone()));
            if let Some(usage) = heap.usage {
                let resident = ranges::total(&ranges::intersection(&self.resident, &heap.ranges));
                assert_eq!(usage.in_use_resident + usage.free_resident + usage.unread, resident);
            }
            for block in blocks.iter().take(2) {
                inspector.block_state(&self.memory, block.start, 1);
            }
        }
    }

    fn corrupt(&mut self, change: &[u8; CHANGE_SIZE]) {
        let [low, high, kind, value @ ..] = *change;
        let value = u64::from_le_bytes(value);
        let pick = |number: u64| self.written[(number % self.written.len() as u64) as usize];
        let address = pick(u16::from_le_bytes([low, high]).into());
        let old = self.memory.u64_at(address).unwrap_or(0);
        let new = match kind % 6 {
            0 => value,
            1 => old ^ 1 << (value % 64),
            2 => pick(value),
            3 => self.memory.u64_at(pick(value)).unwrap_or(0),
            4 => u64::MAX << (value % 64),
            _ => u64::MAX >> (value % 64),
        };
        self.memory.write(address, &new.to_ne_bytes());
    }
}

/// Calls `fuzz` with the same short inputs each time.
#[cfg(test)]
pub(crate) fn with_seeded_inputs(cases: u32, fuzz: fn(&[u8])) {
    use proptest::prelude::*;
    use proptest::test_runner::{RngSeed, TestRunner};

    let config = ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
    let inputs = prop::collection::vec(any::<u8>(), CHANGE_SIZE..5 * CHANGE_SIZE);
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        fuzz(&input);
        Ok(())
    });
    assert_eq!(outcome, Ok(()));
}
