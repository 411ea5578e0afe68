//! Reading a target's ELF and PE files with the `object` crate.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::fs::File;
use std::ops::Range;

use object::{ReadCache, ReadRef};

/// The most that is read from one file. A browser's symbol table and its names take half of this.
const MAX_BYTES: u64 = 256 << 20;
/// The bytes that the cache needs for each piece, beside the piece itself.
const OVERHEAD: u64 = 96;

/// A file that `object` reads with a limit on the total size. Use it in place of [`ReadCache`], which allocates
/// whatever a header asks for as long as the file is that large. A target can make a sparse file of a terabyte at no
/// cost.
pub struct Binary<'file> {
    cache: ReadCache<&'file File>,
    /// The offsets and sizes of the pieces that the cache holds.
    pieces: RefCell<HashSet<(u64, u64)>>,
    bytes_left: Cell<u64>,
}

impl<'file> Binary<'file> {
    /// Wraps `file` without reading from it.
    pub fn new(file: &'file File) -> Self {
        Self { cache: ReadCache::new(file), pieces: RefCell::default(), bytes_left: Cell::new(MAX_BYTES) }
    }

    fn reserve(&self, offset: u64, size: u64) -> Result<(), ()> {
        if !self.pieces.borrow().contains(&(offset, size)) {
            self.bytes_left.set(self.bytes_left.get().checked_sub(size.saturating_add(OVERHEAD)).ok_or(())?);
            self.pieces.borrow_mut().insert((offset, size));
        }
        Ok(())
    }
}

impl<'a> ReadRef<'a> for &'a Binary<'_> {
    fn len(self) -> Result<u64, ()> {
        self.cache.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.reserve(offset, size)?;
        self.cache.read_bytes_at(offset, size)
    }

    /// A string's size is known only afterwards, so the first that does not fit is the last to be read.
    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        if self.bytes_left.get() == 0 {
            return Err(());
        }
        let start = range.start;
        let text = self.cache.read_bytes_at_until(range, delimiter)?;
        self.reserve(start, text.len() as u64).map(|()| text).inspect_err(|()| self.bytes_left.set(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sparse_file_is_read_only_up_to_the_limit() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(1 << 36).unwrap();
        let binary = Binary::new(&file);
        assert!(binary.read_bytes_at(0, 1 << 35).is_err());
        binary.bytes_left.set(10_000);
        assert!((0..100).all(|_| binary.read_bytes_at(0, 1000).is_ok()));
        assert_eq!((1..100).filter(|&offset| binary.read_bytes_at(offset, 1000).is_ok()).count(), 8);
        assert_eq!((0..100).filter(|&offset| binary.read_bytes_at_until(offset..200, 0).is_ok()).count(), 1);
    }
}
