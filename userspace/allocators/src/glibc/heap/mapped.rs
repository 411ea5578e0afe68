//! Large blocks with a mapping of their own.
//!
//! glibc keeps only their number and total size, and the kernel merges their mappings with any neighbour. So they are
//! found by their headers, in the likely places first, until they add up to glibc's totals.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use memsampler_facts::AddrRange;

use super::chunk::{HEADER, Header, MIN_SIZE};
use super::params::{Location, Totals};
use crate::heaps::memory::Memory;
use crate::heaps::ranges;

/// This bounds the search, at sixteen times glibc's default limit.
const MAX_BLOCKS: usize = 1 << 20;
const MAX_RECOUNTS: usize = 4;
/// These bound the search for the blocks that are false.
const MAX_FALSE_MATCHES: usize = 16;
const MAX_CHOICES: usize = 1 << 16;
/// Memory that was searched in vain is left alone for this many readings.
const SEARCH_LIFETIME: u32 = 30;
/// From 2.43, the lowest bit of a block's offset marks huge pages.
const HUGE_PAGE_FLAG: u64 = 1;

#[derive(Debug, Default)]
pub(super) struct Blocks {
    pub(super) ranges: Vec<AddrRange>,
    /// For each of `ranges`, the address that malloc returned.
    pub(super) pointers: Vec<u64>,
    pub(super) totals: Totals,
    /// False if some of `ranges` only look like blocks, and there is no telling which.
    pub(super) certain: bool,
}

#[derive(Debug, Default)]
pub(super) struct Finder {
    known: Vec<u64>,
    /// The memory that has been searched in vain. A block that is younger than the list of mappings can never be found,
    /// so a process that keeps making such blocks would otherwise have all its memory searched at every reading.
    searched: Vec<AddrRange>,
    searched_age: u32,
}

impl Finder {
    pub(super) fn find(&mut self, memory: &Memory, params: Location, arenas: &[AddrRange]) -> Blocks {
        let totals = || params.read(memory).map(|params| params.mapped);
        let wanted = totals().unwrap_or_default();
        if wanted.count == 0 {
            return Blocks { certain: true, ..Blocks::default() };
        }
        let areas = ranges::without(&memory.anonymous(), arenas);
        let mut search = Search::new(memory, &areas, wanted.bytes + memory.page_size);
        let mapping_starts = memory.mappings.iter().filter(|mapping| mapping.writable).map(|mapping| mapping.start);
        let area_starts = areas.iter().map(|area| area.start);
        for start in self.known.iter().copied().chain(mapping_starts).chain(area_starts) {
            search.follow(start);
        }
        self.search_every_page(&mut search, wanted);

        let (totals, certain) = search.reconcile(wanted, totals);
        self.known = search.blocks.keys().copied().collect();
        Blocks { ranges: search.ranges(), pointers: search.pointers(), totals, certain }
    }

    fn search_every_page(&mut self, search: &mut Search, wanted: Totals) {
        let memory = search.memory;
        self.searched_age = (self.searched_age + 1) % SEARCH_LIFETIME;
        let mut searched = if self.searched_age == 0 { Vec::new() } else { std::mem::take(&mut self.searched) };
        // malloc never asks for `MAP_NORESERVE` here.
        let candidates = memory.mappings.iter().filter(|mapping| mapping.writable && !mapping.usage.no_reserve);
        let candidates: Vec<AddrRange> = candidates.map(|mapping| mapping.start..mapping.end).collect();
        let unclaimed = ranges::without(&ranges::intersection(&candidates, search.areas), &search.ranges());
        searched = ranges::intersection(&searched, &unclaimed);

        let mut fresh = ranges::without(&unclaimed, &searched);
        // The largest are likely to be a garbage collector's, and with luck the search ends before them.
        fresh.sort_by_key(ranges::length);
        for area in fresh {
            let mut pages = memory.resident_pages(area.clone());
            while !search.matches(wanted) && !memory.is_exhausted() {
                let Some(page) = pages.next() else {
                    searched.push(area);
                    break;
                };
                search.follow(page);
            }
        }
        self.searched = ranges::without(&ranges::merged(searched), &search.ranges());
    }
}

