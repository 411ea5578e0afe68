//! The blocks in which jemalloc keeps its own structures (`base_block_t`). Each arena has a list of them.

use std::collections::{BTreeMap, BTreeSet};

use memsampler_facts::AddrRange;

use crate::heaps::memory::Memory;
use crate::heaps::ranges;

/// Blocks start at, and are sized in, multiples of a huge page, which is at least this.
const ALIGNMENT: u64 = 2 << 20;

#[derive(Debug, Default)]
pub(super) struct BaseBlocks {
    /// Sorted and disjoint.
    pub(super) ranges: Vec<AddrRange>,
    /// For the start of each block, that of the oldest block of its list, which stands for its arena.
    oldest: BTreeMap<u64, u64>,
}

impl BaseBlocks {
    /// Finds the blocks of every copy of jemalloc, at the cost of one read for each resident 2 MiB.
    pub(super) fn find(memory: &Memory, anonymous: &[AddrRange]) -> Self {
        let mut blocks: Vec<AddrRange> = Vec::new();
        let mut older = BTreeMap::new();
        for area in anonymous {
            for run in ranges::within(memory.resident, area.clone()) {
                for start in (run.start.next_multiple_of(ALIGNMENT)..run.end).step_by(ALIGNMENT as usize) {
                    if blocks.last().is_none_or(|last| last.end <= start)
                        && let Some((end, next)) = read_header(memory, start).filter(|&(end, _)| end <= area.end)
                    {
                        blocks.push(start..end);
                        older.insert(start, next);
                    }
                }
            }
        }
        let oldest = older.keys().map(|&start| (start, end_of_list(&older, start))).collect();
        Self { ranges: blocks, oldest }
    }

    /// Whether all of the `size` bytes at `address` lie in one block.
    pub(super) fn holds(&self, address: u64, size: u64) -> bool {
        ranges::containing(&self.ranges, address).is_some_and(|block| size <= block.end - address)
    }

    /// The oldest block of the arena that has `address` in one of its blocks.
    pub(super) fn arena_of(&self, address: u64) -> Option<u64> {
        self.oldest.get(&ranges::containing(&self.ranges, address)?.start).copied()
    }

    pub(super) fn arenas(&self) -> BTreeSet<u64> {
        self.oldest.values().copied().collect()
    }

    pub(super) fn of_arenas(&self, arenas: &BTreeSet<u64>) -> Vec<AddrRange> {
        let is_wanted = |block: &&AddrRange| self.arena_of(block.start).is_some_and(|arena| arenas.contains(&arena));
        self.ranges.iter().filter(is_wanted).cloned().collect()
    }
}

/// The end of the block at `start`, and its link. Its header also describes its unused rest, which must end with it.
fn read_header(memory: &Memory, start: u64) -> Option<(u64, u64)> {
    let [size, next, _bits, rest, rest_size] = memory.words(start)?;
    let end = start.checked_add(size)?;
    let is_aligned = size.is_multiple_of(ALIGNMENT) && next.is_multiple_of(ALIGNMENT);
    (is_aligned && rest > start && rest.checked_add(rest_size) == Some(end)).then_some((end, next))
}

fn end_of_list(older: &BTreeMap<u64, u64>, start: u64) -> u64 {
    /// Each block is larger than the one before, so no real list is this long.
    const MAX_LENGTH: usize = 128;
    let next = |block: &u64| older.get(block).copied().filter(|next| older.contains_key(next));
    std::iter::successors(Some(start), next).take(MAX_LENGTH).last().unwrap_or(start)
}
