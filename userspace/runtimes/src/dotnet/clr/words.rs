//! Reads of the runtime's structures, which consist of 64-bit words.

use memsampler_process::TargetMemory;

/// No address in user space is as high. An offset can be added to a lower one without overflow.
const ADDRESS_LIMIT: u64 = 1 << 56;
/// Nothing is mapped below this.
const LOWEST_ADDRESS: u64 = 4096;

/// Whether `value` could be an address.
pub(crate) fn is_address(value: u64) -> bool {
    (LOWEST_ADDRESS..ADDRESS_LIMIT).contains(&value)
}

pub(crate) trait Words: TargetMemory {
    /// The pointer at `offset` in the structure at `base`, if it could be an address.
    fn address_at(&self, base: u64, offset: u64) -> Option<u64> {
        self.pointer_at(base, offset).filter(|&value| is_address(value))
    }

    fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let mut bytes = [[0; 8]; N];
        self.read_exact(address, bytes.as_flattened_mut())?;
        Some(bytes.map(u64::from_le_bytes))
    }

    /// `count` words, with zeros for those that cannot be read.
    fn sparse_words(&self, address: u64, count: usize) -> Vec<u64> {
        let mut bytes = vec![[0; 8]; count];
        self.read_sparse(address, bytes.as_flattened_mut());
        bytes.into_iter().map(u64::from_le_bytes).collect()
    }

    /// The offset of the first pointer, among `count` words at `base`, that `is_wanted` accepts.
    fn find_field(&self, base: u64, count: usize, mut is_wanted: impl FnMut(u64) -> bool) -> Option<u64> {
        let words = self.sparse_words(base, count);
        let index = words.into_iter().position(|word| is_address(word) && is_wanted(word))?;
        Some(8 * index as u64)
    }
}

impl<Memory: TargetMemory + ?Sized> Words for Memory {}
