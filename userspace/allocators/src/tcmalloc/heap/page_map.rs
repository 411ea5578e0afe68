//! tcmalloc's page map, a tree of two levels that leads from a page to its span.
//!
//! A span is entered for its first and last page, and for every page if it has small blocks. The other entries are stale.

use memsampler_facts::AddrRange;
use memsampler_process::{CachedMemory, TargetMemory};

use super::classes::Classes;
use super::span::{ADDRESS_BITS, SPAN_WORDS, Span};
use crate::heaps::memory::Memory;
use crate::heaps::ranges;

/// With 8 KiB pages a leaf covers 2 GiB, so this is enough for 2 TiB.
const MAX_LEAVES: usize = 1024;
/// A table is copied in pieces of this many entries, which no table is shorter than.
const PIECE_ENTRIES: usize = 1 << 14;

#[derive(Debug, Clone, Copy)]
pub(super) struct PageMap {
    root: u64,
    page_shift: u32,
}

/// What a walk has found besides the spans.
#[derive(Debug, Default)]
pub(super) struct Walked {
    pub(super) leaves: Vec<AddrRange>,
    /// The pages that have an entry, but no span.
    pub(super) unread: Vec<AddrRange>,
}

impl PageMap {
    /// The map whose root has the word `leaf` at the address `slot`, if that leaf leads to `span`.
    pub(super) fn with_leaf(memory: &Memory, classes: &Classes, slot: u64, leaf: u64, span: &Span) -> Option<Self> {
        let map = Self { root: 0, page_shift: classes.page_shift };
        let (in_root, in_leaf) = map.offsets(span.extent.start);
        let [entry] = memory.words(leaf.checked_add(in_leaf)?)?;
        (entry == span.descriptor).then_some(Self { root: slot.checked_sub(in_root)?, ..map })
    }

    fn leaf_bits(self) -> u32 {
        (ADDRESS_BITS - self.page_shift).div_ceil(2)
    }

    fn root_bits(self) -> u32 {
        ADDRESS_BITS - self.page_shift - self.leaf_bits()
    }

    /// The offsets of the entries for `address` in the root and in its leaf.
    fn offsets(self, address: u64) -> (u64, u64) {
        let page = address >> self.page_shift;
        (8 * (page >> self.leaf_bits()), 8 * (page % (1 << self.leaf_bits())))
    }

    /// The span that is entered for `address`, if it does hold that address.
    pub(super) fn span_at(self, memory: &Memory, classes: &Classes, address: u64) -> Option<Span> {
        let (in_root, in_leaf) = self.offsets(address);
        let [leaf] = memory.words(self.root + in_root).filter(|_| address >> ADDRESS_BITS == 0)?;
        let [descriptor] = memory.words(leaf.checked_add(in_leaf)?).filter(|_| leaf != 0)?;
        Span::read(memory, classes, descriptor).filter(|span| span.extent.contains(&address))
    }

    /// Calls `visit` with each span, in order. Returns `None` if a part of the map itself cannot be read.
    pub(super) fn walk(
        self,
        memory: &Memory,
        target: &dyn TargetMemory,
        classes: &Classes,
        visit: &mut dyn FnMut(Span),
    ) -> Option<Walked> {
        let descriptors = CachedMemory::new(target, ranges::total(memory.resident).saturating_mul(2));
        let mut leaves = Vec::new();
        for_each_entry(memory, self.root, self.root_bits(), |index, leaf| leaves.push((index, leaf)))?;
        if leaves.len() > MAX_LEAVES {
            return None;
        }
        let mut walked = Walked::default();
        let mut covered_until = 0;
        for (leaf_index, leaf) in leaves {
            for_each_entry(memory, leaf, self.leaf_bits(), |index, descriptor| {
                let address = (leaf_index << self.leaf_bits() | index) << self.page_shift;
                if address < covered_until {
                    return;
                }
                let copied = copied_span(&descriptors, classes, descriptor).filter(|span| span.extent.start == address);
                // Spans may have been split or joined since the copies were made.
                match copied.or_else(|| self.span_at(memory, classes, address)) {
                    Some(span) if span.extent.start >= covered_until || span.slab.count == 0 => {
                        covered_until = span.extent.end;
                        visit(span);
                    }
                    _ => walked.unread.push(address..address + (1 << self.page_shift)),
                }
            })?;
            walked.leaves.push(leaf..leaf + (8 << self.leaf_bits()));
            walked.unread = ranges::merged(walked.unread);
        }
        Some(walked)
    }
}

/// Calls `visit` with the index and the value of each entry that is not null, in a table with an index of `bits` bits.
fn for_each_entry(memory: &Memory, table: u64, bits: u32, mut visit: impl FnMut(u64, u64)) -> Option<()> {
    let mut piece = vec![[0; 8]; PIECE_ENTRIES];
    for first in (0..1u64 << bits).step_by(PIECE_ENTRIES) {
        memory.read_sparse(table.checked_add(8 * first)?, piece.as_flattened_mut())?;
        let entries = (first..).zip(piece.iter().copied().map(u64::from_ne_bytes));
        entries.filter(|&(_, entry)| entry != 0).for_each(|(index, entry)| visit(index, entry));
    }
    Some(())
}

fn copied_span(descriptors: &CachedMemory<'_>, classes: &Classes, descriptor: u64) -> Option<Span> {
    let mut words = [[0; 8]; SPAN_WORDS];
    descriptors.read_exact(descriptor, words.as_flattened_mut())?;
    Span::parse(classes, descriptor, words.map(u64::from_ne_bytes))
}
