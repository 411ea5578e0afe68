//! Which addresses an arena's chunks fill.

use memsampler_facts::AddrRange;
use memsampler_process::Mapping;

use super::arena::Arena;
use super::chunk::{ALIGNMENT, MAX_SIZE};
use super::params::Params;
use super::scattered;
use crate::heaps::memory::Memory;
use crate::heaps::ranges;

/// This bounds a corrupt list of heaps. At the usual size of a heap it allows 4 TB.
const MAX_HEAPS: usize = 1 << 16;

/// An arena's memory at one moment.
#[derive(Debug, Default)]
pub(super) struct ArenaExtent {
    /// Sorted ranges that are each filled by a row of chunks. This is empty unless `is_consistent`.
    pub(super) segments: Vec<AddrRange>,
    /// Its address space, sorted and in whole pages.
    pub(super) owned: Vec<AddrRange>,
    /// The top chunk.
    pub(super) top: AddrRange,
    /// Whether the top ends at the program break. `malloc_trim` shrinks no other.
    pub(super) top_is_trimmable: bool,
    /// The bytes that the arena has obtained from the kernel.
    pub(super) size: u64,
    /// Whether the segments add up to `size` and hold the top. If not, `owned` is only the part that was found.
    pub(super) is_consistent: bool,
}

impl ArenaExtent {
    fn new(mut segments: Vec<AddrRange>, owned: Vec<AddrRange>, top: u64, size: u64, adds_up: bool) -> Self {
        segments.sort_unstable_by_key(|segment| segment.start);
        let unusable = Self { owned: ranges::merged(owned), size, ..Self::default() };
        match ranges::containing(&segments, top).map(|segment| top..segment.end) {
            Some(top) if adds_up && top.start.is_multiple_of(ALIGNMENT) => {
                Self { segments, top, is_consistent: true, ..unusable }
            }
            _ => unusable,
        }
    }
}

/// A thread's arena is a list of aligned heaps, from the one that holds the top back to the one that holds the arena.
pub(super) fn of_thread(memory: &Memory, arena: Arena, params: &Params) -> Option<ArenaExtent> {
    let state = arena.snapshot(memory).filter(|state| state.system_mem() < MAX_SIZE)?;
    let reservation = params.heap_reservation;
    let first_heap = memory.page_floor(arena.address);
    if !first_heap.is_multiple_of(reservation) {
        return None;
    }
    let header = arena.address - first_heap;
    let mut segments = Vec::new();
    let mut owned = Vec::new();
    let mut size = 0;
    owned.push(first_heap..first_heap + reservation);
    let mut heap = state.top() & !(reservation - 1);
    let mut reached_first = false;
    while !reached_first && segments.len() < MAX_HEAPS && size < state.system_mem() {
        let Some([owner, previous, length]) = memory.words(heap) else { break };
        reached_first = heap == first_heap;
        let chunks = heap + header + if reached_first { arena.layout.size() } else { 0 };
        let is_sane = heap.is_multiple_of(reservation) && (memory.page_size..=reservation).contains(&length);
        if owner != arena.address || !is_sane {
            break;
        }
        segments.push(chunks.next_multiple_of(ALIGNMENT)..heap + length);
        owned.push(heap..heap + reservation);
        size += length;
        heap = previous;
    }
    Some(ArenaExtent::new(
        segments,
        owned,
        state.top(),
        state.system_mem(),
        reached_first && size == state.system_mem(),
    ))
}

/// The main arena is the brk heap, with the program's own `sbrk` calls counted in, until `brk` fails once.
pub(super) fn of_main(
    memory: &Memory,
    arena: Arena,
    params: &Params,
    scattered: &mut scattered::Finder,
) -> Option<ArenaExtent> {
    let state = arena.snapshot(memory).filter(|state| state.system_mem() < MAX_SIZE)?;
    let base = params.sbrk_base;
    let size = state.system_mem();
    if size == 0 {
        return Some(ArenaExtent { is_consistent: true, ..ArenaExtent::default() });
    }
    // Older kernels also give that name to a mapping that begins at the break, and so blocks it.
    let is_brk = |mapping: &&Mapping| mapping.name == "[heap]" && mapping.writable;
    let brk_end = memory.mappings.iter().rev().find(is_brk).map_or(0, |mapping| mapping.end);
    let mut segments = Vec::new();
    if state.is_contiguous() {
        // It may have grown since the mappings were listed, but not into the next one.
        let own_end = brk_end.max(memory.mapping_at(base)?.end);
        let next = memory.mappings.iter().find(|mapping| mapping.start >= own_end);
        segments.extend(next.is_none_or(|next| base + size <= next.start).then_some(base..base + size));
    } else {
        segments.extend(memory.mapping_at(base).filter(is_brk).map(|_| base..brk_end));
        let elsewhere = size.saturating_sub(ranges::total(&segments));
        segments.extend_from_slice(scattered.find(memory, state.top(), elsewhere, base..brk_end));
    }
    let adds_up = ranges::total(&segments) >= size;
    let owned = segments.iter().map(|segment| memory.whole_pages(segment)).collect();
    for segment in &mut segments {
        segment.start = segment.start.next_multiple_of(ALIGNMENT);
    }
    let extent = ArenaExtent::new(segments, owned, state.top(), size, adds_up);
    let top_is_trimmable = extent.top.end == brk_end || (state.is_contiguous() && extent.top.end > brk_end);
    Some(ArenaExtent { top_is_trimmable, ..extent })
}