/// Finds the blocks by their headers alone, where glibc's totals are not known.
pub(super) fn find_uncounted(memory: &Memory, arenas: &[AddrRange]) -> Blocks {
    let areas = ranges::without(&memory.anonymous(), arenas);
    let mut search = Search::new(memory, &areas, u64::MAX);
    for page in areas.iter().flat_map(|area| memory.resident_pages(area.clone())) {
        search.follow(page);
    }
    Blocks { ranges: search.ranges(), pointers: search.pointers(), ..Blocks::default() }
}

struct Search<'memory> {
    memory: &'memory Memory<'memory>,
    /// Anonymous memory outside the arenas.
    areas: &'memory [AddrRange],
    /// No block is larger than this. Without the bound, two small numbers at the start of a page could pass for a block
    /// of gigabytes inside a garbage collector's reservation.
    largest: u64,
    /// The end of each block, by its start.
    blocks: BTreeMap<u64, u64>,
    /// The real header of each block from `memalign`, by its start.
    aligned_headers: BTreeMap<u64, u64>,
    bytes: u64,
}

impl<'memory> Search<'memory> {
    fn new(memory: &'memory Memory<'memory>, areas: &'memory [AddrRange], largest: u64) -> Self {
        Self { memory, areas, largest, blocks: BTreeMap::new(), aligned_headers: BTreeMap::new(), bytes: 0 }
    }

    fn pointers(&self) -> Vec<u64> {
        self.blocks.keys().map(|start| self.aligned_headers.get(start).unwrap_or(start) + HEADER).collect()
    }

    fn ranges(&self) -> Vec<AddrRange> {
        self.blocks.iter().map(|(&start, &end)| start..end).collect()
    }

    /// Whole pages are compared, since glibc 2.43's own total can be off by a header for each `mremap`.
    fn pages(&self, totals: Totals) -> u64 {
        self.memory.page_floor(totals.bytes)
    }

    fn matches(&self, totals: Totals) -> bool {
        self.blocks.len() as u64 == totals.count && self.bytes == self.pages(totals)
    }

    /// Adds the block at `start`, if there is one, and those that follow it without a gap.
    fn follow(&mut self, mut start: u64) {
        while self.blocks.len() < MAX_BLOCKS
            && self.blocks.range(..=start).next_back().is_none_or(|(_, &end)| end <= start)
            && let Some((header, end)) = self.header_and_end(start)
        {
            // What looked like a block inside this one is its data.
            while let Some((&inner, _)) = self.blocks.range(start..end).next() {
                self.remove(inner);
            }
            self.blocks.insert(start, end);
            self.aligned_headers.extend((header != start).then_some((start, header)));
            self.bytes += end - start;
            start = end;
        }
    }

    fn remove(&mut self, start: u64) {
        self.bytes -= self.blocks.remove(&start).map_or(0, |end| end - start);
    }

    fn header_and_end(&self, start: u64) -> Option<(u64, u64)> {
        let area = ranges::containing(self.areas, start).filter(|_| self.memory.was_resident(start))?;
        let [offset, size, data @ ..] = self.memory.words::<6>(start)?;
        let end = self.end_by(start, start, Header::new([offset, size]))?;
        // `memalign` leaves this header behind, unused bytes after it and the real one further in. Only the real one
        // follows an `mremap`.
        let may_be_aligned = data == [0; 4] || data[0] & !HUGE_PAGE_FLAG == HEADER;
        let real = if may_be_aligned { self.aligned_header_and_end(start, end.min(area.end)) } else { None };
        Some(real.unwrap_or((start, end))).filter(|&(_, end)| end <= area.end && end - start <= self.largest)
    }

    fn aligned_header_and_end(&self, start: u64, limit: u64) -> Option<(u64, u64)> {
        let pointers = (5..u64::BITS - 8).map(|shift| (start + MIN_SIZE).next_multiple_of(1 << shift));
        let mut headers: Vec<u64> = pointers.take_while(|&at| at < limit).map(|pointer| pointer - HEADER).collect();
        // Moving a block keeps its offset but not its alignment. Its header is then on the first page that was touched.
        let touched = self.memory.resident_pages(start..limit).take(2);
        headers.extend(touched.map(|page| page + self.memory.page_size - HEADER));
        headers.sort_unstable();
        headers.dedup();
        // One read serves every alignment up to the smallest page.
        let mut front = [[0; 8]; 512];
        self.memory.read(start, front.as_flattened_mut())?;
        headers.into_iter().filter(|&at| self.memory.was_resident(at)).find_map(|at| {
            let near = front.get((at - start) as usize / 8..).and_then(<[_]>::first_chunk);
            let words = near.map(|words| words.map(u64::from_ne_bytes)).or_else(|| self.memory.words(at))?;
            Some((at, self.end_by(start, at, Header::new(words))?))
        })
    }

