//! Sums each owner's bytes.

use std::collections::BTreeMap;

use memsampler_allocators::heaps::Usage;
use memsampler_facts::ledger::{Holding, Owner};
use memsampler_facts::{AddrRange, Area, MemoryScan, RangeMap};
use memsampler_process::{FileId, Mapping, MappingUsage};
use memsampler_runtimes::api::resident_memory::{bytes_within, runs_within};
use memsampler_runtimes::regions::is_code_file;

/// What one area adds to its owner's holding. A second view of the same memory adds nothing.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct PageCounts {
    reserved: u64,
    committed: u64,
    resident: u64,
    proportional: u64,
    swap: u64,
    huge: u64,
    lazy_free: u64,
    /// The bytes that [`crate::lazy_free::locate`] found here. When an area is split, `lazy_free` is divided in
    /// proportion to these.
    looks_lazy: u64,
    hugetlb: u64,
}

pub(crate) fn scaled(value: u64, part: u64, whole: u64) -> u64 {
    (u128::from(value) * u128::from(part.min(whole)) / u128::from(whole.max(1))) as u64
}

impl PageCounts {
    fn of(mapping: &Mapping, lazy: &[AddrRange]) -> Self {
        let MappingUsage { resident, proportional, swap, huge, lazy_free, hugetlb, .. } = mapping.usage;
        let reserved = mapping.size();
        let committed = if mapping.accessible() { reserved } else { 0 };
        let looks_lazy = bytes_within(lazy, &(mapping.start..mapping.end));
        Self { reserved, committed, resident, proportional, swap, huge, lazy_free, looks_lazy, hugetlb }
    }

    /// Makes the counts for a part of this area. The kernel counts shared, swapped, huge and lazily freed pages only per
    /// mapping, so the part gets a proportional share.
    fn part(&self, reserved: u64, committed: u64, resident: u64) -> Self {
        Self {
            reserved,
            committed,
            resident,
            proportional: scaled(self.proportional, resident, self.resident),
            swap: scaled(self.swap, committed.saturating_sub(resident), self.committed.saturating_sub(self.resident)),
            huge: scaled(self.huge, resident, self.resident),
            lazy_free: scaled(self.lazy_free, resident, self.resident),
            looks_lazy: 0,
            hugetlb: scaled(self.hugetlb, committed, self.committed),
        }
    }

    fn within(&self, range: &AddrRange, resident: &[AddrRange], lazy: &[AddrRange]) -> Self {
        let size = range.end - range.start;
        if size == self.reserved {
            return *self;
        }
        let present = bytes_within(resident, range);
        let mut part = self.part(size, size.min(self.committed), present.min(self.resident));
        part.hugetlb = present.min(self.hugetlb);
        if self.looks_lazy > 0 {
            part.looks_lazy = bytes_within(lazy, range);
            part.lazy_free = scaled(self.lazy_free, part.looks_lazy, self.looks_lazy).min(part.resident);
        }
        part
    }

    fn combine(&mut self, other: &Self, operation: fn(u64, u64) -> u64) {
        self.reserved = operation(self.reserved, other.reserved);
        self.committed = operation(self.committed, other.committed);
        self.resident = operation(self.resident, other.resident);
        self.proportional = operation(self.proportional, other.proportional);
        self.swap = operation(self.swap, other.swap);
        self.huge = operation(self.huge, other.huge);
        self.lazy_free = operation(self.lazy_free, other.lazy_free);
        self.hugetlb = operation(self.hugetlb, other.hugetlb);
    }

    fn holding(&self, owner: Owner) -> Holding {
        let Self { reserved, committed, resident, proportional, swap, huge, lazy_free, hugetlb, .. } = *self;
        Holding { owner: owner.into(), reserved, committed, resident, proportional, swap, huge, lazy_free, hugetlb }
    }
}

/// Runs of pages, each list in order.
#[derive(Default)]
pub(crate) struct PageRuns<'a> {
    pub(crate) resident: &'a [AddrRange],
    /// The resident pages that look lazily freed.
    pub(crate) lazy: &'a [AddrRange],
    /// The private copies in file mappings.
    pub(crate) copied: &'a [AddrRange],
}

