//! Follows the pointers in the runtime's structures.

use memsampler_process::TargetMemory;

use crate::api::words::{is_address, sparse_words};

pub(crate) trait Words {
    /// The pointer at `offset` in the structure at `base`, if it could be an address.
    fn address_at(&self, base: u64, offset: u64) -> Option<u64>;

    /// The offset of the first pointer, among `count` words at `base`, that `is_wanted` accepts.
    fn find_field(&self, base: u64, count: u64, is_wanted: impl FnMut(u64) -> bool) -> Option<u64>;
}

impl Words for dyn TargetMemory + '_ {
    fn address_at(&self, base: u64, offset: u64) -> Option<u64> {
        is_address(base).then_some(())?;
        self.pointer_at(base, offset).filter(|&value| is_address(value))
    }

    fn find_field(&self, base: u64, count: u64, mut is_wanted: impl FnMut(u64) -> bool) -> Option<u64> {
        let index = sparse_words(self, base, count).into_iter().position(|word| is_address(word) && is_wanted(word))?;
        Some(8 * index as u64)
    }
}
