//! A run of blocks of one size, and the free lists that are threaded through it.

use memsampler_facts::AddrRange;

use super::memory::Memory;
use super::ranges;

/// A list that is longer than this is followed in a copy of the slab.
const SHORT_LIST: u64 = 4;
/// With larger blocks, a read for each link is cheaper than a copy.
const MAX_COPIED_BLOCK: u64 = 2048;
const MAX_COPY: u64 = 1 << 20;

/// Blocks of one size, side by side. Whoever makes one has checked that they fit in the address space.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Slab {
    pub(crate) start: u64,
    /// Never zero.
    pub(crate) block_size: u64,
    pub(crate) count: u16,
}

impl Slab {
    pub(crate) fn range(&self) -> AddrRange {
        self.start..self.start + self.block_size * u64::from(self.count)
    }

    /// The index of the block that starts at `address`.
    pub(crate) fn index_of(&self, address: u64) -> Option<usize> {
        let offset = address.checked_sub(self.start)?;
        let index = offset / self.block_size;
        (offset % self.block_size == 0 && index < u64::from(self.count)).then_some(index as usize)
    }

    /// The addresses of `sorted` that lie in it.
    pub(crate) fn select<'list>(&self, sorted: &'list [u64]) -> &'list [u64] {
        let range = self.range();
        let rest = &sorted[sorted.partition_point(|&address| address < range.start)..];
        &rest[..rest.partition_point(|&address| address < range.end)]
    }
}

/// Collects the free blocks of one slab.
pub(crate) struct FreeBlocks<'memory> {
    memory: &'memory Memory<'memory>,
    slab: Slab,
    is_free: Vec<bool>,
    copy: Option<Vec<u8>>,
}

impl<'memory> FreeBlocks<'memory> {
    pub(crate) fn new(memory: &'memory Memory<'memory>, slab: Slab) -> Self {
        Self { memory, slab, is_free: vec![false; slab.count.into()], copy: None }
    }

    /// Notes a free block. Returns `None` if no block starts there, or if it was noted before.
    pub(crate) fn insert(&mut self, address: u64) -> Option<()> {
        let was_free = std::mem::replace(&mut self.is_free[self.slab.index_of(address)?], true);
        (!was_free).then_some(())
    }

    /// Notes the blocks of a list, and returns their number. `decode` turns a block's first word into the address of
    /// the next. Returns `None` if the list leaves the slab or has a cycle, as it may when it changes meanwhile.
    pub(crate) fn follow(&mut self, head: u64, decode: impl Fn(u64) -> u64) -> Option<u64> {
        let mut length = 0;
        let mut block = head;
        while block != 0 {
            self.insert(block)?;
            length += 1;
            if length == SHORT_LIST && self.copy.is_none() {
                self.copy = self.copy_slab();
            }
            block = decode(self.first_word(block)?);
        }
        Some(length)
    }

    fn copy_slab(&self) -> Option<Vec<u8>> {
        let size = ranges::length(&self.slab.range());
        if self.slab.block_size > MAX_COPIED_BLOCK || size > MAX_COPY {
            return None;
        }
        let mut bytes = vec![0; size as usize];
        self.memory.read(self.slab.start, &mut bytes)?;
        Some(bytes)
    }

    fn first_word(&self, block: u64) -> Option<u64> {
        match &self.copy {
            Some(bytes) => Some(u64::from_ne_bytes(*bytes[(block - self.slab.start) as usize..].first_chunk()?)),
            None => self.memory.words(block).map(|[word]| word),
        }
    }

    /// The blocks that were not noted.
    pub(crate) fn held(&self) -> impl Iterator<Item = AddrRange> {
        let Slab { start, block_size, .. } = self.slab;
        let indices = (0..).zip(&self.is_free).filter(|(_, is_free)| !**is_free);
        indices.map(move |(index, _): (u64, _)| start + index * block_size..start + (index + 1) * block_size)
    }

    /// Whether `address` is in a block that was not noted.
    pub(crate) fn is_held(&self, address: u64) -> bool {
        self.slab.range().contains(&address)
            && !self.is_free[((address - self.slab.start) / self.slab.block_size) as usize]
    }
}
