//! Adds up an arena's free chunks by page, in two bytes for each resident page however many chunks there are.

use memsampler_facts::AddrRange;

use super::chunk::ALIGNMENT;
use super::chunk_sink::ChunkSink;
use super::segments::ArenaExtent;
use crate::heaps::inspector::Usage;
use crate::heaps::memory::Memory;
use crate::heaps::ranges;

/// A trim spares this much at the start of a free chunk: its header and four links.
const SPARED: u64 = 48;
/// One bit of a page's entry for each unit of [`ALIGNMENT`] in the [`SPARED`] bytes before it, set if that is free.
/// The other bits count the page's own free units.
const FOLLOWS_FREE: u16 = 0b111 << 13;

struct Run {
    addresses: AddrRange,
    first_page: usize,
}

pub(super) struct FreeSpace {
    runs: Vec<Run>,
    /// Chunks mostly come in order, so the run that served the last one is tried first.
    recent_run: usize,
    pages: Vec<u16>,
    page_shift: u32,
    free: u64,
    unread: u64,
    unread_size: u64,
}

impl FreeSpace {
    pub(super) fn new(memory: &Memory, owned: &[AddrRange]) -> Self {
        let page_shift = memory.page_size.trailing_zeros();
        let mut runs = Vec::new();
        let mut pages = 0;
        for addresses in ranges::intersection(memory.resident, owned) {
            let first_page = pages;
            pages += (ranges::length(&addresses) >> page_shift) as usize;
            runs.push(Run { addresses, first_page });
        }
        Self { runs, recent_run: 0, pages: vec![0; pages], page_shift, free: 0, unread: 0, unread_size: 0 }
    }

    fn page_units(&self) -> u16 {
        ((1 << self.page_shift) / ALIGNMENT) as u16
    }

    fn mark(&mut self, free: AddrRange) {
        if free.is_empty() {
            return;
        }
        if !self.runs.get(self.recent_run).is_some_and(|run| run.addresses.contains(&free.start)) {
            self.recent_run = self.runs.partition_point(|run| run.addresses.end <= free.start);
        }
        let page_size = 1 << self.page_shift;
        let page_units = self.page_units();
        let reach = free.end + SPARED;
        for run in self.runs[self.recent_run..].iter().take_while(|run| run.addresses.start < reach) {
            let mut start = run.addresses.start.max(free.start & !(page_size - 1));
            while start < run.addresses.end.min(reach) {
                let page =
                    &mut self.pages[run.first_page + ((start - run.addresses.start) >> self.page_shift) as usize];
                let units = ranges::length(&(free.start.max(start)..free.end.min(start + page_size))) / ALIGNMENT;
                let bit = |unit: u64| u16::from(free.contains(&start.wrapping_sub(unit * ALIGNMENT))) << (12 + unit);
                let follows_free = *page & FOLLOWS_FREE | bit(1) | bit(2) | bit(3);
                // A chunk that moved between lists during the read may be added twice.
                *page = ((*page & !FOLLOWS_FREE) + units as u16).min(page_units) | follows_free;
                start += page_size;
            }
        }
    }

    /// Sums the arena's usage. `in_use_resident` stays 0, since the caller derives it for the whole heap.
    pub(super) fn finish(mut self, memory: &Memory, extent: &ArenaExtent) -> Usage {
        // Huge pages can keep a heap's unused tail resident.
        let tails = ranges::without(&extent.owned, &ranges::merged(pages_of(memory, &extent.segments)));
        for tail in &tails {
            self.mark(tail.clone());
        }
        let free_resident = self.pages.iter().map(|page| u64::from(page & !FOLLOWS_FREE) * ALIGNMENT).sum();

        let whole = FOLLOWS_FREE | self.page_units();
        let mut trimmable = 0;
        let mut joins_top = !extent.top_is_trimmable;
        for run in self.runs.iter().rev() {
            for index in (0..ranges::length(&run.addresses) >> self.page_shift).rev() {
                let start = run.addresses.start + (index << self.page_shift);
                let is_whole = self.pages[run.first_page + index as usize] == whole;
                // A trim first merges fastbin chunks, and those next to a top that it cannot shrink vanish into it.
                if start < extent.top.end {
                    joins_top &= is_whole;
                }
                let is_kept = (joins_top && start < extent.top.end) || ranges::containing(&tails, start).is_some();
                trimmable += u64::from(is_whole && !is_kept) << self.page_shift;
            }
        }

        let unread_size = self.unread_size.min(extent.size);
        let free = self.free.min(extent.size - unread_size);
        let in_use = extent.size - unread_size - free;
        let top_pages = (extent.top.start + SPARED).next_multiple_of(memory.page_size)..extent.top.end;
        let at_top = memory.resident_bytes(&[top_pages]);
        Usage {
            in_use,
            free,
            free_resident,
            trimmable,
            trimmable_at_top: Some(at_top),
            kept_at_top: if extent.top_is_trimmable { 0 } else { at_top },
            unread: self.unread,
            unread_size,
            ..Usage::default()
        }
    }
}

impl ChunkSink for FreeSpace {
    fn add_free(&mut self, chunk: AddrRange) {
        self.free += ranges::length(&chunk);
        self.mark(chunk);
    }

    fn add_unread(&mut self, memory: &Memory, range: AddrRange) {
        self.unread_size += ranges::length(&range);
        self.unread += memory.resident_bytes(&[range]);
    }
}

fn pages_of(memory: &Memory, segments: &[AddrRange]) -> Vec<AddrRange> {
    segments.iter().map(|segment| memory.whole_pages(segment)).collect()
}
