//! The arenas of mimalloc 3, and the pages that it maps outside them.
//!
//! An arena starts with its own header and bitmaps. A page's descriptor is at the start of the page or, from 3.3, in a
//! table of the arena. It ends with a `mi_memid_t` that says where the page's memory came from, which identifies it.

use std::ops::RangeInclusive;

use memsampler_facts::AddrRange;

use super::page::{ATTEMPTS, Layout, Page, Parts, SLICE};
use crate::heaps::copy::{halves, sparse_words};
use crate::heaps::memory::Memory;
use crate::heaps::ranges;

/// The words that are read to recognise an arena or a page.
pub(super) const PROBE_WORDS: usize = 24;
pub(super) type Probe = [u64; PROBE_WORDS];

/// A bitmap is made of chunks of this many bits, and an arena has whole chunks of slices.
const CHUNK_BITS: u64 = 512;
pub(super) const MIN_ARENA: u64 = CHUNK_BITS * SLICE;
const MAX_SLICES: u64 = CHUNK_BITS * CHUNK_BITS;
/// The words of a descriptor at which its `mi_memid_t` may start, and the words that this takes.
const MEMID_POSITIONS: RangeInclusive<usize> = 9..=16;
const MEMID_WORDS: usize = 3;
/// The `mi_memkind_t` of memory that was mapped for one purpose.
const FROM_THE_KERNEL: u64 = 4;
/// The words of `mi_subproc_t` that include its array of arenas.
const SUBPROCESS_WORDS: usize = 176;
/// The slices of the largest page that has several blocks.
const MAX_SHARED_PAGE: u64 = 64;

/// The header of an arena.
#[derive(Debug, Clone)]
pub(super) struct Arena {
    pub(super) range: AddrRange,
    /// A variable of the copy of mimalloc that owns it.
    pub(super) subprocess: u64,
    header_slices: u64,
    /// The bits that are set for free slices.
    free_bits: u64,
    table: Option<u64>,
}

impl Arena {
    /// Recognises an arena by its two counts of slices, and by the pointers to the bitmaps that follow its header.
    pub(super) fn recognize(address: u64, words: &Probe) -> Option<Self> {
        // From 3.2 the arena's index, which is small, comes before the counts.
        let counts_at = if words[4] < CHUNK_BITS { 5 } else { 4 };
        let slices = words[counts_at];
        let header_slices = words[counts_at + 1];
        if !slices.is_multiple_of(CHUNK_BITS) || slices > MAX_SLICES || !(1..slices).contains(&header_slices) {
            return None;
        }
        let header = address + 1..address + header_slices * SLICE;
        let is_bitmap = |word: &u64| header.contains(word) && word.is_multiple_of(64);
        let mut rows = words[counts_at + 2..].windows(6);
        let row =
            rows.find(|row| row[..4].iter().all(is_bitmap) && row[..4].is_sorted_by(|left, right| left < right))?;
        // The bitmap of free slices is the first. Its own header varies, but its bits end where the next one begins.
        let free_bits = row[1].checked_sub(slices / 8).filter(|&bits| bits > row[0])?;
        // The table lies after all bitmaps, but its pointer comes before the last of theirs.
        let table = Some(row[4]).filter(|table| header.contains(table) && *table > row[5]);
        Some(Self { range: address..address + slices * SLICE, subprocess: words[3], header_slices, free_bits, table })
    }

    /// The arenas that the `mi_subproc_t` at `subprocess` points to.
    pub(super) fn all_of(memory: &Memory, subprocess: u64) -> Vec<Self> {
        let words = sparse_words(memory, subprocess, SUBPROCESS_WORDS).unwrap_or_default();
        let addresses = words.into_iter().filter(|&word| word != 0 && word % SLICE == 0);
        addresses.filter_map(|address| Self::recognize(address, &memory.words(address)?)).collect()
    }

    fn slice_count(&self) -> u64 {
        ranges::length(&self.range) / SLICE
    }

    fn slices(&self, index: u64, count: u64) -> AddrRange {
        self.range.start + index * SLICE..self.range.start + (index + count) * SLICE
    }

    /// Adds its pages to `parts`.
    pub(super) fn read(&self, memory: &Memory, parts: &mut Parts) {
        parts.ranges.push(self.range.clone());
        parts.metadata.push(self.slices(0, self.header_slices));
        let Some(free) = sparse_words(memory, self.free_bits, self.slice_count() as usize / 64) else {
            return parts.unread.push(self.slices(self.header_slices, self.slice_count() - self.header_slices));
        };
        let mut finder = PageFinder { memory, arena: self, memid_at: None };
        let mut index = self.header_slices;
        while index < self.slice_count() {
            if free[index as usize / 64] >> (index % 64) & 1 == 1 {
                index += 1;
            } else {
                index += finder.read_slice(index, parts);
            }
        }
    }

