//! A pool of pymalloc: a header, and then blocks of one size. See `pool_header` in CPython's `pycore_obmalloc.h`.

use crate::api::words::word_in;

pub(super) const HEADER_BYTES: usize = 48;
/// Those of Python 3.10 and later, and of earlier releases.
pub(super) const POOL_SIZES: [u64; 2] = [16 << 10, 4 << 10];
const SIZE_STEP: u64 = 16;
const SIZE_CLASSES: u64 = 32;

#[derive(Debug, Clone, Copy)]
pub(super) struct Pool {
    pub used_blocks: u64,
    pub block_size: u64,
    /// The first free block, each of which starts with the address of the next.
    free_list: u64,
    /// The offset from which on no block has ever been used.
    untouched: u64,
}

impl Pool {
    /// `None` unless `bytes` start with the header of a pool of `size` bytes in the arena with this index.
    pub fn parse(bytes: &[u8], size: u64, arena_index: u32) -> Option<Self> {
        let halves = |offset| (word_in(bytes, offset) & u64::from(u32::MAX), word_in(bytes, offset) >> 32);
        let (used_blocks, _) = halves(0);
        let (arena, class) = halves(32);
        let (untouched, last_block) = halves(40);
        let block_size = (class + 1) * SIZE_STEP;
        let is_sound = arena == u64::from(arena_index)
            && class < SIZE_CLASSES
            && last_block + block_size == size
            && untouched <= size
            && HEADER_BYTES as u64 + used_blocks * block_size <= untouched;
        is_sound.then_some(Self { used_blocks, block_size, free_list: word_in(bytes, 8), untouched })
    }

    pub fn used(&self) -> u64 {
        self.used_blocks * self.block_size
    }

    /// The offsets of the blocks in use, given a copy of the whole pool at `address`.
    ///
    /// `None` if the free list does not agree with the header, as when the pool changed during the copy.
    pub fn blocks_in_use(&self, address: u64, bytes: &[u8]) -> Option<Vec<u16>> {
        let count = (self.untouched - HEADER_BYTES as u64) / self.block_size;
        let mut is_free = vec![false; count as usize];
        let mut next = self.free_list;
        while next != 0 {
            let distance = next.checked_sub(address + HEADER_BYTES as u64)?;
            let slot = is_free.get_mut((distance / self.block_size) as usize)?;
            (distance.is_multiple_of(self.block_size) && !*slot).then_some(())?;
            *slot = true;
            next = word_in(bytes, next - address);
        }
        let offsets = (HEADER_BYTES as u16..).step_by(self.block_size as usize);
        let used: Vec<u16> = is_free.iter().zip(offsets).filter(|(is_free, _)| !**is_free).map(|(_, at)| at).collect();
        // The process may be in the middle of taking or giving back one block.
        (self.used_blocks.abs_diff(used.len() as u64) <= 1).then_some(used)
    }
}
