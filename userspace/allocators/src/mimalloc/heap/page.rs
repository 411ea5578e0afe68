//! A page of mimalloc, which is a run of 64 KiB slices with blocks of one size, and the layouts of its descriptor.

use memsampler_facts::AddrRange;

use crate::heaps::copy::halves;
use crate::heaps::memory::{ADDRESS_LIMIT, Memory};
use crate::heaps::slab::{FreeBlocks, Slab};

pub(super) const SLICE: u64 = 64 << 10;
/// The words of `mi_page_t` that hold all the fields that are read here, in any layout.
pub(super) const DESCRIPTOR_WORDS: usize = 10;
/// How often something that changes while it is read is tried.
pub(super) const ATTEMPTS: usize = 4;
/// A 32-bit block size stops at this value, and the block then fills its page.
const HUGE_BLOCK: u64 = 2 << 30;

/// The layout of `mi_page_t`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    /// Up to 2.1.2, which CPython has. The block size has 32 bits, and the first block's address is not stored.
    Early(Offset),
    /// The rest of version 2.
    Late,
    /// Version 3.
    Third,
}

/// The rule for the distance from the start of a page to its first block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Offset {
    /// In 2.0: so many bytes, for blocks of up to 1 KiB.
    Fixed(u64),
    /// In 2.1: a multiple of the block size.
    Blocks,
}

impl Offset {
    fn for_blocks_of(self, size: u64) -> u64 {
        match (self, size) {
            (Self::Fixed(offset), ..=1024) => offset,
            (Self::Blocks, ..=64) => 3 * size,
            (Self::Blocks, ..=512) => size,
            _ => 0,
        }
    }
}

/// The keys with which a secure or a debugging build encodes the links of a free list.
#[derive(Debug, Clone, Copy)]
pub(super) struct Keys([u64; 2]);

impl Keys {
    /// Keys are random, and the fields that other builds have in their place are pointers.
    pub(super) fn recognize(words: [u64; 2]) -> Option<Self> {
        words.iter().any(|&word| word >= ADDRESS_LIMIT).then_some(Self(words))
    }

    /// The address that `link` stands for. A list ends with a link to its `owner`.
    pub(super) fn decode(self, link: u64, owner: u64) -> u64 {
        let [first, second] = self.0;
        let address = link.wrapping_sub(first).rotate_right((first % 64) as u32) ^ second;
        if address == owner { 0 } else { address }
    }
}

/// One page of mimalloc.
#[derive(Debug, Clone)]
pub struct Page {
    /// Its slices.
    pub extent: AddrRange,
    /// The tag of its heap. CPython has 0 for plain memory, 1 for objects, 2 for objects that the collector tracks,
    /// and 3 for those that also have a pre-header.
    pub tag: u8,
    /// The number of blocks that the program holds.
    pub held: u64,
    /// The blocks that have been carved out so far.
    pub(super) slab: Slab,
    /// The held blocks, and those that other threads have freed since the owner last looked.
    pub(super) used: u64,
    /// The list of the latter.
    pub(super) thread_free: u64,
    /// In version 2, the address of its `mi_heap_t`, unless it is abandoned.
    pub(super) heap: u64,
    pub(super) keys: Option<Keys>,
    /// The number of blocks that it has room for.
    reserved: u64,
    own_lists: [u64; 2],
    descriptor: u64,
    layout: Layout,
}

/// The fields of a descriptor that are in different places in each layout.
struct Fields {
    start: u64,
    block_size: u64,
    used: u64,
    /// The capacity, with the reserved count above it.
    counts: u64,
    own_lists: [u64; 2],
    thread_free: u64,
    heap: u64,
    tag: u64,
    keys: Option<Keys>,
}

impl Fields {
    fn early(words: &[u64; DESCRIPTOR_WORDS], extent: &AddrRange, offset: Offset) -> Self {
        let (used, block_size) = halves(words[3]);
        let keys = Keys::recognize([words[5], words[6]]);
        let after_keys = if keys.is_some() { 7 } else { 5 };
        Self {
            start: extent.start + offset.for_blocks_of(block_size),
            block_size: if block_size >= HUGE_BLOCK { extent.end - extent.start } else { block_size },
            used,
            counts: words[1] >> 16,
            own_lists: [words[2], words[4]],
            thread_free: words[after_keys],
            heap: words[after_keys + 1],
            tag: (words[1] >> 3) & 0xf,
            keys,
        }
    }

    fn late(words: &[u64; DESCRIPTOR_WORDS], next_word: u64) -> Self {
        let keys = Keys::recognize([words[7], words[8]]);
        Self {
            start: words[6],
            block_size: words[5],
            used: words[4] & 0xffff,
            counts: words[1] >> 16,
            own_lists: [words[2], words[3]],
            thread_free: if keys.is_some() { words[9] } else { words[7] },
            heap: if keys.is_some() { next_word } else { words[8] },
            tag: (words[4] >> 24) & 0xff,
            keys,
        }
    }

