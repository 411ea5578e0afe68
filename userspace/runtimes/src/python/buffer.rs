//! A block that is no object, but holds the contents of one.

use memsampler_facts::AddrRange;
use memsampler_heapgraph::sink::TypeId;
use memsampler_process::{Page, TargetMemory};

use super::dict::Entries;
use super::layout::Layout;

pub(super) struct Buffer {
    /// The address that its owner has, which may be some way into the block.
    pub address: u64,
    pub type_id: TypeId,
    pub contents: Contents,
}

#[derive(Clone, Copy)]
pub(super) enum Contents {
    /// This many words that may be references.
    Words(u32),
    /// A dict's table.
    Table,
    /// An instance's attributes, from Python 3.11 on.
    Values,
}

impl Buffer {
    /// Where it has its references. The rest of the block may have stale ones, from its earlier uses.
    pub fn references(&self, memory: &dyn TargetMemory, layout: &Layout) -> Option<AddrRange> {
        let words = |start: u64, count: u64| Some(start..start + 8 * count);
        match self.contents {
            Contents::Words(count) => words(self.address, count.into()),
            Contents::Table => Some(Entries::read(memory, layout, self.address)?.range()),
            // They follow a word that starts with their capacity.
            Contents::Values if layout.image.minor >= 13 => words(self.address + 8, memory.u8_at(self.address)?.into()),
            Contents::Values => {
                // Counting backwards from them come a byte of size, the number of those that are set, and their places.
                let mut places = vec![0; memory.u8_at(self.address - 2)?.into()];
                memory.read_exact(self.address - 2 - places.len() as u64, &mut places)?;
                words(self.address, places.into_iter().max().map_or(0, |last| u64::from(last) + 1))
            }
        }
    }
}

/// A copy of one block, at that block's address.
pub(super) struct BlockCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl TargetMemory for BlockCopy<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.bytes.read(address.wrapping_sub(self.start), buffer)
    }

    fn page(&self, address: u64) -> Page {
        self.bytes.page(address.wrapping_sub(self.start))
    }
}

impl BlockCopy<'_> {
    pub fn range(&self) -> AddrRange {
        self.start..self.start + self.bytes.len() as u64
    }

    /// Its bytes within `range`.
    pub fn part(&self, range: AddrRange) -> &[u8] {
        let offset = |address: u64| address.saturating_sub(self.start).min(self.bytes.len() as u64) as usize;
        self.bytes.get(offset(range.start)..offset(range.end)).unwrap_or_default()
    }
}
