//! How much one file's DWARF may make blazesym read and keep.

use std::cell::Cell;

/// Decoding an attribute or an instruction takes about as long as searching this many bytes.
pub(super) const FIELD: usize = 8;

const READ_AT_LEAST: usize = 256 << 20;
const READ_PER_BYTE: usize = 64;
const KEPT_AT_LEAST: usize = 128 << 20;
const KEPT_PER_BYTE: usize = 16;
const KEPT_AT_MOST: usize = 2 << 30;

/// The bytes that may still be read, and those that may still be kept in memory.
pub(super) struct WorkLimits {
    to_read: Cell<usize>,
    to_keep: Cell<usize>,
}

impl WorkLimits {
    pub fn for_size(bytes: usize) -> Self {
        let to_keep = (KEPT_AT_LEAST + KEPT_PER_BYTE * bytes).min(KEPT_AT_MOST);
        Self { to_read: (READ_AT_LEAST + READ_PER_BYTE * bytes).into(), to_keep: to_keep.into() }
    }

    pub fn read(&self, bytes: usize) -> Option<()> {
        self.to_read.get().checked_sub(bytes).map(|left| self.to_read.set(left))
    }

    pub fn keep(&self, bytes: usize) -> Option<()> {
        self.to_keep.get().checked_sub(bytes).map(|left| self.to_keep.set(left))
    }
}