    fn third(words: &[u64; DESCRIPTOR_WORDS], extent: &AddrRange, descriptor: u64) -> Self {
        // Up to 3.1, a word with two small fields comes before the keys.
        let keys_at = if words[7] <= 0xffff { 8 } else { 7 };
        Self {
            // From 3.4, the start is stored as a distance in words.
            start: if extent.contains(&words[6]) { words[6] } else { descriptor + 8 * halves(words[6]).0 },
            block_size: words[5],
            used: words[2] & 0xffff,
            counts: words[2] >> 16,
            own_lists: [words[1], words[3]],
            thread_free: words[4],
            heap: 0,
            tag: 0,
            keys: Keys::recognize([words[keys_at], words[keys_at + 1]]),
        }
    }
}

impl Page {
    /// The size of each of its blocks.
    pub fn block_size(&self) -> u64 {
        self.slab.block_size
    }

    /// Parses the `words` at the address `descriptor`. Returns `None` if they do not describe a page in `extent`.
    pub(super) fn parse(layout: Layout, descriptor: u64, words: &[u64], extent: AddrRange) -> Option<Self> {
        let (first, rest) = words.split_first_chunk()?;
        let fields = match layout {
            Layout::Early(offset) => Fields::early(first, &extent, offset),
            Layout::Late => Fields::late(first, rest.first().copied().unwrap_or(0)),
            Layout::Third => Fields::third(first, &extent, descriptor),
        };
        let capacity = fields.counts as u16;
        let reserved = (fields.counts >> 16) & 0xffff;
        let end = fields.block_size.checked_mul(reserved)?.checked_add(fields.start)?;
        let fits = fields.block_size >= 8 && extent.contains(&fields.start) && end <= extent.end;
        let counts_agree = fields.used <= capacity.into() && u64::from(capacity) <= reserved && reserved > 0;
        (fits && counts_agree).then_some(Self {
            extent,
            tag: fields.tag as u8,
            held: fields.used,
            slab: Slab { start: fields.start, block_size: fields.block_size, count: capacity },
            used: fields.used,
            // The low bits are flags.
            thread_free: fields.thread_free & !3,
            heap: fields.heap,
            keys: fields.keys,
            reserved,
            own_lists: fields.own_lists,
            descriptor,
            layout,
        })
    }

    /// Whether each list starts at a block. That fails for a layout that only looks like the right one.
    pub(super) fn lists_start_at_blocks(&self) -> bool {
        let heads = self.own_lists.iter().chain([&self.thread_free]);
        heads.filter(|&&head| head != 0).all(|&head| self.slab.index_of(head).is_some())
    }

    /// The versions of mimalloc that have its layout.
    pub(super) fn versions(&self) -> &'static str {
        match self.layout {
            Layout::Early(Offset::Fixed(_)) => "2.0",
            Layout::Early(Offset::Blocks) => "2.1",
            Layout::Late => "2.1.4 or later",
            Layout::Third => "3",
        }
    }

    /// Whether no further block would fit.
    pub(super) fn fills_extent(&self) -> bool {
        (self.extent.end - self.slab.start) / self.slab.block_size == self.reserved
    }

    fn next_block(&self, link: u64) -> u64 {
        self.keys.map_or(link, |keys| keys.decode(link, self.descriptor))
    }

    /// The length of the list of blocks that other threads have freed.
    pub(super) fn count_thread_free(&self, memory: &Memory) -> Option<u64> {
        FreeBlocks::new(memory, self.slab).follow(self.thread_free, |link| self.next_block(link))
    }

    /// Finds its free blocks. `delayed` are the sorted blocks that wait in a heap's list. Returns `None` if the page
    /// keeps changing.
    pub(super) fn free_blocks<'memory>(
        &self,
        memory: &'memory Memory<'memory>,
        delayed: &[u64],
    ) -> Option<FreeBlocks<'memory>> {
        let mut free = (0..ATTEMPTS).find_map(|_| self.read_again(memory)?.follow_lists(memory))?;
        for &block in self.slab.select(delayed) {
            // The owner may have moved it to one of the lists since.
            let _ = free.insert(block);
        }
        Some(free)
    }

    fn read_again(&self, memory: &Memory) -> Option<Self> {
        let words: [u64; DESCRIPTOR_WORDS] = memory.words(self.descriptor)?;
        let page = Self::parse(self.layout, self.descriptor, &words, self.extent.clone())?;
        (page.block_size() == self.block_size()).then_some(page)
    }

    fn follow_lists<'memory>(&self, memory: &'memory Memory<'memory>) -> Option<FreeBlocks<'memory>> {
        if self.used == 0 {
            return Some(FreeBlocks::new(memory, Slab { count: 0, ..self.slab }));
        }
        let mut free = FreeBlocks::new(memory, self.slab);
        let mut length = 0;
        for head in self.own_lists {
            length += free.follow(head, |link| self.next_block(link))?;
        }
        free.follow(self.thread_free, |link| self.next_block(link))?;
        (length + self.used == u64::from(self.slab.count)).then_some(free)
    }
}

/// What has been found of a heap.
#[derive(Debug, Default)]
pub(super) struct Parts {
    pub(super) pages: Vec<Page>,
    /// The address space. What is in none of the other lists is free.
    pub(super) ranges: Vec<AddrRange>,
    pub(super) metadata: Vec<AddrRange>,
    pub(super) unread: Vec<AddrRange>,
}
