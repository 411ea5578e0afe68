//! The ranges of the heap that are filled with objects.

use memsampler_facts::AddrRange;

use crate::jvm::hotspot::heap::collector::{self, Collector};
use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::memory::Memory;

/// The bits of the type of a G1 region.
const G1_YOUNG: u64 = 2;
const G1_HUMONGOUS: u64 = 4;
const G1_CONTINUES: u64 = 1;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Free,
    Young,
    Old,
    /// The first region of an object that is too large for one.
    Humongous,
    Continuation,
    /// Shenandoah is moving its objects.
    Evacuated,
}

/// Each list is sorted, and each range begins with an object.
#[derive(Default)]
pub(super) struct Extents {
    pub young: Vec<AddrRange>,
    pub old: Vec<AddrRange>,
    /// The starts of the old ranges that hold one large object, and so may be freed by any collection.
    pub humongous: Vec<u64>,
    /// Whether a concurrent collector is moving objects.
    pub is_evacuating: bool,
}

impl Extents {
    pub fn read(jvm: Jvm<'_>, collector: Collector) -> Option<Self> {
        let mut extents = match collector {
            Collector::G1 => Self::of_regions(g1_regions(jvm)?),
            Collector::Shenandoah => Self::of_regions(shenandoah_regions(jvm)?),
            Collector::Parallel | Collector::Serial => {
                let [eden, from, to, old] = collector::generations(jvm, collector)?.map(|space| space.objects);
                Self { young: vec![eden, from, to], old: vec![old], ..Self::default() }
            }
            Collector::Epsilon => Self { old: vec![collector::epsilon_space(jvm)?.objects], ..Self::default() },
            Collector::Z { .. } => return Some(Self::default()),
        };
        let heap = jvm.reserved()?;
        for ranges in [&mut extents.young, &mut extents.old] {
            ranges.retain(|range| !range.is_empty());
            ranges.sort_by_key(|range| range.start);
            let is_inside = ranges.iter().all(|range| heap.start <= range.start && range.end <= heap.end);
            (is_inside && ranges.windows(2).all(|pair| pair[0].end <= pair[1].start)).then_some(())?;
        }
        Some(extents)
    }

    fn of_regions(regions: Vec<(Use, AddrRange)>) -> Self {
        let mut extents = Self::default();
        for (purpose, range) in regions {
            extents.is_evacuating |= purpose == Use::Evacuated;
            match purpose {
                Use::Free => {}
                Use::Young => extents.young.push(range),
                Use::Old | Use::Evacuated => extents.old.push(range),
                Use::Humongous => {
                    extents.humongous.push(range.start);
                    extents.old.push(range);
                }
                Use::Continuation => {
                    if let Some(last) = extents.old.last_mut().filter(|last| last.end == range.start) {
                        last.end = range.end;
                    }
                }
            }
        }
        extents
    }

    pub fn contains(&self, address: u64) -> bool {
        containing(&self.young, address).or_else(|| containing(&self.old, address)).is_some()
    }

    /// Whether the small old objects of an `earlier` reading can still be where they were.
    pub fn has_kept(&self, earlier: &Self) -> bool {
        let mut small = earlier.old.iter().filter(|range| earlier.humongous.binary_search(&range.start).is_err());
        small.all(|range| containing(&self.old, range.start).is_some_and(|now| now.end >= range.end))
    }
}

/// The one of the sorted `ranges` that has the address.
pub(super) fn containing(ranges: &[AddrRange], address: u64) -> Option<&AddrRange> {
    ranges.get(ranges.partition_point(|range| range.end <= address)).filter(|range| range.start <= address)
}

/// `ranges` without the sorted `gaps`.
pub(super) fn without(ranges: &[AddrRange], gaps: &[AddrRange]) -> Vec<AddrRange> {
    let mut rest = Vec::new();
    for range in ranges {
        let mut start = range.start;
        let first = gaps.partition_point(|gap| gap.start < range.start);
        for gap in gaps[first..].iter().take_while(|gap| gap.start < range.end) {
            rest.push(start..gap.start);
            start = start.max(gap.end);
        }
        rest.push(start..range.end);
    }
    rest.retain(|range| !range.is_empty());
    rest
}

