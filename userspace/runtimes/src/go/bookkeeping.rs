//! The memory that the runtime maps for its own tables.
//!
//! The kernel merges these mappings with their neighbours, which may be the program's. So each table is found through
//! the runtime's pointer to it, and no mapping is claimed whole.

use memsampler_facts::AddrRange;
use memsampler_process::{TargetMemory, TargetView};

use super::heap::{ARENA_BYTES, BITMAP_POINTERS, PageHeap, SUMMARY_CAPACITIES, arena_bias};
use super::module::{Module, Variables};
use crate::api::words::{is_address, merged, sparse_words};

/// Small tables that are never freed are cut from chunks of this size, each of which starts with a link to the last.
const CHUNK_BYTES: u64 = 256 << 10;
const MAX_CHUNKS: usize = 1 << 16;
const PAGE_BITMAP_BYTES: u64 = 1 << 20;
/// A pointer for each arena that there could be.
const ARENA_INDEX_BYTES: u64 = 32 << 20;
/// The heap profile's hash table.
const PROFILE_TABLE_BYTES: u64 = 179_999 * 8;
const MAX_CANDIDATES: usize = 256;

/// The variables and fields that lead to the tables.
pub(super) struct Bookkeeping {
    /// Those that lead to the oldest chunk. The head of the list is among them.
    chunk_lists: Vec<u64>,
    /// The table of the arenas' records.
    pub arena_index: Option<u64>,
    profile_table: Option<u64>,
    /// The size of the record of one arena.
    arena_record_bytes: u64,
}

impl Bookkeeping {
    pub fn find(target: &TargetView<'_>, module: &Module, heap: &PageHeap, sections: &[Variables], minor: u32) -> Self {
        let memory = target.memory;
        let oldest_record = heap.span_list(memory).and_then(|list| memory.u64_at(list.address)).unwrap_or(0);
        let words = sections.iter().flat_map(|section| section.windows(1));
        let candidates = words.filter(|(_, words)| is_mapped_page(target, words[0])).take(MAX_CANDIDATES);
        let leads_to_record =
            |&(_, words): &(u64, &[u64])| chunks_from(target, words[0]).any(|chunk| chunk.contains(&oldest_record));
        // Until Go 1.22 the record began with a bitmap of the arena's pointers.
        let pointer_bitmap_bytes = match minor {
            _ if heap.layout.has_types => 0,
            ..=19 => ARENA_BYTES / 32,
            _ => ARENA_BYTES / 64 + ARENA_BYTES / 4096,
        };
        Self {
            chunk_lists: candidates.filter(leads_to_record).map(|(address, _)| address).collect(),
            arena_index: find_arena_index(target, heap),
            profile_table: module.variables_used_by(memory, "runtime.stkbucket").first().copied(),
            arena_record_bytes: pointer_bitmap_bytes + (68 << 10),
        }
    }

    /// All tables, given the `arenas` and the pages of the spans' `bitmaps`.
    pub fn ranges(
        &self,
        target: &TargetView<'_>,
        heap: &PageHeap,
        arenas: &[AddrRange],
        bitmaps: impl Iterator<Item = u64>,
    ) -> Vec<AddrRange> {
        let memory = target.memory;
        // Each is a start and a size.
        let mut tables: Vec<(u64, u64)> = bitmaps.map(|page| (page, target.page_size)).collect();
        let allocator = sparse_words(memory, heap.summaries, 3 * SUMMARY_CAPACITIES.len() as u64 + BITMAP_POINTERS);
        let (summaries, page_bitmaps) = allocator.split_at(3 * SUMMARY_CAPACITIES.len());
        tables.extend(summaries.iter().step_by(3).zip(SUMMARY_CAPACITIES).map(|(&start, count)| (start, 8 * count)));
        tables.extend(page_bitmaps.iter().map(|&start| (start, PAGE_BITMAP_BYTES)));
        tables.extend(heap.span_list(memory).map(|list| (list.address, 8 * list.capacity)));
        tables.extend(self.profile_table.and_then(|at| memory.u64_at(at)).map(|start| (start, PROFILE_TABLE_BYTES)));
        if let Some(index) = self.arena_index {
            tables.push((index, ARENA_INDEX_BYTES));
            let records = arenas.iter().filter_map(|arena| arena_record(memory, index, arena.start));
            tables.extend(records.map(|start| (start, self.arena_record_bytes)));
        }
        tables.retain(|&(start, _)| is_mapped_page(target, start));
        let whole_pages = |(start, size): (u64, u64)| start..start + size.next_multiple_of(target.page_size);
        let heads = self.chunk_lists.iter().filter_map(|&address| memory.u64_at(address));
        merged(tables.into_iter().map(whole_pages).chain(chunks_of_lists(target, heads)).collect())
    }
}

fn is_mapped_page(target: &TargetView<'_>, address: u64) -> bool {
    is_address(address)
        && address.is_multiple_of(target.page_size)
        && target.mapping_at(address).is_some_and(|mapping| mapping.is_anonymous())
}

fn chunks_from<'a>(target: &'a TargetView<'_>, head: u64) -> impl Iterator<Item = AddrRange> + 'a {
    let starts = std::iter::successors(Some(head), |&start| target.memory.u64_at(start).filter(|&next| next != start));
    starts.take_while(|&start| is_mapped_page(target, start)).take(MAX_CHUNKS).map(|start| start..start + CHUNK_BYTES)
}

/// The chunks of lists that share their tails.
fn chunks_of_lists(target: &TargetView<'_>, heads: impl Iterator<Item = u64>) -> Vec<AddrRange> {
    let mut seen = rustc_hash::FxHashSet::default();
    let mut chunks = Vec::new();
    for head in heads {
        chunks.extend(chunks_from(target, head).take_while(|chunk| seen.insert(chunk.start)));
    }
    chunks
}

/// The pointer to the index is the first after the list of spans.
fn find_arena_index(target: &TargetView<'_>, heap: &PageHeap) -> Option<u64> {
    let arena = heap.arenas(target.memory).into_iter().next()?;
    let fields = sparse_words(target.memory, heap.all_spans + 24, (heap.all_arenas - heap.all_spans - 24) / 8);
    let is_index =
        |&start: &u64| is_mapped_page(target, start) && arena_record(target.memory, start, arena.start).is_some();
    fields.into_iter().find(is_index)
}

/// The record of the arena that holds `address`.
pub(super) fn arena_record(memory: &dyn TargetMemory, index: u64, address: u64) -> Option<u64> {
    memory.pointer_at(index, (address + arena_bias()) / ARENA_BYTES * 8)
}
