//! The ranges of the heap, the GC's tables, the code cache and metaspace.

use std::sync::Arc;

use memsampler_facts::AddrRange;
use memsampler_facts::ledger::{Owner, Part};
use memsampler_process::{Mapping, Process, TargetView};

use crate::api::heap::{HeapInspector, Measurement, Region};
use crate::jvm::hotspot::memory::Memory;
use crate::jvm::hotspot::metaspace::Metaspace;
use crate::jvm::hotspot::vm::Vm;

/// A table may be rounded up to a huge page.
const ROUNDING: u64 = 2 << 20;

/// Finds the JVM's regions in one process, and keeps what it has learned about metaspace between calls.
#[derive(Default)]
pub struct JavaRegions {
    vm: Option<Arc<Vm>>,
    metaspace: Metaspace,
}

impl HeapInspector for JavaRegions {
    fn measure(&mut self, target: &TargetView<'_>) -> Option<Measurement> {
        let regions = self.find(target.running?, target.mappings);
        (!regions.is_empty()).then(|| Measurement { regions, ..Measurement::default() })
    }
}

impl JavaRegions {
    fn find(&mut self, process: &Process, mappings: &[Mapping]) -> Vec<Region> {
        let Ok(vm) = Vm::find(process, mappings) else { return Vec::new() };
        if !self.vm.replace(vm.clone()).is_some_and(|before| Arc::ptr_eq(&before, &vm)) {
            self.metaspace = Metaspace::default();
        }
        self.metaspace.forget_unless(|address| {
            let found = mappings.get(mappings.partition_point(|mapping| mapping.end <= address));
            found.is_some_and(|mapping| mapping.contains(address))
        });
        if vm.release() >= 16 {
            self.metaspace.gather(&vm.tables, &vm.memory);
        }
        let has_class_space = vm.switch("UseCompressedClassPointers") != Some(false);
        let heap = heap(&vm);
        // ZGC maps its heap from a memory file, piece by piece.
        let views = mappings.iter().filter(|mapping| mapping.name.starts_with("/memfd:java_heap"));
        let gc_tables = heap.iter().flat_map(|heap| card_table(&vm, heap).into_iter().chain(g1_tables(&vm, heap)));
        let code_cache = vm.code.heaps.iter().flat_map(|heap| [heap.code.clone(), heap.segment_map.clone()]);
        let gc_tables = gc_tables.collect();
        let heap = heap.into_iter().chain(views.map(|view| view.start..view.end)).collect();
        let code_cache = code_cache.filter(|range| !range.is_empty()).collect();
        let metaspace = self.metaspace.reservations(vm.size("CompressedClassSpaceSize").filter(|_| has_class_space));
        vec![
            // Parts of the Java heap may be mapped from a file, and still belong to the heap.
            Region { ranges: heap, owner: Owner::GcHeap, part: None, is_certain: true },
            Region { ranges: code_cache, owner: Owner::RuntimeCode, part: Some(Part::CODE_CACHE), is_certain: true },
            Region { ranges: gc_tables, owner: Owner::GcBookkeeping, part: None, is_certain: false },
            Region { ranges: metaspace, owner: Owner::RuntimeCode, part: Some(Part::METASPACE), is_certain: false },
        ]
    }
}

fn region(vm: &Vm, base: u64, field: &str) -> Option<AddrRange> {
    let part = |name: &str| vm.memory.word(base.wrapping_add(vm.tables.at(field)?), vm.tables.at(name)?);
    let start = part("MemRegion::_start")?;
    Some(start..start.checked_add(part("MemRegion::_word_size")?.checked_mul(8)?)?).filter(|range| !range.is_empty())
}

fn heap(vm: &Vm) -> Option<AddrRange> {
    region(vm, vm.tables.global(&vm.memory, "Universe::_collectedHeap")?, "CollectedHeap::_reserved")
}

fn card_table(vm: &Vm, heap: &AddrRange) -> Option<AddrRange> {
    let field = |base: u64, name: &str| vm.memory.pointer(base, vm.tables.at(name)?);
    let table = field(vm.tables.global(&vm.memory, "BarrierSet::_barrier_set")?, "CardTableBarrierSet::_card_table")?;
    // Not every collector has a card table, so check that this object describes the heap.
    (region(vm, table, "CardTable::_whole_heap")? == *heap).then_some(())?;
    let start = field(table, "CardTable::_byte_map")?;
    let size = field(table, "CardTable::_byte_map_size")?.checked_next_multiple_of(memsampler_process::page_size())?;
    Some(start..start.checked_add(size)?)
}

/// Finds G1's side tables. Its region manager points to an object for each table, which holds the bounds of the table's
/// reservation. The offsets are not exported, so the bounds are recognized by their size: a bitmap has a bit for each
/// word of the heap, and the other tables have a byte for each card.
fn g1_tables(vm: &Vm, heap: &AddrRange) -> Vec<AddrRange> {
    let words = |address: u64, bytes: u64| -> Vec<u64> {
        vm.memory.some_bytes(address, bytes).as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect()
    };
    let manager = || {
        let start = vm.tables.global(&vm.memory, "Universe::_collectedHeap")?;
        let size = vm.tables.size("G1HeapRegionManager").or_else(|| vm.tables.size("HeapRegionManager"))?;
        vm.switch("UseG1GC")?.then_some(words(start.wrapping_add(vm.tables.at("G1CollectedHeap::_hrm")?), size))
    };
    let is_table = |range: &AddrRange| {
        let fits = |share: u64| {
            let size = (heap.end - heap.start) / share;
            range.end.checked_sub(range.start).is_some_and(|found| (size.max(1)..=size + ROUNDING).contains(&found))
        };
        (range.start | range.end).is_multiple_of(memsampler_process::page_size())
            && range.start > 0
            && (fits(64) || fits(512))
    };
    let bounds = |object: u64| words(object, 48).windows(2).map(|pair| pair[0]..pair[1]).find(is_table);
    // Some of the words are addresses in the heap, whose pages must be left alone.
    manager().unwrap_or_default().into_iter().filter(|word| !heap.contains(word)).filter_map(bounds).collect()
}
