//! Finds each thread's cache (`tcache_perthread_struct`) among the used chunks, by its shape.
//!
//! A cache is an array of counts and an array of lists, one of each for every size. An empty one looks like any block of
//! zeros, and is left as a block.

use std::ops::Range;

use memsampler_facts::AddrRange;

use super::chunk::{ALIGNMENT, HEADER, Header, MIN_SIZE};
use crate::heaps::memory::{ADDRESS_LIMIT, Memory};
use crate::heaps::ranges;
use crate::heaps::window::Window;

/// The chunk of a cache of any layout has one of these sizes.
pub(super) const CHUNK_SIZES: Range<u64> = 0x250..0x320;
/// Each of the first this many bins holds chunks of one size.
const SMALL_BINS: usize = 64;
const TRIES_PER_BIN: usize = 8;
/// A busy thread changes a few bins while its cache is copied.
const MAX_TORN_BINS: usize = 4;

#[derive(Clone, Copy)]
struct Layout {
    bins: usize,
    count_bytes: usize,
    /// Whether a bin counts its room, and not its chunks.
    counts_down: bool,
}

/// From 2.26, 2.30 and 2.42.
const LAYOUTS: [Layout; 3] = [
    Layout { bins: SMALL_BINS, count_bytes: 1, counts_down: false },
    Layout { bins: SMALL_BINS, count_bytes: 2, counts_down: false },
    Layout { bins: SMALL_BINS + 12, count_bytes: 2, counts_down: true },
];

#[derive(Clone, Copy)]
struct Bin {
    count: usize,
    head: u64,
}

impl Layout {
    fn size(self) -> usize {
        self.bins * (self.count_bytes + 8)
    }

    /// malloc leaves a remainder in the chunk if that is too small to be a chunk itself.
    fn fits(self, chunk: &AddrRange) -> bool {
        let least = (self.size() as u64 + 8).next_multiple_of(ALIGNMENT);
        (least..least + MIN_SIZE).contains(&ranges::length(chunk))
    }

    fn decode(self, bytes: &[u8]) -> Vec<Bin> {
        let (counts, heads) = bytes.split_at(self.bins * self.count_bytes);
        let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte));
        let counts = counts.chunks_exact(self.count_bytes).map(number);
        let capacity = counts.clone().max().unwrap_or_default();
        let counts = counts.map(|count| if self.counts_down { capacity - count } else { count });
        counts.zip(heads.as_chunks().0).map(|(count, head)| Bin { count, head: u64::from_ne_bytes(*head) }).collect()
    }

    fn read(self, memory: &Memory, chunk: u64) -> Option<Vec<Bin>> {
        let mut bytes = vec![0; self.size()];
        memory.read(chunk + HEADER, &mut bytes)?;
        Some(self.decode(&bytes))
    }

    /// Reads through `window`, since a program may have millions of blocks of this size.
    fn read_nearby(self, window: &mut Window, chunk: u64) -> Option<Vec<Bin>> {
        let mut bytes = Vec::with_capacity(self.size() + ALIGNMENT as usize);
        while bytes.len() < self.size() {
            let pair = window.pair(chunk + HEADER + bytes.len() as u64)?;
            bytes.extend_from_slice(pair.map(u64::to_ne_bytes).as_flattened());
        }
        Some(self.decode(&bytes[..self.size()]))
    }
}

/// Adds each cache among `used`, and each chunk in it, to `cached`. Returns whether all their lists could be followed.
pub(super) fn find(memory: &Memory, used: &[AddrRange], cached: &mut Vec<u64>) -> bool {
    let mut window = Window::new(memory);
    let mut is_complete = true;
    for chunk in used {
        let Some(&layout) = LAYOUTS.iter().find(|layout| layout.fits(chunk)) else { continue };
        if layout.read_nearby(&mut window, chunk.start).is_some_and(|bins| is_plausible(&bins)) {
            is_complete &= add_cache(memory, layout, chunk.start, cached);
        }
    }
    is_complete
}

fn is_plausible(bins: &[Bin]) -> bool {
    let torn = bins.iter().filter(|bin| (bin.count == 0) != (bin.head == 0)).count();
    torn <= MAX_TORN_BINS
        && bins.iter().all(|bin| bin.head.is_multiple_of(ALIGNMENT))
        && bins.iter().any(|bin| bin.count > 0 && bin.head != 0)
}

/// Returns false if `chunk` is a cache of which a list could not be followed.
fn add_cache(memory: &Memory, layout: Layout, chunk: u64, cached: &mut Vec<u64>) -> bool {
    let known = cached.len();
    let mut pending: Vec<usize> = (0..layout.bins).collect();
    for _ in 0..TRIES_PER_BIN {
        let Some(bins) = layout.read(memory, chunk) else { break };
        pending.retain(|&index| {
            // From 2.32, a link is XORed with its own address shifted by 12 bits.
            let list = [true, false].into_iter().find_map(|masked| follow(memory, index, bins[index], masked));
            list.map(|list| cached.extend(list)).is_none()
        });
        if pending.is_empty() {
            break;
        }
    }
    // Only a list of the right length, with chunks of the right size, tells a cache from the program's data.
    let is_cache = cached.len() > known;
    cached.extend(is_cache.then_some(chunk));
    !is_cache || pending.is_empty()
}

fn follow(memory: &Memory, index: usize, bin: Bin, masked: bool) -> Option<Vec<u64>> {
    let size = MIN_SIZE + ALIGNMENT * index.min(SMALL_BINS) as u64;
    let mut chunks = Vec::new();
    let mut entry = bin.head;
    while chunks.len() < bin.count {
        let chunk = (entry % ADDRESS_LIMIT).checked_sub(HEADER).filter(|chunk| chunk.is_multiple_of(ALIGNMENT))?;
        let [previous_size, size_and_flags, link] = memory.words(chunk)?;
        let found = Header::new([previous_size, size_and_flags]).size();
        if found != size && (index < SMALL_BINS || found < size) {
            return None;
        }
        chunks.push(chunk);
        entry = if masked { link ^ (entry >> 12) } else { link };
    }
    (entry == 0).then_some(chunks)
}
