//! Copies of tables that the target has touched only in part.

use super::memory::Memory;

/// The `count` words at `address`, with zeros for the pages that were never touched. Returns `None` if a page is in
/// swap. The caller bounds `count`.
pub(crate) fn sparse_words(memory: &Memory, address: u64, count: usize) -> Option<Vec<u64>> {
    let mut words = vec![[0; 8]; count];
    memory.read_sparse(address, words.as_flattened_mut())?;
    Some(words.into_iter().map(u64::from_ne_bytes).collect())
}

/// The lower and the upper half of a word. On every supported machine the lower one comes first in memory.
pub(crate) fn halves(word: u64) -> (u64, u64) {
    (word & 0xffff_ffff, word >> 32)
}
