//! Reads tables that are mostly empty, and mostly not in RAM.

use memsampler_facts::AddrRange;

use crate::heaps::memory::Memory;
use crate::heaps::ranges;

const BYTES_PER_READ: u64 = 16 << 10;

/// Each word in the resident pages of `range` that is not zero, with its address. `range` is aligned to a word.
pub(super) fn nonzero(memory: &Memory, range: AddrRange) -> impl Iterator<Item = (u64, u64)> {
    let pieces = ranges::within(memory.resident, range).flat_map(|run| {
        run.clone().step_by(BYTES_PER_READ as usize).map(move |start| start..run.end.min(start + BYTES_PER_READ))
    });
    pieces.take_while(|_| !memory.is_exhausted()).flat_map(|piece| {
        let mut found = Vec::new();
        let mut address = piece.start;
        for word in read_bytes(memory, piece) {
            let word = u64::from_ne_bytes(word);
            if word != 0 {
                found.push((address, word));
            }
            address += 8;
        }
        found
    })
}

/// The words of `range`, up to the first that cannot be read.
pub(super) fn read(memory: &Memory, range: AddrRange) -> Vec<u64> {
    read_bytes(memory, range).into_iter().map(u64::from_ne_bytes).collect()
}

fn read_bytes(memory: &Memory, range: AddrRange) -> Vec<[u8; 8]> {
    let mut end = range.start;
    while end < range.end
        && let Some(readable) = memory.readable_around(end)
    {
        end = readable.end.min(range.end);
    }
    let mut words = vec![[0; 8]; (end - range.start) as usize / 8];
    if words.is_empty() || memory.copy(range.start, words.as_flattened_mut()).is_none() {
        return Vec::new();
    }
    words
}
