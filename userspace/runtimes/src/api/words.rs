//! A target's memory as 64-bit words.

use memsampler_facts::AddrRange;
use memsampler_process::{Mapping, Page, TargetMemory, TargetView};

/// Nothing is mapped below 64 KiB, or beyond 48 bits unless a program asks for that.
const USER_ADDRESSES: AddrRange = 1 << 16..1 << 48;

/// The part of a target's memory that was in RAM when the reading began.
///
/// A read takes half the system calls that it otherwise does, and none for a stray pointer.
pub(crate) struct ResidentPart<'a>(pub &'a TargetView<'a>);

impl TargetMemory for ResidentPart<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let Some(run) = range_at(self.0.resident, address) else { return 0 };
        let length = (run.end - address).min(buffer.len() as u64);
        self.0.memory.read_present(address, &mut buffer[..length as usize])
    }

    fn page(&self, address: u64) -> Page {
        if ranges_contain(self.0.resident, address) { Page::Present } else { Page::Absent }
    }
}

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

/// Calls `visit` with the place and the value of each word of `range` that could be an address. Returns the number of
/// bytes that are unknown.
///
/// The range ends with the run of mappings in which it starts, so that a garbled length does no harm.
pub(crate) fn for_each_address(target: &TargetView<'_>, range: AddrRange, mut visit: impl FnMut(u64, u64)) -> u64 {
    const PIECE: u64 = 1 << 20;
    let mut unknown = 0;
    let mut bytes = Vec::new();
    let mut at = range.start;
    while at < range.end
        && let Some(mapping) = target.mapping_at(at).filter(|mapping| mapping.readable)
    {
        let length = (range.end.min(mapping.end) - at).min(PIECE);
        bytes.resize(length as usize, 0);
        unknown += target.memory.read_sparse(at, &mut bytes) as u64;
        let words = (at..).step_by(8).zip(words_of(&bytes));
        words.filter(|&(_, word)| is_address(word)).for_each(|(place, word)| visit(place, word));
        at += length;
    }
    unknown
}

/// As [`for_each_address`], but adds the values to `found`.
pub(crate) fn collect_addresses(target: &TargetView<'_>, range: AddrRange, found: &mut Vec<u64>) -> u64 {
    for_each_address(target, range, |_, word| found.push(word))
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

/// Whether `address` is in one of the `ranges`, which are sorted and disjoint.
pub(crate) fn ranges_contain(ranges: &[AddrRange], address: u64) -> bool {
    range_at(ranges, address).is_some()
}

/// The one of the sorted, disjoint `ranges` that holds `address`.
pub(crate) fn range_at(ranges: &[AddrRange], address: u64) -> Option<&AddrRange> {
    ranges.get(ranges.partition_point(|range| range.end <= address)).filter(|range| range.start <= address)
}
