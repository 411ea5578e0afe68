//! Where a target's heaps lie, and so which of its memory is outside them.

use memsampler_allocators::heaps::BlockListing;
use memsampler_facts::AddrRange;
use memsampler_process::{Mapping, TargetView};

use crate::ranges;

/// The allocators' memory at one listing of their blocks.
pub(crate) struct MallocLayout {
    /// Where a pointer holds a block only if it lies in another block: the heaps, and the allocators' own structures.
    pub covered: Vec<AddrRange>,
    /// The resident bytes whose blocks are missing.
    pub unread: u64,
    pub knows_caches: bool,
}

impl MallocLayout {
    /// `heaps` is the allocators' address space. `listed` is where blocks were found.
    pub fn new(target: &TargetView<'_>, heaps: &[Vec<AddrRange>], listings: &[BlockListing], listed: &Listed) -> Self {
        let mut unread: Vec<_> = listings.iter().flat_map(|listing| listing.unread.iter().cloned()).collect();
        // An allocator that lists nothing may just be unable to.
        let seen = ranges::merged(listed.0.clone());
        let has_blocks = |heap: &[AddrRange]| heap.iter().any(|range| ranges::bytes_within(&seen, range.clone()) > 0);
        unread.extend(heaps.iter().filter(|heap| !has_blocks(heap)).flatten().cloned());
        let unread = ranges::merged(unread);
        let metadata = listings.iter().flat_map(|listing| listing.metadata.iter());
        let all = ranges::merged(heaps.iter().flatten().chain(metadata).cloned().collect());
        let listed_heaps = heaps.iter().filter(|heap| has_blocks(heap)).count();
        Self {
            covered: all.into_iter().flat_map(|range| ranges::outside(&unread, range)).collect(),
            unread: unread.iter().map(|range| ranges::bytes_within(target.resident, range.clone())).sum(),
            knows_caches: listings.iter().filter(|listing| listing.knows_caches).count() >= listed_heaps,
        }
    }
}

/// A sample of the listed blocks: one for each megabyte that the listing enters.
#[derive(Default)]
pub(crate) struct Listed(Vec<AddrRange>);

impl Listed {
    #[inline]
    pub fn add(&mut self, block: &AddrRange) {
        if self.0.last().is_none_or(|last| last.start >> 20 != block.start >> 20) && self.0.len() < 1 << 20 {
            self.0.push(block.clone());
        }
    }
}

/// Whether reading a mapping could have an effect, as reading a device's registers has, or it is the kernel's own.
pub(crate) fn is_device(mapping: &Mapping) -> bool {
    let is_memory = ["/dev/shm/", "/dev/zero", "/dev/hugepages/"].iter().any(|path| mapping.name.starts_with(path));
    (mapping.name.starts_with("/dev/") && !is_memory)
        || mapping.name.starts_with("/sys/")
        || mapping.name.starts_with("[v")
        || mapping.name.starts_with("[uprobes")
}

/// The resident parts of `mapping` that lie outside `excluded`.
pub(crate) fn resident_outside(target: &TargetView<'_>, mapping: &Mapping, excluded: &[AddrRange]) -> Vec<AddrRange> {
    let runs = ranges::within(target.resident, mapping.start..mapping.end);
    runs.flat_map(|run| ranges::outside(excluded, run)).collect()
}