/// Cuts mappings where their owner changes.
pub(crate) fn divide(mappings: &[Mapping], owned: &RangeMap<Owner>, pages: &PageRuns<'_>) -> Vec<(Area, PageCounts)> {
    let mut executable: BTreeMap<FileId, RangeMap<()>> = BTreeMap::new();
    for view in mappings.iter().filter(|mapping| is_code_file(mapping) && mapping.executable) {
        executable.entry(view.file).or_default().insert(view.offset..view.offset + view.size(), ());
    }
    // Under W^X, a runtime writes its code through a second mapping of the same pages, which must not count twice.
    let is_second_view = |view: &Mapping| {
        view.writable && executable.get(&view.file).is_some_and(|code| code.get(view.offset).is_some())
    };

    let mut areas = Vec::with_capacity(mappings.len());
    for mapping in mappings {
        let range = mapping.start..mapping.end;
        let whole = PageCounts::of(mapping, pages.lazy);
        let mut pieces: Vec<(AddrRange, Owner)> = owned.within(&range).map(|(piece, owner)| (piece, *owner)).collect();
        pieces.extend(owned.gaps(&range).into_iter().map(|gap| (gap, Owner::Unknown)));
        pieces.sort_unstable_by_key(|(piece, _)| piece.start);
        for (piece, owner) in pieces {
            let counts = if is_second_view(mapping) {
                PageCounts::default()
            } else {
                whole.within(&piece, pages.resident, pages.lazy)
            };
            let is_file = matches!(owner, Owner::Files | Owner::SharedMemory) && !mapping.name.is_empty();
            let name = if is_file { mapping.file_name().to_owned() } else { format!("[{}]", owner.label()) };
            let area = Area {
                accessible: mapping.accessible(),
                anonymous: mapping.is_anonymous(),
                huge: mapping.usage.huge_eligible && mapping.is_anonymous(),
                copied: mapping.is_private_file().then(|| runs_within(pages.copied, piece.clone()).collect()),
                range: piece,
                owner,
                name,
            };
            areas.push((area, counts));
        }
    }
    areas
}

/// The bytes, in RAM or in swap, of the areas that have no owner.
pub(crate) fn unowned(areas: &[Area], page_counts: &[PageCounts]) -> u64 {
    let unowned = areas.iter().zip(page_counts).filter(|(area, _)| area.owner == Owner::Unknown);
    unowned.map(|(_, counts)| counts.resident + counts.swap).sum()
}

