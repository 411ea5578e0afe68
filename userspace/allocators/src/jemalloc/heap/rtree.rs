//! The radix tree that leads from a page to the record of its extent (`rtree_t`).

use memsampler_process::{Page, TargetMemory};

use super::base::BaseBlocks;
use super::words;
use crate::heaps::memory::Memory;

/// Records are aligned to at least this, and the bits below hold flags.
pub(super) const RECORD_ALIGNMENT: u64 = 64;

/// The shape of the tree, which follows from two settings of the build.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Geometry {
    /// `LG_VADDR`, which on x86-64 is that of the machine that built jemalloc.
    pub(super) address_bits: u32,
    /// `LG_PAGE`, which may be more than the kernel's.
    pub(super) page_bits: u32,
}

/// What a leaf says of one page.
#[derive(Debug, Clone, Copy)]
pub(super) struct Element {
    pub(super) page: u64,
    pub(super) record: u64,
    /// The extent's size class. In a wide element of 5.3 it has five flags below it.
    pub(super) class_field: u32,
}

impl Geometry {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        [48, 57, 52].into_iter().flat_map(|address_bits| [12, 16, 14].map(|page_bits| Self { address_bits, page_bits }))
    }

    pub(super) fn page_size(self) -> u64 {
        1 << self.page_bits
    }

    pub(super) fn leaf_level(self) -> usize {
        if self.address_bits - self.page_bits <= 36 { 1 } else { 2 }
    }

    /// The number of an address's bits that choose the slot at `level`. The lower levels get the remainder.
    fn bits(self, level: usize) -> u32 {
        (self.address_bits - self.page_bits + level as u32) / (self.leaf_level() as u32 + 1)
    }

    fn shift(self, level: usize) -> u32 {
        self.page_bits + (level + 1..=self.leaf_level()).map(|lower| self.bits(lower)).sum::<u32>()
    }

    /// Whether an address leaves no room for the size class in the same word.
    fn is_wide(self) -> bool {
        self.address_bits > 56
    }

    fn slot_size(self, level: usize) -> u64 {
        if level == self.leaf_level() && self.is_wide() { 16 } else { 8 }
    }

    pub(super) fn node_size(self, level: usize) -> u64 {
        self.slot_size(level) << self.bits(level)
    }

    /// The offset of the slot for `address` in a node at `level`.
    pub(super) fn offset(self, level: usize, address: u64) -> u64 {
        (address >> self.shift(level)) % (1 << self.bits(level)) * self.slot_size(level)
    }

    pub(super) fn record(self, word: u64) -> u64 {
        word % (1 << self.address_bits) / RECORD_ALIGNMENT * RECORD_ALIGNMENT
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Rtree {
    /// The address of the top node, which is in the allocator's static data.
    pub(super) root: u64,
    pub(super) geometry: Geometry,
}

impl Rtree {
    /// The record for the page of `address`, which is 0 if there is none. Returns `None` if the tree is out of reach.
    ///
    /// Each page of a slab has an element, but of any other extent only the first and the last.
    pub(super) fn record_at(self, memory: &dyn TargetMemory, address: u64) -> Option<u64> {
        let mut node = self.root;
        for level in 0..=self.geometry.leaf_level() {
            let slot = node.checked_add(self.geometry.offset(level, address))?;
            node = memory.u64_at(slot).or_else(|| (memory.page(slot) == Page::Absent).then_some(0))?;
            if node == 0 {
                break;
            }
        }
        Some(self.geometry.record(node))
    }

    /// Each leaf, with the first address that it covers, in order.
    pub(super) fn leaves(self, memory: &Memory, base: &BaseBlocks) -> Vec<(u64, u64)> {
        let geometry = self.geometry;
        let room: u64 = base.ranges.iter().map(|block| block.end - block.start).sum();
        let mut nodes = vec![(self.root, 0)];
        for level in 0..geometry.leaf_level() {
            let child_size = geometry.node_size(level + 1);
            let children = nodes.into_iter().flat_map(|(node, first): (u64, u64)| {
                let slots = words::nonzero(memory, node..node + geometry.node_size(level));
                slots.map(move |(slot, child)| (child, first + (((slot - node) / 8) << geometry.shift(level))))
            });
            let children = children.filter(|&(child, _)| is_node(base, child, child_size));
            nodes = children.take((room / child_size) as usize).collect();
        }
        nodes
    }

    /// The elements of a leaf, in order, except those that only repeat the record before.
    pub(super) fn elements(self, memory: &Memory, (leaf, first): (u64, u64)) -> impl Iterator<Item = Element> {
        let geometry = self.geometry;
        let slot_size = geometry.slot_size(geometry.leaf_level());
        let mut words = words::nonzero(memory, leaf..leaf + geometry.node_size(geometry.leaf_level())).peekable();
        let mut previous = 0;
        std::iter::from_fn(move || {
            loop {
                let (slot, word) = words.next()?;
                let record = geometry.record(word);
                if record == 0 || record == previous || slot & (slot_size - 1) != 0 {
                    continue;
                }
                previous = record;
                let class_field = match geometry.is_wide() {
                    true => words.next_if(|&(next, _)| next == slot + 8).map_or(0, |(_, word)| word as u32),
                    false => (word >> geometry.address_bits) as u32,
                };
                let page = first + (((slot - leaf) / slot_size) << geometry.page_bits);
                return Some(Element { page, record, class_field });
            }
        })
    }
}

/// Whether there could be a node of this size at `address`.
pub(super) fn is_node(base: &BaseBlocks, address: u64, size: u64) -> bool {
    address.is_multiple_of(RECORD_ALIGNMENT) && base.holds(address, size)
}
