//! Finds each copy of jemalloc by the root of its radix tree, which no build exports.

use memsampler_facts::AddrRange;
use memsampler_process::Mapping;

use super::base::BaseBlocks;
use super::rtree::{self, Geometry, RECORD_ALIGNMENT, Rtree};
use super::words;
use crate::heaps::memory::{Memory, may_be_heap};

/// The smallest root takes this much.
const MIN_DATA: u64 = 64 << 10;
/// The kernel may merge static data with any amount of other memory.
const MAX_DATA: u64 = 128 << 20;
/// How many slots of a node are tried, before it is taken for something else.
const SLOTS_TO_TRY: usize = 16;
/// A program may hold any number of pointers to the allocator's structures.
const MAX_CANDIDATES: usize = 1024;
/// Nothing is mapped below this.
const MIN_POINTER: u64 = 1 << 16;

/// The zero-filled static data of one file.
#[derive(Debug, Clone)]
pub(super) struct StaticData<'target> {
    /// The file's writable mapping, in whose last page the data begins.
    pub(super) file: &'target Mapping,
    pub(super) range: AddrRange,
}

/// The static data that is large enough to hold a root.
pub(super) fn static_data(mappings: &[Mapping], page_size: u64) -> Vec<StaticData<'_>> {
    let files = mappings.iter().enumerate().filter(|(_, mapping)| mapping.writable && mapping.is_private_file());
    let areas = files.map(|(index, file)| {
        let mut end = file.end;
        for next in mappings[index + 1..].iter().take_while(|next| next.writable && may_be_heap(next)) {
            if next.start != end {
                break;
            }
            end = next.end;
        }
        StaticData { file, range: file.end.saturating_sub(page_size)..end.min(file.end.saturating_add(MAX_DATA)) }
    });
    areas.filter(|data| data.range.end - data.range.start >= MIN_DATA).collect()
}

/// Every tree whose root is in `data`.
pub(super) fn trees(memory: &Memory, base: &BaseBlocks, data: &AddrRange) -> Vec<Rtree> {
    let mut found: Vec<Rtree> = Vec::new();
    let is_candidate = |&(slot, node): &(u64, u64)| rtree::is_node(base, node, 1) && !base.holds(slot, 1);
    for (slot, node) in words::nonzero(memory, data.clone()).filter(is_candidate).take(MAX_CANDIDATES) {
        let root_of = |tree: &Rtree| tree.root..tree.root + tree.geometry.node_size(0);
        if found.iter().any(|tree| root_of(tree).contains(&slot)) {
            continue;
        }
        let mut trees = Geometry::all().filter_map(|geometry| {
            let covered = covered_address(memory, base, geometry, 1, node)?;
            Some(Rtree { root: slot.checked_sub(geometry.offset(0, covered))?, geometry })
        });
        found.extend(trees.find(|tree| data.start <= tree.root && root_of(tree).end <= data.end));
    }
    found
}

/// An address that `node` covers, if it is a node at `level` of a tree with this geometry.
///
/// The proof is that two records hold the very addresses that lead to them.
fn covered_address(memory: &Memory, base: &BaseBlocks, geometry: Geometry, level: usize, node: u64) -> Option<u64> {
    let size = geometry.node_size(level);
    if !rtree::is_node(base, node, size) {
        return None;
    }
    let is_leaf = level == geometry.leaf_level();
    let slots = words::nonzero(memory, node..node + size).map(|(slot, word)| (slot, geometry.record(word)));
    // A node holds nothing but size classes and pointers to the allocator's own structures.
    let pointers = slots.filter(|&(_, child)| child >= MIN_POINTER);
    let pointers = pointers.take_while(|&(_, child)| base.holds(child, RECORD_ALIGNMENT));
    let mut previous = 0;
    let children = pointers.filter(|&(_, child)| std::mem::replace(&mut previous, child) != child);
    let mut proven = children.take(SLOTS_TO_TRY).filter_map(|(slot, child)| {
        let address = match is_leaf {
            true => memory.words(child + 8).map(|[address]| address)?,
            false => covered_address(memory, base, geometry, level + 1, child)?,
        };
        (address != 0 && node + geometry.offset(level, address) == slot).then_some(address)
    });
    proven.nth(usize::from(is_leaf))
}