    fn is_free(&self, memory: &Memory, index: u64) -> bool {
        memory.words(self.free_bits + index / 64 * 8).is_some_and(|[bits]| bits >> (index % 64) & 1 == 1)
    }

    /// Adds to `parts` what is at `address`, which is in the arena, and was once the start of a block.
    pub(super) fn read_around(&self, memory: &Memory, address: u64, parts: &mut Parts) {
        let index = (address - self.range.start) / SLICE;
        if self.is_free(memory, index) {
            return parts.ranges.push(self.slices(index, 1));
        }
        let mut finder = PageFinder { memory, arena: self, memid_at: None };
        let page = (index.saturating_sub(MAX_SHARED_PAGE)..=index).rev().find_map(|first| finder.page_at(first));
        parts.pages.extend(page);
    }

    /// The number of slices, if `memid` is that of memory which starts at the slice `index` of this arena.
    fn slices_of(&self, memid: &[u64], index: u64) -> Option<u64> {
        let (first, count) = halves(memid[1]);
        let is_here = memid[0] == self.range.start && first == index;
        (is_here && count > 0 && index + count <= self.slice_count()).then_some(count)
    }
}

/// Finds the descriptors of one arena's pages.
struct PageFinder<'a> {
    memory: &'a Memory<'a>,
    arena: &'a Arena,
    /// Where the descriptors in the table have their `mi_memid_t`, once one has been found. That gives their size.
    memid_at: Option<usize>,
}

impl PageFinder<'_> {
    /// Adds what starts at a slice that was in use, and returns how many slices that has.
    fn read_slice(&mut self, index: u64, parts: &mut Parts) -> u64 {
        for _ in 0..ATTEMPTS {
            if let Some(page) = self.page_at(index) {
                let count = ranges::length(&page.extent) / SLICE;
                parts.pages.push(page);
                return count;
            }
            if let Some(count) = self.metadata_at(index) {
                parts.metadata.push(self.arena.slices(index, count));
                return count;
            }
            if self.arena.is_free(self.memory, index) {
                return 1;
            }
        }
        parts.unread.push(self.arena.slices(index, 1));
        1
    }

    /// The allocator keeps its records of threads in slices that start with a link and a `mi_memid_t`.
    fn metadata_at(&self, index: u64) -> Option<u64> {
        let [_next, memid @ ..] = self.memory.words::<3>(self.arena.slices(index, 1).start)?;
        self.arena.slices_of(&memid, index)
    }

    fn page_at(&mut self, index: u64) -> Option<Page> {
        self.page_in_table(index).or_else(|| {
            let descriptor = self.arena.slices(index, 1).start;
            let words: Probe = self.memory.words(descriptor)?;
            MEMID_POSITIONS.into_iter().find_map(|memid_at| self.parse(descriptor, &words, memid_at, index))
        })
    }

    fn page_in_table(&mut self, index: u64) -> Option<Page> {
        let table = self.arena.table?;
        let mut positions = self.memid_at.map_or(MEMID_POSITIONS, |known| known..=known);
        let (memid_at, page) = positions.find_map(|memid_at| {
            let count = memid_at + MEMID_WORDS;
            let descriptor = table + index * 8 * count as u64;
            let words = sparse_words(self.memory, descriptor, count)?;
            Some((memid_at, self.parse(descriptor, &words, memid_at, index)?))
        })?;
        self.memid_at = Some(memid_at);
        Some(page)
    }

    fn parse(&self, descriptor: u64, words: &[u64], memid_at: usize, index: u64) -> Option<Page> {
        let count = self.arena.slices_of(&words[memid_at..], index)?;
        Page::parse(Layout::Third, descriptor, words, self.arena.slices(index, count))
            .filter(Page::lists_start_at_blocks)
    }
}

/// Recognises a page that has a mapping of its own, as a very large block does.
pub(super) fn lone_page(address: u64, words: &Probe) -> Option<Page> {
    MEMID_POSITIONS.into_iter().find_map(|memid_at| {
        let &[base, size, kind] = words[memid_at..].first_chunk()?;
        if halves(kind).0 != FROM_THE_KERNEL || base == 0 || base > address || base % 4096 != 0 {
            return None;
        }
        let end = base.checked_add(size).filter(|&end| end > address && size < 1 << 46)?;
        Page::parse(Layout::Third, address, words, address..end).filter(Page::lists_start_at_blocks)
    })
}