fn g1_regions(jvm: Jvm<'_>) -> Option<Vec<(Use, AddrRange)>> {
    let at = |names: &[&str]| jvm.tables.at(jvm.any(names)?);
    let manager = jvm.member(jvm.heap()?, "G1CollectedHeap::_hrm")?;
    let table = manager.checked_add(at(&["G1HeapRegionManager::_regions", "HeapRegionManager::_regions"])?)?;
    let length = jvm.word(table, "G1HeapRegionTable::_length")?;
    let regions = jvm.memory.bytes(jvm.pointer(table, "G1HeapRegionTable::_base")?, length.checked_mul(8)?)?;
    let bottom = at(&["G1HeapRegion::_bottom", "HeapRegion::_bottom", "Space::_bottom"])?;
    let top = at(&["G1HeapRegion::_top", "HeapRegion::_top", "G1ContiguousSpace::_top"])?;
    let tag = at(&["G1HeapRegion::_type", "HeapRegion::_type"])?;
    let read = |region: u64| {
        let purpose = match jvm.memory.count(region, tag)? {
            0 => Use::Free,
            tag if tag & G1_YOUNG != 0 => Use::Young,
            tag if tag & G1_HUMONGOUS == 0 => Use::Old,
            tag if tag & G1_CONTINUES == 0 => Use::Humongous,
            _ => Use::Continuation,
        };
        Some((purpose, jvm.memory.word(region, bottom)?..jvm.memory.word(region, top)?))
    };
    // A region that was never committed has no record.
    let regions = regions.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
    regions.filter(|&region| region != 0).map(read).collect()
}

/// Shenandoah may move any object, and does so in cycles that are long apart, so all regions count as old.
fn shenandoah_regions(jvm: Jvm<'_>) -> Option<Vec<(Use, AddrRange)>> {
    let heap = jvm.heap()?;
    let length = jvm.word(heap, "ShenandoahHeap::_num_regions")?;
    let regions = jvm.memory.bytes(jvm.pointer(heap, "ShenandoahHeap::_regions")?, length.checked_mul(8)?)?;
    let read = |region: u64| {
        // The order is that of `ShenandoahHeapRegion::RegionState`. Each use has a second state for a pinned region.
        let purpose = match jvm.count(region, "ShenandoahHeapRegion::_state")? {
            0 | 1 | 9 => Use::Free,
            2 | 7 => Use::Old,
            3 | 5 => Use::Humongous,
            4 => Use::Continuation,
            6 | 8 => Use::Evacuated,
            _ => return None,
        };
        let bottom = jvm.word(region, "ShenandoahHeapRegion::_bottom")?;
        Some((purpose, bottom..jvm.word(region, "ShenandoahHeapRegion::_top")?))
    };
    regions.as_chunks().0.iter().copied().map(u64::from_ne_bytes).map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_collection_that_frees_only_a_large_object_keeps_the_old_ones() {
        let read = |regions: &[(Use, AddrRange)]| Extents::of_regions(regions.to_vec());
        let before = read(&[(Use::Old, 0..60), (Use::Humongous, 100..200), (Use::Continuation, 200..250)]);
        assert_eq!(before.old, [0..60, 100..250]);
        assert!(read(&[(Use::Old, 0..80), (Use::Young, 100..150)]).has_kept(&before));
        assert!(!read(&[(Use::Old, 0..40)]).has_kept(&before));
        assert!(!read(&[(Use::Young, 0..80)]).has_kept(&before));
    }

    #[test]
    fn gaps_split_ranges() {
        assert_eq!(without(&[0..100, 100..200], &[0..10, 50..60, 90..110]), [10..50, 60..90, 100..200]);
    }
}