pub(crate) fn sum(
    scan: &MemoryScan,
    page_counts: &[PageCounts],
    lazy: &[AddrRange],
    malloc: Option<Usage>,
    with_stack: impl Fn(&AddrRange) -> Vec<AddrRange>,
) -> Vec<Holding> {
    let mut sums: BTreeMap<Owner, PageCounts> = BTreeMap::new();
    let mut transfer = |from: Option<Owner>, to: Owner, counts: &PageCounts| {
        if let Some(from) = from {
            sums.entry(from).or_default().combine(counts, u64::saturating_sub);
        }
        sums.entry(to).or_default().combine(counts, u64::saturating_add);
    };
    let mut allocator = PageCounts::default();
    for (area, counts) in scan.areas.iter().zip(page_counts) {
        match area.owner {
            Owner::MallocInUse => allocator.combine(counts, u64::saturating_add),
            owner => transfer(None, owner, counts),
        }
        if area.owner == Owner::Unknown {
            for known in with_stack(&area.range) {
                transfer(Some(Owner::Unknown), Owner::OtherMmap, &counts.within(&known, &scan.resident, lazy));
            }
        }
    }
    match malloc {
        None => transfer(None, Owner::Unknown, &allocator),
        Some(usage) => {
            // The allocator was read a moment after the mappings, so its numbers are scaled to match their totals.
            let counted = usage.in_use_resident + usage.free_resident + usage.unread;
            let part = |size: u64, resident| {
                let resident = scaled(allocator.resident, resident, counted);
                let size = size.min(allocator.committed.saturating_sub(allocator.resident - resident));
                // An allocator gives up only free pages.
                let lazy_free = allocator.lazy_free.saturating_sub(allocator.resident - resident);
                PageCounts { lazy_free, ..allocator.part(size, size, resident) }
            };
            transfer(None, Owner::MallocFree, &allocator);
            transfer(Some(Owner::MallocFree), Owner::MallocInUse, &part(usage.in_use, usage.in_use_resident));
            transfer(Some(Owner::MallocFree), Owner::Unknown, &part(usage.unread_size, usage.unread));
        }
    }
    sums.retain(|_, sum| sum.reserved > 0 || sum.resident > 0);
    sums.iter().map(|(&owner, sum)| sum.holding(owner)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holdings(
        mappings: &[Mapping],
        owned: &[(AddrRange, Owner)],
        resident: Vec<AddrRange>,
        malloc: Option<Usage>,
    ) -> Vec<(&'static str, [u64; 4])> {
        let mut map = RangeMap::default();
        for (range, owner) in owned {
            map.insert(range.clone(), *owner);
        }
        let (areas, page_counts): (Vec<_>, Vec<_>) =
            divide(mappings, &map, &PageRuns { resident: &resident, ..PageRuns::default() }).into_iter().unzip();
        let known = |range: &AddrRange| std::iter::once(range.end - 100..range.end).collect();
        let found = sum(&MemoryScan { started: 0, areas, resident }, &page_counts, &[], malloc, known);
        found.iter().map(|one| (one.owner().name(), [one.committed, one.resident, one.swap, one.huge])).collect()
    }

    #[test]
    fn a_merged_mapping_is_shared_out_with_its_swap_and_huge_pages() {
        let usage = MappingUsage { resident: 500, swap: 250, huge: 100, ..MappingUsage::default() };
        let mapping = Mapping { start: 0, end: 1000, writable: true, usage, ..Mapping::default() };
        let malloc = Usage { in_use: 400, in_use_resident: 300, free_resident: 100, ..Usage::default() };
        let found = holdings(&[mapping], &[(0..600, Owner::MallocInUse)], vec![0..400, 900..1000], Some(malloc));
        let expected = [
            ("unknown", [300, 0, 150, 0]),
            ("malloc-in-use", [400, 300, 50, 60]),
            ("malloc-free", [200, 100, 50, 20]),
            ("other-mmap", [100, 100, 0, 20]),
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn a_heap_that_grew_after_its_mapping_was_read_loses_no_resident_byte() {
        let usage = MappingUsage { resident: 1000, ..MappingUsage::default() };
        let mapping = Mapping { start: 0, end: 1000, writable: true, usage, ..Mapping::default() };
        let malloc = Usage { in_use: 5000, in_use_resident: 600, free_resident: 400, ..Usage::default() };
        let found = holdings(&[mapping], &[(0..1000, Owner::MallocInUse)], vec![0..500, 500..1000], Some(malloc));
        assert_eq!(found, [("malloc-in-use", [600, 600, 0, 0]), ("malloc-free", [400, 400, 0, 0])]);
    }

    #[test]
    fn code_that_is_mapped_twice_counts_once() {
        let usage = MappingUsage { resident: 100, ..MappingUsage::default() };
        let name = "/memfd:doublemapper (deleted)".to_owned();
        let file = FileId { device: 1, inode: 9 };
        let view = |start, offset, executable: bool| Mapping {
            start,
            end: start + 100,
            offset,
            executable,
            writable: !executable,
            file,
            name: name.clone(),
            usage,
            ..Mapping::default()
        };
        let views = [view(0, 0, true), view(100, 100, false), view(500, 0, false)];
        assert_eq!(
            holdings(&views, &[(0..600, Owner::RuntimeCode)], Vec::new(), None),
            [("runtime-code", [200, 200, 0, 0])]
        );
    }
}
