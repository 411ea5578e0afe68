//! Finds the method at an address in one of the JIT's code heaps.
//!
//! A heap has a nibble for every 32 bytes, which says where in them a method starts, if one does. The word before a
//! method points to its `RealCodeHeader`.

use memsampler_facts::AddrRange;
use memsampler_process::TargetMemory;

use super::functions::FunctionTable;
use crate::api::words::{is_address, words_at};

const BYTES_PER_NIBBLE: u64 = 32;
const NIBBLES_PER_ENTRY: u64 = 8;
const BYTES_PER_ENTRY: u64 = BYTES_PER_NIBBLE * NIBBLES_PER_ENTRY;
/// The search goes back over at most 4 MB of code.
const MAX_ENTRIES: usize = 1 << 14;
/// From .NET 10 on, an entry whose last nibble is this or more gives the start of the method that covers all of it.
const FIRST_POINTER_NIBBLE: u32 = 9;
/// A block of stubs has its kind in place of the pointer to a header.
const LAST_STUB_KIND: u64 = 0xf;
/// The offset of the header's table of functions, which are the method and its exception handlers.
const FUNCTIONS: u64 = 36;

pub(crate) enum Block {
    Method(Body),
    Stubs,
}

pub(crate) struct Body {
    pub code: AddrRange,
    /// Its `MethodDesc`.
    pub method: u64,
    pub debug_info: u64,
    pub gc_info: u64,
}

/// `heap` is the address of a `HeapList`.
pub(crate) fn block_at(memory: &dyn TargetMemory, heap: u64, address: u64) -> Option<Block> {
    let [_next, _owner, first, end, base, map] = words_at(memory, heap)?;
    ((first..=end).contains(&address) && is_address(base) && is_address(map)).then_some(())?;
    let start = base + start_before(memory, map, address.checked_sub(base)?)?;
    let header = memory.u64_at(start - 8)?;
    if header <= LAST_STUB_KIND {
        return Some(Block::Stubs);
    }
    let [debug_info, _handlers, gc_info, method, count] = words_at(memory, header)?;
    let first_begin = memory.u32_at(header + FUNCTIONS)?;
    let functions = FunctionTable {
        entries: header + FUNCTIONS,
        count: count as u32,
        base: start.checked_sub(first_begin.into())?,
    };
    let code = start..functions.end(memory, functions.count.checked_sub(1)?)?;
    // A method that was freed leaves a hole after the one before it.
    code.contains(&address).then_some(Block::Method(Body { code, method, debug_info, gc_info }))
}

/// The offset of the last method that starts at or before `offset`.
fn start_before(memory: &dyn TargetMemory, map: u64, offset: u64) -> Option<u64> {
    for index in (0..=offset / BYTES_PER_ENTRY).rev().take(MAX_ENTRIES) {
        // A page of the map in which no method starts may never have been touched.
        let mut bytes = [0; 4];
        (memory.read_sparse(map + 4 * index, &mut bytes) == 0).then_some(())?;
        let entry = u32::from_le_bytes(bytes);
        if let Some(quarter) = (entry & 0xf).checked_sub(FIRST_POINTER_NIBBLE) {
            return Some(u64::from(entry & !0xf) + 4 * u64::from(quarter));
        }
        // The first nibble is the highest.
        let mut starts = (0..NIBBLES_PER_ENTRY).rev().filter_map(|position| {
            let nibble = u64::from(entry) >> (4 * (NIBBLES_PER_ENTRY - 1 - position)) & 0xf;
            Some(index * BYTES_PER_ENTRY + position * BYTES_PER_NIBBLE + 4 * nibble.checked_sub(1)?)
        });
        if let Some(start) = starts.find(|&start| start <= offset) {
            return Some(start);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_kinds_of_entry_lead_to_the_start() {
        // Methods start at 0x24 and 0x60, and the second covers the next two entries.
        let map = [0x0201_0000, 0, 0x69].map(u32::to_le_bytes).concat();
        let starts = [0x20, 0x24, 0x5f, 0x60, 0x180, 0x280].map(|offset| start_before(&&map[..], 0, offset));
        assert_eq!(starts, [None, Some(0x24), Some(0x24), Some(0x60), Some(0x60), Some(0x60)]);
    }
}
