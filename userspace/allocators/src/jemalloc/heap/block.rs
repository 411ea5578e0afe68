//! Whether the allocator's records prove that a block has been freed.

use memsampler_process::TargetMemory;

use super::extent::{BITMAP, Contents, Format};
use super::rtree::{Geometry, Rtree};
use super::scan;
use crate::heaps::inspector::BlockState;
use crate::heaps::memory::ADDRESS_LIMIT;

/// All that it takes to check the blocks of one heap.
#[derive(Debug, Clone, Copy)]
pub(super) struct Checker {
    pub(super) tree: Rtree,
    pub(super) format: Format,
}

/// Every kind of build that can be read.
pub(super) fn builds() -> impl Iterator<Item = (Geometry, Format)> {
    Geometry::all().flat_map(|geometry| Format::all(geometry.page_size()).map(move |format| (geometry, format)))
}

impl Checker {
    /// The root's address, with the number of the kind of build in its top byte.
    pub(super) fn encode(self) -> u64 {
        let build = builds().position(|build| build == (self.tree.geometry, self.format)).unwrap_or_default();
        self.tree.root % ADDRESS_LIMIT + build as u64 * ADDRESS_LIMIT
    }

    pub(super) fn decode(encoded: u64) -> Option<Self> {
        let (geometry, format) = builds().nth((encoded / ADDRESS_LIMIT) as usize).filter(|_| encoded != 0)?;
        Some(Self { tree: Rtree { root: encoded % ADDRESS_LIMIT, geometry }, format })
    }

    /// While a block lives, its page leads to one record, which is active and has the block's bit clear. So no race
    /// can make a live block `Freed`.
    pub(super) fn state(self, memory: &dyn TargetMemory, address: u64) -> BlockState {
        match self.looks_live(memory, address % ADDRESS_LIMIT) {
            Some(true) => BlockState::MaybeLive,
            Some(false) => BlockState::Freed,
            None => BlockState::Unknown,
        }
    }

    fn looks_live(self, memory: &dyn TargetMemory, address: u64) -> Option<bool> {
        let record = self.tree.record_at(memory, address)?;
        if record == 0 {
            return Some(false);
        }
        let extent = self.format.decode(scan::read_record(memory, record)?)?;
        if !extent.range.contains(&address) {
            return Some(false);
        }
        match extent.contents {
            Contents::Slab { region_size, .. } => {
                let index = (address - extent.range.start) / u64::from(region_size);
                Some(memory.u64_at(record + BITMAP + index / 64 * 8)? >> (index % 64) & 1 == 0)
            }
            Contents::Large { .. } => Some(true),
            Contents::Unpurged | Contents::Retained => Some(false),
        }
    }
}
