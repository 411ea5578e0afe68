//! Adds up the extents of one copy of jemalloc.

use memsampler_facts::AddrRange;

use super::cache_bins::Bin;
use super::extent::{Contents, Extent, Format};
use crate::heaps::inspector::{Heap, Usage};
use crate::heaps::memory::Memory;
use crate::heaps::ranges;

#[derive(Default)]
pub(super) struct Totals {
    ranges: Vec<AddrRange>,
    usage: Usage,
}

impl Totals {
    /// `extent` lies beyond those that were added before.
    pub(super) fn add(&mut self, memory: &Memory, extent: &Extent) {
        match self.ranges.last_mut() {
            Some(last) if last.end == extent.range.start => last.end = extent.range.end,
            _ => self.ranges.push(extent.range.clone()),
        }
        let resident = memory.resident_bytes(std::slice::from_ref(&extent.range));
        let in_use = match extent.contents {
            Contents::Slab { region_size, regions, free_regions } => {
                u64::from(regions - free_regions) * u64::from(region_size)
            }
            Contents::Large { size, .. } => size,
            Contents::Unpurged | Contents::Retained => 0,
        };
        self.usage.in_use += in_use;
        // A slab's regions are handed out from its start, so its untouched pages are free ones.
        self.usage.free_resident += resident.saturating_sub(in_use);
        self.usage.trimmable += if extent.contents == Contents::Unpurged { resident } else { 0 };
        self.usage.free +=
            if extent.contents == Contents::Retained { resident } else { ranges::length(&extent.range) - in_use };
    }

    /// The address space and the usage. `cached` is what looks used to the extents, but is in a cache.
    pub(super) fn finish(
        mut self,
        memory: &Memory,
        base: Vec<AddrRange>,
        cached: Option<u64>,
    ) -> (Vec<AddrRange>, Usage) {
        let metadata = memory.resident_bytes(&base);
        let cached = cached.map(|cached| cached.min(self.usage.in_use));
        let mut usage = Usage { cached, metadata: Some(metadata), ..self.usage };
        let cached = cached.unwrap_or_default();
        // A cache may be filled with regions that were never touched, and nothing cheap tells which.
        let resident_in_use = memory.resident_bytes(&self.ranges).saturating_sub(usage.free_resident);
        let cached_resident = u128::from(cached) * u128::from(resident_in_use) / u128::from(usage.in_use.max(1));
        usage.in_use -= cached;
        usage.free += cached;
        usage.free_resident += cached_resident as u64 + metadata;
        self.ranges.extend(base);
        let ranges = ranges::merged(self.ranges);
        usage.split_resident(memory.resident_bytes(&ranges));
        (ranges, usage)
    }
}

/// Gives `heap` more blocks of the allocator's own structures.
pub(super) fn add_metadata(memory: &Memory, heap: &mut Heap, base: Vec<AddrRange>) {
    let resident = memory.resident_bytes(&ranges::without(&base, &heap.ranges));
    if let Some(usage) = &mut heap.usage {
        usage.add(Usage { free_resident: resident, metadata: Some(resident), ..Usage::default() });
    }
    heap.ranges = ranges::merged([std::mem::take(&mut heap.ranges), base].concat());
}

pub(super) fn cached_bytes(format: Format, caches: &[Vec<Bin>]) -> u64 {
    let bytes = |bin: &Bin| ranges::length(&bin.entries) / 8 * format.class_size(bin.class).unwrap_or_default();
    caches.iter().flatten().map(bytes).fold(0, u64::saturating_add)
}
