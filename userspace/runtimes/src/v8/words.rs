//! V8's 64-bit words, and its tagged values.

use memsampler_process::TargetMemory;

pub(super) const WORD: u64 = 8;

/// Copies `count` words. Untouched memory gives zeros, and memory that is out of reach gives `None`.
pub(super) fn read_words(memory: &dyn TargetMemory, address: u64, count: usize) -> Option<Vec<u64>> {
    let mut words = vec![0; count];
    (memory.read_sparse(address, bytemuck::cast_slice_mut(&mut words)) == 0).then_some(words)
}

/// The word with this index in the structure at `base`.
pub(super) fn word_at(memory: &dyn TargetMemory, base: u64, index: usize) -> Option<u64> {
    memory.u64_at(base.checked_add(index as u64 * WORD)?)
}

/// The object that a tagged value keeps alive. A small integer ends in the bit 0, and a weak reference in 11.
pub(super) fn strong(value: u64) -> Option<u64> {
    (value & (WORD - 1) == 1).then(|| value - 1)
}

/// The number in a tagged value, unless it is a reference or negative.
pub(super) fn small_integer(value: u64) -> Option<usize> {
    (value as u32 == 0 && value >> 63 == 0).then_some((value >> 32) as usize)
}

/// The object that the word with this index of `object` refers to.
pub(super) fn field(memory: &dyn TargetMemory, object: u64, index: usize) -> Option<u64> {
    strong(word_at(memory, object, index)?)
}
