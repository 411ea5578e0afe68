//! Lists the extents of one copy of jemalloc, in batches that bound the memory which that takes.

use std::collections::BTreeSet;

use memsampler_facts::AddrRange;
use memsampler_process::{TargetMemory, TargetView};

use super::base::BaseBlocks;
use super::extent::{Extent, Format, Record, SAMPLE_SIZE};
use super::rtree::{Element, RECORD_ALIGNMENT, Rtree};
use crate::heaps::memory::Memory;
use crate::heaps::ranges;
use crate::heaps::window::Window;

const BATCH_SIZE: usize = 1 << 16;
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

pub(super) struct Scan<'reading> {
    target: &'reading Target<'reading>,
    tree: Rtree,
    /// That of the batch with the best proof so far.
    pub(super) format: Option<Format>,
    proving_slabs: usize,
    /// The arenas that hold the tree's leaves or its records, as [`BaseBlocks::arena_of`] gives them.
    pub(super) arenas: BTreeSet<u64>,
    /// The arena that holds the leaves, which is number 0.
    pub(super) first_arena: Option<u64>,
    /// Where the last extent ended.
    end: u64,
    second_looks: usize,
}

impl<'reading> Scan<'reading> {
    pub(super) fn new(target: &'reading Target<'reading>, tree: Rtree) -> Self {
        Self {
            target,
            tree,
            format: None,
            proving_slabs: 0,
            arenas: BTreeSet::new(),
            first_arena: None,
            end: 0,
            second_looks: 0,
        }
    }

    /// Gives `visit` disjoint extents in order of address, until it returns false. Returns `None` if their format is
    /// unknown, or if reading them cost too much.
    pub(super) fn run(&mut self, mut visit: impl FnMut(Format, &[Extent]) -> bool) -> Option<()> {
        let Target { memory, base, .. } = self.target;
        let tree = self.tree;
        let leaves = tree.leaves(memory, base);
        self.first_arena = base.arena_of(leaves.first()?.0);
        self.arenas.extend(self.first_arena);
        let mut elements = leaves.into_iter().flat_map(|leaf| tree.elements(memory, leaf)).peekable();
        while elements.peek().is_some() {
            let records = self.read_records(elements.by_ref().take(BATCH_SIZE).collect());
            let format = self.update_format(&records)?;
            let mut extents: Vec<Extent> = records.iter().filter_map(|&(record, _)| format.decode(record)).collect();
            extents.sort_unstable_by_key(|extent| extent.range.start);
            let limit = elements.peek().map_or(u64::MAX, |next| next.page);
            if !visit(format, &self.mend(format, extents, limit)) {
                break;
            }
        }
        (!memory.is_exhausted() && self.format.is_some()).then_some(())
    }

    /// Reads in order of the records' own addresses, so that a few large reads serve them all.
    fn read_records(&mut self, mut elements: Vec<Element>) -> Vec<(Record, u32)> {
        elements.sort_unstable_by_key(|element| element.record);
        let page_size = self.tree.geometry.page_size();
        let mut window = Window::new(&self.target.memory);
        let mut block = 0..0;
        let mut records = Vec::with_capacity(elements.len());
        for Element { page, record: at, class_field } in elements {
            if !block.contains(&at) {
                let Some(found) = ranges::containing(&self.target.base.ranges, at) else { continue };
                block = found.clone();
                self.arenas.extend(self.target.base.arena_of(at));
            }
            if let Some(([bits, address], [size, _])) = window.pair(at).zip(window.pair(at + 16))
                && address & !(page_size - 1) == page
            {
                records.push((Record { at, bits, address, size }, class_field));
            }
        }
        records
    }

    fn update_format(&mut self, records: &[(Record, u32)]) -> Option<Format> {
        if self.proving_slabs < SAMPLE_SIZE / 2
            && let Some((format, slabs)) = Format::detect(records, self.tree.geometry.page_size())
            && (self.format.is_none() || slabs > self.proving_slabs)
        {
            self.format = Some(format);
            self.proving_slabs = slabs;
        }
        self.format
    }

    /// Drops the extents that overlap, and looks again wherever one is not followed by another.
    fn mend(&mut self, format: Format, extents: Vec<Extent>, limit: u64) -> Vec<Extent> {
        let mut mended = Vec::with_capacity(extents.len());
        for extent in extents {
            self.fill_gap(format, extent.range.start, &mut mended);
            self.add(extent, &mut mended);
        }
        self.fill_gap(format, limit, &mut mended);
        mended
    }

    fn fill_gap(&mut self, format: Format, limit: u64, mended: &mut Vec<Extent>) {
        while self.end < limit && self.second_looks < MAX_SECOND_LOOKS {
            self.second_looks += 1;
            let Some(extent) = self.extent_starting_at(format, self.end) else { return };
            if !self.add(extent, mended) {
                return;
            }
        }
    }

    fn extent_starting_at(&self, format: Format, page: u64) -> Option<Extent> {
        let memory = self.target.view.memory;
        let at = self.tree.record_at(memory, page).filter(|&at| self.target.base.holds(at, RECORD_ALIGNMENT))?;
        format.decode(read_record(memory, at)?).filter(|extent| extent.range.start == page)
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
