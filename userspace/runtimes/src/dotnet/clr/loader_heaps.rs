//! The loader heaps, in which the runtime keeps its descriptions of types and methods.

use memsampler_facts::AddrRange;
use memsampler_process::{TargetMemory, TargetView};

use crate::api::resident_memory::bytes_within;
use crate::api::words::{is_address, sparse_words, words_at};

/// The heaps lie within this many words from the start of their `LoaderAllocator`.
const ALLOCATOR_WORDS: u64 = 256;
const MAX_BLOCKS: usize = 1 << 18;
const LARGEST_BLOCK: u64 = 1 << 30;
const PAGE: u64 = 4096;

/// The reservations of all heaps of a `LoaderAllocator`.
pub(crate) fn reservations(target: &TargetView<'_>, allocator: u64) -> Vec<AddrRange> {
    let memory = target.memory;
    let mut ranges = Vec::new();
    // Many of the words point to memory that has never been touched, and trying to read that is slow.
    let is_resident = |&word: &u64| is_address(word) && bytes_within(target.resident, &(word..word + 1)) > 0;
    for first in sparse_words(memory, allocator, ALLOCATOR_WORDS).into_iter().filter(is_resident) {
        let blocks = std::iter::successors(read_block(memory, first), |(_, next)| read_block(memory, *next));
        ranges.extend(blocks.map(|(range, _)| range).take(MAX_BLOCKS - ranges.len()));
    }
    ranges
}

/// Reads a `LoaderHeapBlock`, and gives its range and the next block.
fn read_block(memory: &dyn TargetMemory, address: u64) -> Option<(AddrRange, u64)> {
    let [next, start, size, must_release] = words_at(memory, address)?;
    let is_block = (next == 0 || is_address(next))
        && is_address(start)
        && start.is_multiple_of(PAGE)
        && (PAGE..=LARGEST_BLOCK).contains(&size)
        && size.is_multiple_of(PAGE)
        && must_release as u32 <= 1;
    is_block.then(|| (start..start + size, next))
}
