//! Lists the blocks that the program holds.
//!
//! A chunk in a cache looks used, and a thread's cache is itself a chunk that may lie anywhere. So every arena is walked
//! first, then the caches are read, and only then are the blocks reported.

use memsampler_facts::AddrRange;

use super::arena::Arena;
use super::backoff::Backoff;
use super::chunk::{ALIGNMENT, HEADER};
use super::chunk_sink::ChunkSink;
use super::fastbins::{Failure, Fastbins};
use super::segments::ArenaExtent;
use super::{mapped, thread_cache, walk};
use crate::heaps::inspector::BlockListing;
use crate::heaps::memory::Memory;
use crate::heaps::ranges;

const TRIES_FOR_FASTBINS: usize = 4;
/// A block also has the first word of the next chunk's header.
pub(super) const BORROWED: u64 = 8;

pub(super) struct Lister<'reading> {
    memory: &'reading Memory<'reading>,
    backoff: &'reading Backoff<'reading>,
    arenas: Vec<(Arena, ArenaExtent, UsedChunks)>,
}

impl<'reading> Lister<'reading> {
    pub(super) fn new(memory: &'reading Memory<'reading>, backoff: &'reading Backoff<'reading>) -> Self {
        Self { memory, backoff, arenas: Vec::new() }
    }

    pub(super) fn add_arena(&mut self, arena: Arena, extent: ArenaExtent) {
        let mut used = UsedChunks::default();
        walk::walk(self.memory, self.backoff, arena, &extent, &mut used);
        if !extent.is_consistent {
            used.unread.extend_from_slice(&extent.owned);
        }
        // Blocks that were cut from the top during the walk are missing.
        let top = arena.snapshot(self.memory).map(|state| state.top());
        match top.filter(|top| extent.top.contains(top)) {
            Some(top) => used.unread.push(extent.top.start..top),
            None => used.unread.push(extent.top.clone()),
        }
        self.arenas.push((arena, extent, used));
    }

    /// The address space of the arenas.
    pub(super) fn address_space(&self) -> Vec<AddrRange> {
        ranges::merged(self.arenas.iter().flat_map(|(_, extent, _)| extent.owned.iter().cloned()).collect())
    }

    pub(super) fn finish(self, mapped: &mapped::Blocks, visit: &mut dyn FnMut(AddrRange) -> bool) -> BlockListing {
        let (cached, knows_caches) = self.cached_chunks();
        let mut unread: Vec<_> = self.arenas.iter().flat_map(|(_, _, used)| used.unread.iter().cloned()).collect();
        let mut wants_more = true;
        if mapped.certain {
            wants_more = mapped.ranges.iter().zip(&mapped.pointers).all(|(range, &pointer)| visit(pointer..range.end));
        } else {
            unread.extend_from_slice(&mapped.ranges);
        }
        for (_, _, used) in &self.arenas {
            let mut ahead = cached.as_slice();
            wants_more = wants_more
                && used.chunks().all(|chunk| {
                    if ahead.first().is_some_and(|&next| next < chunk.start) {
                        ahead = &ahead[ahead.partition_point(|&next| next < chunk.start)..];
                    }
                    ahead.first() == Some(&chunk.start) || visit(chunk.start + HEADER..chunk.end + BORROWED)
                });
        }
        BlockListing { knows_caches, unread: ranges::merged(unread), metadata: Vec::new() }
    }

    /// The sorted chunks that look used but are the allocator's, and whether that is all of them.
    fn cached_chunks(&self) -> (Vec<u64>, bool) {
        let mut cached = FreeChunks::default();
        let mut is_complete = true;
        for (arena, extent, used) in &self.arenas {
            is_complete &= self.add_fastbins(*arena, extent, &mut cached);
            is_complete &= thread_cache::find(self.memory, &used.cache_sized, &mut cached.0);
        }
        cached.0.sort_unstable();
        (cached.0, is_complete && !self.memory.is_exhausted())
    }

    fn add_fastbins(&self, arena: Arena, extent: &ArenaExtent, cached: &mut FreeChunks) -> bool {
        let known = cached.0.len();
        for _ in 0..TRIES_FOR_FASTBINS {
            match Fastbins::new(self.memory, extent).count(arena, cached) {
                Ok(()) => return true,
                Err(Failure::TooCostly) => return false,
                Err(Failure::Torn) => cached.0.truncate(known),
            }
            self.backoff.pause();
        }
        false
    }
}

#[derive(Default)]
struct FreeChunks(Vec<u64>);

impl ChunkSink for FreeChunks {
    fn add_free(&mut self, chunk: AddrRange) {
        self.0.push(chunk.start);
    }

    fn add_unread(&mut self, _: &Memory, _: AddrRange) {}
}

/// An arena's used chunks in order of address, at about two bytes for each.
#[derive(Default)]
struct UsedChunks {
    /// For each chunk, the gap before it and then its size, in units of [`ALIGNMENT`], as LEB128.
    encoded: Vec<u8>,
    /// Where the last chunk ends.
    end: u64,
    /// Those that have the size of a thread's cache.
    cache_sized: Vec<AddrRange>,
    unread: Vec<AddrRange>,
}

impl UsedChunks {
    fn push_length(&mut self, bytes: u64) {
        let mut units = bytes / ALIGNMENT;
        while units >= 0x80 {
            self.encoded.push(units as u8 | 0x80);
            units >>= 7;
        }
        self.encoded.push(units as u8);
    }

    fn chunks(&self) -> impl Iterator<Item = AddrRange> {
        let mut bytes = self.encoded.iter();
        let mut next_length = move || {
            let mut units = 0;
            let mut shift = 0;
            loop {
                let byte = bytes.next()?;
                units |= u64::from(byte & 0x7f) << shift;
                shift += 7;
                if byte & 0x80 == 0 {
                    return Some(units * ALIGNMENT);
                }
            }
        };
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = end + next_length()?;
            end = start + next_length()?;
            Some(start..end)
        })
    }
}

impl ChunkSink for UsedChunks {
    fn add_free(&mut self, _: AddrRange) {}

    fn add_unread(&mut self, _: &Memory, range: AddrRange) {
        self.add_foreign(range);
    }

    fn add_used(&mut self, chunk: AddrRange) {
        if chunk.start >= self.end {
            self.push_length(chunk.start - self.end);
            self.push_length(ranges::length(&chunk));
            self.end = chunk.end;
            if thread_cache::CHUNK_SIZES.contains(&ranges::length(&chunk)) {
                self.cache_sized.push(chunk);
            }
        } else if chunk.end > self.end {
            // It has replaced chunks that are already listed.
            self.add_foreign(chunk);
        }
    }

    fn add_foreign(&mut self, range: AddrRange) {
        self.unread.push(range.start.max(self.end + BORROWED)..range.end + BORROWED);
    }
}
