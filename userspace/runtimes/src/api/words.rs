//! A target's memory as 64-bit words.

use memsampler_facts::AddrRange;
use memsampler_process::{Mapping, TargetMemory, TargetView};

/// Nothing is mapped below 64 KiB, or beyond 48 bits unless a program asks for that.
const USER_ADDRESSES: AddrRange = 1 << 16..1 << 48;

/// Whether `word` could be an address. If so, adding any structure's size to it cannot overflow.
pub(crate) fn is_address(word: u64) -> bool {
    USER_ADDRESSES.contains(&word)
}

/// The whole words in `bytes`.
pub(crate) fn words_of(bytes: &[u8]) -> impl Iterator<Item = u64> + Clone {
    bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes)
}

/// The word at `offset` in `bytes`, or 0 beyond their end.
pub(crate) fn word_in(bytes: &[u8], offset: u64) -> u64 {
    let word = bytes.get(offset as usize..).and_then(<[u8]>::first_chunk);
    word.copied().map_or(0, u64::from_ne_bytes)
}

/// The words at `address`, if all of them can be read.
pub(crate) fn words_at<const N: usize>(memory: &dyn TargetMemory, address: u64) -> Option<[u64; N]> {
    let mut bytes = [[0; 8]; N];
    is_address(address).then_some(())?;
    memory.read_exact(address, bytes.as_flattened_mut())?;
    Some(bytes.map(u64::from_ne_bytes))
}

/// `count` words from `address` on, with zeros for those that cannot be read. The caller must bound `count`.
pub(crate) fn sparse_words(memory: &dyn TargetMemory, address: u64, count: u64) -> Vec<u64> {
    let mut bytes = vec![0; count as usize * 8];
    memory.read_sparse(address, &mut bytes);
    words_of(&bytes).collect()
}

/// Adds the words of `range` that could be addresses to `found`. Returns the number of bytes that are unknown.
///
/// The range ends with the run of mappings in which it starts, so that a garbled length does no harm.
pub(crate) fn collect_addresses(target: &TargetView<'_>, range: AddrRange, found: &mut Vec<u64>) -> u64 {
    const PIECE: u64 = 1 << 20;
    let mut unknown = 0;
    let mut bytes = Vec::new();
    let mut at = range.start;
    while let Some(mapping) = target.mapping_at(at).filter(|mapping| mapping.readable && at < range.end) {
        let length = (range.end.min(mapping.end) - at).min(PIECE);
        bytes.resize(length as usize, 0);
        unknown += target.memory.read_sparse(at, &mut bytes) as u64;
        found.extend(words_of(&bytes).filter(|&word| is_address(word)));
        at += length;
    }
    unknown
}

/// The writable data of the file whose code is `code`, with the anonymous mapping that holds the rest of its zeros.
pub(crate) fn writable_data(target: &TargetView<'_>, code: &Mapping) -> Vec<AddrRange> {
    let mut ranges: Vec<AddrRange> = Vec::new();
    for mapping in target.mappings.iter().filter(|mapping| mapping.writable && mapping.start >= code.start) {
        let is_adjacent = ranges.last().is_some_and(|last| last.end == mapping.start);
        if mapping.file == code.file {
            ranges.push(mapping.start..mapping.end);
        } else if is_adjacent && mapping.is_anonymous() {
            ranges.push(mapping.start..mapping.end);
            break;
        }
    }
    ranges
}

/// The same addresses as sorted ranges that neither overlap nor touch.
pub(crate) fn merged(mut ranges: Vec<AddrRange>) -> Vec<AddrRange> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    ranges
}
