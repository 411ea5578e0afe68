//! Follows pointers through a target's memory without a system call for each.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::reader::{Page, TargetMemory};

const BLOCK: u64 = 4096;
/// The cache is emptied when it holds this many blocks, which is 16 MiB.
const MAX_BLOCKS: usize = 4096;

/// A target's memory, of which each block is copied when it is first read. Make a new one to see later changes.
pub struct CachedMemory<'a> {
    memory: &'a dyn TargetMemory,
    /// By block number. `None` is a block that cannot be read.
    blocks: RefCell<HashMap<u64, Option<Box<[u8]>>>>,
    copies_left: Cell<u64>,
}

impl<'a> CachedMemory<'a> {
    /// After `max_bytes` have been copied, all further copies fail. That bounds the cost of following garbage.
    pub fn new(memory: &'a dyn TargetMemory, max_bytes: u64) -> Self {
        Self { memory, blocks: RefCell::default(), copies_left: Cell::new(max_bytes / BLOCK) }
    }

    /// Whether a read may have failed only because of the limit.
    pub fn is_exhausted(&self) -> bool {
        self.copies_left.get() == 0
    }

    fn copy(&self, number: u64) -> Option<Box<[u8]>> {
        self.copies_left.set(self.copies_left.get().checked_sub(1)?);
        let mut block = vec![0; BLOCK as usize];
        self.memory.read_exact(number * BLOCK, &mut block)?;
        Some(block.into())
    }
}

impl TargetMemory for CachedMemory<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut blocks = self.blocks.borrow_mut();
        let mut done = 0;
        while done < buffer.len() {
            let at = address.wrapping_add(done as u64);
            if blocks.len() >= MAX_BLOCKS {
                blocks.clear();
            }
            let Some(block) = blocks.entry(at / BLOCK).or_insert_with(|| self.copy(at / BLOCK)) else { break };
            done += (&**block).read(at % BLOCK, &mut buffer[done..]);
        }
        done
    }

    fn page(&self, address: u64) -> Page {
        self.memory.page(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::fake::FakeMemory;

    #[test]
    fn reads_across_blocks_up_to_a_hole_or_its_limit() {
        let mut memory = FakeMemory::default();
        memory.write(BLOCK - 4, &7u64.to_ne_bytes());
        let cached = CachedMemory::new(&memory, 3 * BLOCK);
        assert_eq!(cached.u64_at(BLOCK - 4), Some(7));
        assert_eq!(cached.read(2 * BLOCK - 2, &mut [0; 8]), 2);
        assert_eq!(CachedMemory::new(&memory, BLOCK).u64_at(BLOCK - 4), None);
    }
}
