//! The named parts of an owner. For example, a JVM's `runtime-code` is its code cache and its metaspace.

use memsampler_facts::ledger::{Holding, Owner, Part};
use memsampler_facts::{Area, MemoryScan};
use memsampler_runtimes::regions::{Measurement, Region};

use crate::holdings::{self, PageCounts, scaled};

/// Sums the areas of a named region into a part, and renames those areas after it. Returns `None` if the region has no
/// name or is empty.
pub(crate) fn of_region(region: &Region, areas: &mut [Area], page_counts: &[PageCounts]) -> Option<Part> {
    let name = region.part?;
    let mut scan = MemoryScan { started: 0, areas: Vec::new(), resident: Vec::new() };
    let mut own_counts = Vec::new();
    for (area, counts) in areas.iter_mut().zip(page_counts) {
        if area.owner == region.owner && region.ranges.iter().any(|range| range.contains(&area.range.start)) {
            area.name = format!("[{name}]");
            scan.areas.push(area.clone());
            own_counts.push(*counts);
        }
    }
    let holding = holdings::sum(&scan, &own_counts, &[], None, |_| Vec::new()).pop()?;
    Some(Part { name: name.to_owned(), holding: Some(holding) })
}

/// The bytes of all runtimes' objects. Returns `None` if a runtime with a heap does not tell, or if it names the used
/// part of its heap itself.
pub(crate) fn gc_used(runtimes: &[Measurement]) -> Option<u64> {
    let regions = runtimes.iter().flat_map(|runtime| &runtime.regions);
    if regions.filter_map(|region| region.part).any(|name| name == Part::USED) {
        return None;
    }
    let has_heap = |runtime: &&Measurement| runtime.regions.iter().any(|region| region.owner == Owner::GcHeap);
    let used = runtimes.iter().filter(has_heap).map(|runtime| Some(runtime.state.as_ref()?.used));
    used.reduce(|sum, used| Some(sum?.saturating_add(used?)))?
}

/// Divides `heap`, which holds `used` bytes of objects.
///
/// Objects have been written to, and much of a heap's free memory never has. So the objects get the pages first, in RAM
/// and in swap alike.
pub(crate) fn used_and_free(heap: Holding, used: u64) -> [Part; 2] {
    let share = |bytes: u64| scaled(bytes, used, heap.footprint());
    let resident = share(heap.resident);
    let committed = used.min(heap.committed);
    let objects = Holding {
        owner: heap.owner,
        reserved: committed,
        committed,
        resident,
        proportional: share(heap.proportional),
        swap: share(heap.swap),
        huge: share(heap.huge),
        lazy_free: heap.lazy_free.saturating_sub(heap.resident - resident),
        hugetlb: share(heap.hugetlb),
    };
    let rest = Holding {
        owner: heap.owner,
        reserved: heap.reserved.saturating_sub(objects.reserved),
        committed: heap.committed - objects.committed,
        resident: heap.resident - objects.resident,
        proportional: heap.proportional - objects.proportional,
        swap: heap.swap - objects.swap,
        huge: heap.huge - objects.huge,
        lazy_free: heap.lazy_free - objects.lazy_free,
        hugetlb: heap.hugetlb - objects.hugetlb,
    };
    [(Part::USED, objects), (Part::FREE, rest)].map(|(name, part)| Part { name: name.to_owned(), holding: Some(part) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_get_the_pages_of_a_heap_first() {
        let heap = Holding { reserved: 9000, committed: 1000, resident: 300, swap: 100, ..Holding::default() };
        let split = |used| used_and_free(heap, used).map(|part| part.holding.map(|part| (part.resident, part.swap)));
        assert_eq!(split(100), [Some((75, 25)), Some((225, 75))]);
        assert_eq!(split(800), [Some((300, 100)), Some((0, 0))]);
    }
}
