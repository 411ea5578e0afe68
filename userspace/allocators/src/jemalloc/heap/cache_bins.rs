//! The bins of one cache (`cache_bin_t`). Each is a stack of free blocks of one class, and the stacks lie in a row.

use memsampler_facts::AddrRange;

use super::extent::{Format, Version};
use crate::heaps::memory::ADDRESS_LIMIT;

const WORDS_PER_BIN: usize = 3;
/// No cache has bins for classes above 8 MiB.
const MAX_BINS: usize = 80;
/// In 5.2, at most this many words of other fields lie between the small bins and the large ones.
const MAX_GAP: usize = 32;
/// The bins, with that gap, take at most this many bytes.
pub(super) const MAX_SIZE: u64 = 8 * (MAX_BINS * WORDS_PER_BIN + MAX_GAP) as u64;
/// No stack is larger than this.
const MAX_STACK: u64 = 1 << 16;
/// This many stacks in a row are taken for a cache.
const MIN_ROW: usize = 16;

#[derive(Debug, Clone)]
pub(super) struct Bin {
    pub(super) class: u32,
    /// The part of the stack that holds pointers to free blocks. The stack grows downwards from its end.
    pub(super) entries: AddrRange,
}

/// Whether `words` start with the bins of a cache.
pub(super) fn are_bins(format: Format, words: &[u64]) -> bool {
    let bins = decode(format, &words[..words.len().min(MIN_ROW * WORDS_PER_BIN)]);
    bins.len() == MIN_ROW
}

/// The bins that are in use, of the cache whose bins `words` start with.
pub(super) fn decode(format: Format, mut words: &[u64]) -> Vec<Bin> {
    let mut bins: Vec<Bin> = Vec::new();
    for class in 0..MAX_BINS {
        let below = bins.last().map(|bin| bin.entries.end);
        let entries_at = |words: &[u64]| entries(format.version, words.first_chunk()?, below);
        if format.version == Version::V5_2 && class >= MIN_ROW && class == format.small_classes() {
            let gap = (0..MAX_GAP.min(words.len())).find(|&gap| entries_at(&words[gap..]).is_some());
            words = gap.map_or(&[], |gap| &words[gap..]);
        }
        match entries_at(words) {
            Some(entries) => bins.push(Bin { class: class as u32, entries }),
            // From 5.3.1, any bin may be turned off.
            None if format.version == Version::V5_3 && class > 0 => {}
            None => break,
        }
        words = words.get(WORDS_PER_BIN..).unwrap_or_default();
    }
    bins
}

/// `below` is where the stack of the bin before ends.
fn entries(
    version: Version,
    &[first, _requests, last]: &[u64; WORDS_PER_BIN],
    below: Option<u64>,
) -> Option<AddrRange> {
    let entries = match version {
        Version::V5_3 => {
            // The bin has the top of the stack, and the low 16 bits of its two ends.
            let full = (last >> 16) as u16;
            let empty = (last >> 32) as u16;
            let end = first.checked_add(empty.wrapping_sub(first as u16).into())?;
            let start = end.checked_sub(empty.wrapping_sub(full).into())?;
            (start <= first && start < end && below.is_none_or(|below| below == start)).then_some(first..end)?
        }
        Version::V5_2 => {
            let low_water = first as i32;
            let count = first >> 32;
            let start = last.checked_sub(8 * count).filter(|_| (-1..=count as i64).contains(&low_water.into()))?;
            let follows = |below: u64| below <= start && below < last && last - below < MAX_STACK;
            (8 * count < MAX_STACK && below.is_none_or(follows)).then_some(start..last)?
        }
    };
    let is_pointer = |address: u64| (MAX_STACK..ADDRESS_LIMIT).contains(&address) && address.is_multiple_of(8);
    (is_pointer(entries.start) && is_pointer(entries.end)).then_some(entries)
}