    /// Where the mapping at `start` ends, if `header`, which is at `at`, describes it.
    fn end_by(&self, start: u64, at: u64, header: Header) -> Option<u64> {
        if !header.is_mapped() || header.previous_size & !HUGE_PAGE_FLAG != at - start {
            return None;
        }
        // From 2.43, the size leaves out the last 16 bytes.
        [at + header.size(), at + header.size() + HEADER]
            .into_iter()
            .find(|end| end.is_multiple_of(self.memory.page_size))
    }

    /// Deals with having found more than glibc counts. Returns its totals, and whether all blocks found are real.
    fn reconcile(&mut self, mut latest: Totals, totals: impl Fn() -> Option<Totals>) -> (Totals, bool) {
        for _ in 0..MAX_RECOUNTS {
            if self.blocks.len() as u64 <= latest.count && self.bytes <= self.pages(latest) {
                return (latest, true);
            }
            // Some may have been freed during the search.
            latest = totals().unwrap_or(latest);
            for block in self.ranges() {
                if self.header_and_end(block.start).is_none_or(|(_, end)| end != block.end) {
                    self.remove(block.start);
                }
            }
        }
        let blocks = self.ranges();
        let count = blocks.len().saturating_sub(latest.count as usize);
        for start in false_matches(&blocks, count, self.bytes.saturating_sub(self.pages(latest))) {
            self.remove(start);
        }
        let most = self.pages(latest) + latest.bytes / 100;
        if self.bytes > most {
            let memory = self.memory;
            for start in strays(&self.ranges(), |at| memory.mapping_at(at).map(|one| one.start..one.end)) {
                self.remove(start);
            }
        }
        (latest, self.bytes <= most)
    }
}

/// The starts of the `count` blocks that add up to `excess`, or none unless exactly one choice does. A garbage
/// collector's bitmaps have a few pages that begin like a header.
fn false_matches(blocks: &[AddrRange], count: usize, excess: u64) -> Vec<u64> {
    if count > MAX_FALSE_MATCHES {
        return Vec::new();
    }
    let suspects = blocks.iter().filter(|block| ranges::length(block) <= excess);
    let mut choices = suspects.combinations(count);
    let adds_up = |choice: &Vec<&AddrRange>| choice.iter().copied().map(ranges::length).sum::<u64>() == excess;
    let only_choice = choices.by_ref().take(MAX_CHOICES).filter(adds_up).exactly_one().ok();
    let only_choice = only_choice.filter(|_| choices.next().is_none());
    only_choice.into_iter().flatten().map(|block| block.start).collect()
}

/// The starts of the blocks that border neither on another nor on an end of their mapping, as few real ones do.
fn strays(blocks: &[AddrRange], mapping_at: impl Fn(u64) -> Option<AddrRange>) -> Vec<u64> {
    let borders = blocks.iter().flat_map(|block| [block.start, block.end]);
    let shared: BTreeSet<u64> = borders.duplicates().collect();
    let is_attached = |block: &AddrRange| {
        let is_at_an_end = mapping_at(block.start).is_some_and(|one| one.start == block.start || one.end == block.end);
        is_at_an_end || shared.contains(&block.start) || shared.contains(&block.end)
    };
    blocks.iter().filter(|block| !is_attached(block)).map(|block| block.start).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn false_matches_are_removed_only_where_the_totals_leave_no_doubt() {
        let blocks = [0..50, 100..148, 200..840, 1000..1257, 2000..2257];
        assert_eq!(false_matches(&blocks, 1, 48), [100]);
        assert_eq!(false_matches(&blocks, 2, 48 + 640), [100, 200]);
        assert!(false_matches(&blocks, 1, 257).is_empty());
        assert!(false_matches(&blocks, 2, 49).is_empty());
    }

    #[test]
    fn a_stray_touches_neither_a_block_nor_an_end_of_its_mapping() {
        assert_eq!(strays(&[0..10, 20..30, 30..40, 50..60, 90..100], |_| Some(0..100)), [50]);
    }
}
