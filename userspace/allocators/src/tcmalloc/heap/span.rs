//! A span, which is a run of tcmalloc's pages: free, one large block, or small blocks of one class.

use memsampler_facts::AddrRange;

use super::classes::Classes;
use crate::heaps::memory::Memory;
use crate::heaps::slab::{FreeBlocks, Slab};

pub(super) const SPAN_WORDS: usize = 6;
/// tcmalloc's page map covers addresses of this many bits.
pub(super) const ADDRESS_BITS: u32 = 48;
const ATTEMPTS: usize = 4;

#[derive(Debug, Clone)]
pub(super) struct Span {
    /// The address of its `Span`.
    pub(super) descriptor: u64,
    pub(super) extent: AddrRange,
    /// Its blocks. A free span has none.
    pub(super) slab: Slab,
    /// The blocks that the program or a cache has.
    pub(super) handed_out: u64,
    free_list: u64,
}

impl Span {
    pub(super) fn read(memory: &Memory, classes: &Classes, descriptor: u64) -> Option<Self> {
        Self::parse(classes, descriptor, memory.words(descriptor)?)
    }

    pub(super) fn parse(classes: &Classes, descriptor: u64, words: [u64; SPAN_WORDS]) -> Option<Self> {
        let [first_page, pages, _next, _previous, objects, bits] = words;
        let end_page = first_page.checked_add(pages).filter(|end| end >> (ADDRESS_BITS - classes.page_shift) == 0)?;
        let extent = first_page << classes.page_shift..end_page << classes.page_shift;
        let size = Some(extent.end - extent.start).filter(|&size| size > 0)?;
        let references = bits & 0xffff;
        let class_number = (bits >> 16) & 0xff;
        let location = (bits >> 24) & 3;
        let (block_size, count, handed_out, free_list) = match (location, class_number) {
            (0, 0) => (size, 1, 1, 0),
            (0, _) => {
                let class = classes.get(class_number as usize).filter(|class| class.pages == pages)?;
                (class.block_size, u16::try_from(size / class.block_size).ok()?, references, objects)
            }
            // It is free, and either still in RAM or given back.
            (1 | 2, _) => (size, 0, 0, 0),
            _ => return None,
        };
        let slab = Slab { start: extent.start, block_size, count };
        (handed_out <= count.into()).then_some(Self { descriptor, extent, slab, handed_out, free_list })
    }

    /// Reads it again, with its own list of free blocks. Returns `None` if it keeps changing.
    pub(super) fn free_blocks<'memory>(
        &self,
        memory: &'memory Memory<'memory>,
        classes: &Classes,
    ) -> Option<FreeBlocks<'memory>> {
        if self.handed_out == u64::from(self.slab.count) {
            return Some(FreeBlocks::new(memory, self.slab));
        }
        (0..ATTEMPTS).find_map(|_| {
            let span = Self::read(memory, classes, self.descriptor).filter(|span| span.slab == self.slab)?;
            let mut free = FreeBlocks::new(memory, span.slab);
            let length = free.follow(span.free_list, |link| link)?;
            (length + span.handed_out == u64::from(span.slab.count)).then_some(free)
        })
    }
}
