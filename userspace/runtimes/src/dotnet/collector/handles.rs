//! The handle tables, through which the runtime and native code refer to objects.

use std::collections::HashSet;

use memsampler_facts::AddrRange;
use memsampler_process::TargetMemory;

use super::tables::Tables;
use crate::api::words::{is_address, sparse_words, words_of};
use crate::dotnet::clr::words::Words;

const SEGMENT_SIZE: u64 = 64 << 10;
const HEADER_SIZE: usize = 4096;
const BLOCKS: usize = 120;
const BLOCK_SIZE: usize = 64 * 8;
/// The offsets of two arrays in a segment's header, with a byte for each block: its type, and the block that holds
/// its second words.
const BLOCK_TYPES: usize = 1560;
const SECOND_BLOCKS: usize = 1680;
const UNUSED: u8 = 0xff;
/// The offsets that a segment's pointer to its table has, with 12 and with 13 types. The link comes just before it.
const TABLE_POINTERS: [u64; 2] = [2000, 2006];
/// A table has its pointer to the first segment within this many words.
const TABLE_WORDS: u64 = 32;
/// Server GC has a table for each processor.
const MAX_TABLES: u64 = 1024;
/// Enough for 120 million handles.
const MAX_SEGMENTS: usize = 1 << 14;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Weak,
    Strong,
    Pinned,
    /// Keeps this other object alive for as long as its own target is.
    Dependent(u64),
}

/// The segments of all tables.
pub(crate) fn segments(memory: &dyn TargetMemory, tables: &Tables) -> Option<Vec<AddrRange>> {
    // The map leads to its buckets, of which only the first is used, and that leads to its array of tables.
    let array = (0..3).try_fold(tables.handle_tables, |address, _| memory.address_at(address, 0))?;
    let mut segments = HashSet::new();
    // Nothing gives the array's length. It ends with the first word that is no table.
    for index in 0..if tables.is_server { MAX_TABLES } else { 1 } {
        let Some(table) = memory.address_at(array, 8 * index) else { break };
        let Some((first, link)) = first_segment(memory, table) else { break };
        let mut next = Some(first);
        while let Some(segment) = next.filter(|&segment| segments.insert(segment)) {
            (segment.is_multiple_of(SEGMENT_SIZE) && segments.len() <= MAX_SEGMENTS).then_some(())?;
            next = memory.address_at(segment, link);
        }
    }
    let mut ranges: Vec<AddrRange> = segments.into_iter().map(|start| start..start + SEGMENT_SIZE).collect();
    ranges.sort_unstable_by_key(|range| range.start);
    (!ranges.is_empty()).then_some(ranges)
}

/// A table's first segment, and the offset at which each segment points to the next.
fn first_segment(memory: &dyn TargetMemory, table: u64) -> Option<(u64, u64)> {
    let words = sparse_words(memory, table, TABLE_WORDS);
    words.into_iter().filter(|&word| is_address(word) && word.is_multiple_of(SEGMENT_SIZE)).find_map(|segment| {
        let offset = TABLE_POINTERS.into_iter().find(|&offset| memory.address_at(segment, offset) == Some(table))?;
        Some((segment, offset - 8))
    })
}

/// Calls `visit` with the kind and the target of each handle that has one.
pub(crate) fn for_each(memory: &dyn TargetMemory, segments: &[AddrRange], mut visit: impl FnMut(Kind, u64)) {
    let mut bytes = vec![0; SEGMENT_SIZE as usize];
    for segment in segments {
        let (header, blocks) = bytes.split_at_mut(HEADER_SIZE);
        memory.read_sparse(segment.start, header);
        let used = header[BLOCK_TYPES..][..BLOCKS].iter().rposition(|&kind| kind != UNUSED).map_or(0, |last| last + 1);
        memory.read_sparse(segment.start + HEADER_SIZE as u64, &mut blocks[..used * BLOCK_SIZE]);
        let second_blocks = &bytes[SECOND_BLOCKS..][..BLOCKS];
        for (block, &handle_type) in bytes[BLOCK_TYPES..][..BLOCKS].iter().enumerate() {
            if handle_type == UNUSED || second_blocks.contains(&(block as u8)) {
                continue;
            }
            let mut seconds = block_words(&bytes, second_blocks[block].into());
            for target in block_words(&bytes, block) {
                let kind = kind_of(handle_type, seconds.next().unwrap_or(0));
                if is_address(target) {
                    visit(kind, target);
                }
            }
        }
    }
}

fn block_words(segment: &[u8], block: usize) -> impl Iterator<Item = u64> {
    let bytes = segment[HEADER_SIZE..].chunks_exact(BLOCK_SIZE).nth(block).unwrap_or_default();
    words_of(bytes)
}

/// The numbers are those of `HandleType` in `gcinterface.h`.
fn kind_of(handle_type: u8, second: u64) -> Kind {
    match handle_type {
        // Besides the plain kind, these are counted handles and those that measure what they hold.
        2 | 5 | 8 => Kind::Strong,
        3 | 7 => Kind::Pinned,
        6 => Kind::Dependent(second),
        _ => Kind::Weak,
    }
}
