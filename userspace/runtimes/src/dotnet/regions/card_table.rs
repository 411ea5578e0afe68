//! Finds the GC's tables by the `card_table_info` header that they begin with, which also gives the heap's range.
//!
//! The header is declared in `src/coreclr/gc/gcpriv.h` or `gc.cpp` of dotnet/runtime. The fields that are read here
//! follow each other in every version, but what comes before them differs.

use memsampler_facts::AddrRange;
use memsampler_process::page_size;

use crate::api::resident_memory::ResidentMemory;

pub(super) const SMALLEST_HEAP: u64 = 16 << 20;
/// The card table comes first, with a bit for every 256 bytes of heap.
pub(crate) const HEAP_PER_CARD_BYTE: u64 = 2048;
/// The mark array comes last, with a bit for every 16 bytes of heap. Only the concurrent GC has one.
const HEAP_PER_MARK_BYTE: u64 = 128;
const MAX_HEADER: u64 = 256;
const MAX_SEARCHED_PAGES: usize = 1 << 15;

pub(crate) struct CardTable {
    /// The tables themselves.
    pub range: AddrRange,
    /// The addresses that they describe.
    pub covered: AddrRange,
}

impl CardTable {
    /// `pieces` is the committed memory that has no owner yet.
    pub(super) fn find(mut pieces: Vec<AddrRange>, memory: &ResidentMemory<'_>) -> Option<Self> {
        pieces.sort_unstable_by_key(|piece| piece.end - piece.start);
        let starts = pieces.iter().map(|piece| piece.start);
        // If the kernel merged the tables with the mapping below, they are the upper part of a piece.
        let page = page_size();
        let from_the_top = pieces.iter().flat_map(|piece| (piece.start / page..piece.end / page).rev());
        let inner_pages = from_the_top.map(|number| number * page).take(MAX_SEARCHED_PAGES);
        starts.chain(inner_pages).find_map(|start| Self::from_header(start, &memory.words(start)?))
    }

    /// `words` are those at `start`.
    pub fn from_header(start: u64, words: &[u64; 8]) -> Option<Self> {
        words.windows(5).find_map(|fields| Self::decode(start, fields))
    }

    fn decode(start: u64, fields: &[u64]) -> Option<Self> {
        let &[lowest, highest, brick_table, card_bundles, mark_array] = fields else { return None };
        let covered = highest.checked_sub(lowest).filter(|&size| size >= SMALLEST_HEAP)?;
        let header = brick_table.checked_sub(start)?.checked_sub(covered / HEAP_PER_CARD_BYTE)?;
        // All tables but the mark array are together far smaller than it.
        let marks = covered / HEAP_PER_MARK_BYTE;
        let small_tables = brick_table..start.checked_add(marks)?;
        if header > MAX_HEADER || !small_tables.contains(&card_bundles) {
            return None;
        }
        let end = if small_tables.contains(&mark_array) { mark_array.checked_add(marks)? } else { card_bundles };
        Some(Self { range: start..end.checked_next_multiple_of(page_size())?, covered: lowest..highest })
    }
}
