//! Lists the extents of one copy of jemalloc, in batches that bound the memory which that takes.

use std::collections::BTreeSet;

use memsampler_facts::AddrRange;
use memsampler_process::{TargetMemory, TargetView};

use super::base::BaseBlocks;
use super::extent::{Extent, Format, Record};
use super::rtree::{Element, RECORD_ALIGNMENT, Rtree};
use crate::heaps::memory::Memory;
use crate::heaps::ranges;
use crate::heaps::window::Window;

const BATCH_SIZE: usize = 1 << 16;
/// The format is sought among this many extents at a time, until that many slabs prove it.
const SAMPLE_SIZE: usize = 1024;
const PROVING_SLABS: usize = 16;
/// The most looks, in one scan, for an extent that was split or merged while its batch was read.
const MAX_SECOND_LOOKS: usize = 1 << 14;

/// The target during one reading.
pub(super) struct Target<'reading> {
    pub(super) view: &'reading TargetView<'reading>,
    pub(super) memory: Memory<'reading>,
    pub(super) anonymous: Vec<AddrRange>,
    pub(super) base: BaseBlocks,
}

impl<'reading> Target<'reading> {
    pub(super) fn new(view: &'reading TargetView<'reading>) -> Self {
        let memory = Memory::new(view);
        let anonymous = memory.anonymous();
        let base = BaseBlocks::find(&memory, &anonymous);
        Self { view, memory, anonymous, base }
    }
}

/// The format of the records that `tree` leads to, and whether enough slabs prove it.
pub(super) fn find_format(target: &Target, tree: Rtree) -> Option<(Format, bool)> {
    let leaves = tree.leaves(&target.memory, &target.base);
    let mut elements = leaves.into_iter().flat_map(|leaf| tree.elements(&target.memory, leaf)).peekable();
    let mut best: Option<(Format, usize)> = None;
    while elements.peek().is_some() && best.is_none_or(|(_, slabs)| slabs < PROVING_SLABS) {
        let sample = elements.by_ref().take(SAMPLE_SIZE).collect();
        let records = read_records(target, tree, sample, &mut BTreeSet::new());
        let found = Format::detect(&records, tree.geometry.page_size());
        best = found.into_iter().chain(best).max_by_key(|&(_, slabs)| slabs);
    }
    best.map(|(format, slabs)| (format, slabs >= PROVING_SLABS))
}

pub(super) struct Scan<'reading> {
    target: &'reading Target<'reading>,
    tree: Rtree,
    format: Format,
    /// The arenas that hold the tree's leaves or its records, as [`BaseBlocks::arena_of`] gives them.
    pub(super) arenas: BTreeSet<u64>,
    /// The arena that holds the leaves, which is number 0.
    pub(super) first_arena: Option<u64>,
    /// Where the last extent ended.
    end: u64,
    second_looks: usize,
}

impl<'reading> Scan<'reading> {
    pub(super) fn new(target: &'reading Target<'reading>, tree: Rtree, format: Format) -> Self {
        Self { target, tree, format, arenas: BTreeSet::new(), first_arena: None, end: 0, second_looks: 0 }
    }

    /// Gives `visit` disjoint extents in order of address, until it returns false. Returns `None` if the tree is gone,
    /// or if reading it cost too much.
    pub(super) fn run(&mut self, mut visit: impl FnMut(&[Extent]) -> bool) -> Option<()> {
        let Self { target, tree, format, .. } = *self;
        let leaves = tree.leaves(&target.memory, &target.base);
        self.first_arena = target.base.arena_of(leaves.first()?.0);
        self.arenas.extend(self.first_arena);
        let mut elements = leaves.into_iter().flat_map(|leaf| tree.elements(&target.memory, leaf)).peekable();
        while elements.peek().is_some() {
            let records = read_records(target, tree, elements.by_ref().take(BATCH_SIZE).collect(), &mut self.arenas);
            let mut extents: Vec<Extent> = records.iter().filter_map(|&(record, _)| format.decode(record)).collect();
            extents.sort_unstable_by_key(|extent| extent.range.start);
            let limit = elements.peek().map_or(u64::MAX, |next| next.page);
            if !visit(&self.mend(extents, limit)) {
                break;
            }
        }
        (!target.memory.is_exhausted()).then_some(())
    }

    /// Drops the extents that overlap, and looks again wherever one is not followed by another.
    fn mend(&mut self, extents: Vec<Extent>, limit: u64) -> Vec<Extent> {
        let mut mended = Vec::with_capacity(extents.len());
        for extent in extents {
            self.fill_gap(extent.range.start, &mut mended);
            self.add(extent, &mut mended);
        }
        self.fill_gap(limit, &mut mended);
        mended
    }

    fn fill_gap(&mut self, limit: u64, mended: &mut Vec<Extent>) {
        while self.end < limit && self.second_looks < MAX_SECOND_LOOKS {
            self.second_looks += 1;
            let Some(extent) = self.extent_starting_at(self.end) else { return };
            if !self.add(extent, mended) {
                return;
            }
        }
    }

    fn extent_starting_at(&self, page: u64) -> Option<Extent> {
        let memory = self.target.view.memory;
        let at = self.tree.record_at(memory, page).filter(|&at| self.target.base.holds(at, RECORD_ALIGNMENT))?;
        self.format.decode(read_record(memory, at)?).filter(|extent| extent.range.start == page)
    }

    /// Takes the extent if it lies beyond the last one, in memory that was mapped when the reading began.
    fn add(&mut self, mut extent: Extent, mended: &mut Vec<Extent>) -> bool {
        if !extent.is_active() {
            extent.range.start = extent.range.start.max(self.end);
        }
        let Some(area) = ranges::containing(&self.target.anonymous, extent.range.start) else { return false };
        if !extent.is_active() {
            extent.range.end = extent.range.end.min(area.end);
        }
        let fits = self.end <= extent.range.start && extent.range.end <= area.end && !extent.range.is_empty();
        if fits {
            self.end = extent.range.end;
            mended.push(extent);
        }
        fits
    }
}

pub(super) fn read_record(memory: &dyn TargetMemory, at: u64) -> Option<Record> {
    let mut words = [[0; 8]; 3];
    memory.read_exact(at, words.as_flattened_mut())?;
    let [bits, address, size] = words.map(u64::from_ne_bytes);
    Some(Record { at, bits, address, size })
}

/// The record of each extent that starts at one of `elements`, with its class as the tree has it. Adds the arenas that
/// hold them to `arenas`.
fn read_records(
    target: &Target,
    tree: Rtree,
    mut elements: Vec<Element>,
    arenas: &mut BTreeSet<u64>,
) -> Vec<(Record, u32)> {
    // In this order, a few large reads serve them all.
    elements.sort_unstable_by_key(|element| element.record);
    let page_size = tree.geometry.page_size();
    let mut window = Window::new(&target.memory);
    let mut block = 0..0;
    let mut records = Vec::with_capacity(elements.len());
    for Element { page, record: at, class_field } in elements {
        if !block.contains(&at) {
            let Some(found) = ranges::containing(&target.base.ranges, at) else { continue };
            block = found.clone();
            arenas.extend(target.base.arena_of(at));
        }
        if let Some(([bits, address], [size, _])) = window.pair(at).zip(window.pair(at + 16))
            && address & !(page_size - 1) == page
        {
            records.push((Record { at, bits, address, size }, class_field));
        }
    }
    records
}
