//! The ranges of the heap, the GC's tables, the code cache and metaspace.

use std::sync::Arc;

use memsampler_facts::AddrRange;
use memsampler_process::{Mapping, Process};

use crate::jvm::hotspot::memory::Memory;
use crate::jvm::hotspot::metaspace::Metaspace;
use crate::jvm::hotspot::vm::Vm;

/// A table may be rounded up to a huge page.
const ROUNDING: u64 = 2 << 20;

/// Where a JVM keeps what.
#[derive(Debug, Default)]
pub struct Regions {
    /// The Java heap.
    pub heap: Vec<AddrRange>,
    /// The card table, and G1's bitmaps and offsets.
    pub gc_tables: Vec<AddrRange>,
    /// Compiled code, the interpreter and stubs.
    pub code_cache: Vec<AddrRange>,
    /// Classes and methods. These are inferred, so anything else that is known about a range counts for more.
    pub metaspace: Vec<AddrRange>,
}

/// Finds the regions of one process, again and again.
#[derive(Default)]
pub struct RegionFinder {
    vm: Option<Arc<Vm>>,
    metaspace: Metaspace,
}

impl RegionFinder {
    /// Nothing, for a process without a JVM that can be read.
    pub fn find(&mut self, process: &Process, mappings: &[Mapping]) -> Regions {
        let Ok(vm) = Vm::find(process, mappings) else { return Regions::default() };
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
        Regions {
            gc_tables: gc_tables.collect(),
            heap: heap.into_iter().chain(views.map(|view| view.start..view.end)).collect(),
            code_cache: code_cache.filter(|span| !span.is_empty()).collect(),
            metaspace: self.metaspace.reservations(vm.size("CompressedClassSpaceSize").filter(|_| has_class_space)),
        }
    }
}

fn region(vm: &Vm, base: u64, field: &str) -> Option<AddrRange> {
    let part = |name: &str| vm.memory.word(base.wrapping_add(vm.tables.at(field)?), vm.tables.at(name)?);
    let start = part("MemRegion::_start")?;
    Some(start..start.checked_add(part("MemRegion::_word_size")?.checked_mul(8)?)?).filter(|span| !span.is_empty())
}

fn heap(vm: &Vm) -> Option<AddrRange> {
    region(vm, vm.tables.global(&vm.memory, "Universe::_collectedHeap")?, "CollectedHeap::_reserved")
}

fn card_table(vm: &Vm, heap: &AddrRange) -> Option<AddrRange> {
    let field = |base: u64, name: &str| vm.memory.pointer(base, vm.tables.at(name)?);
    let table = field(vm.tables.global(&vm.memory, "BarrierSet::_barrier_set")?, "CardTableBarrierSet::_card_table")?;
    // Not every collector has one.
    (region(vm, table, "CardTable::_whole_heap")? == *heap).then_some(())?;
    let start = field(table, "CardTable::_byte_map")?;
    let size = field(table, "CardTable::_byte_map_size")?.checked_next_multiple_of(memsampler_process::page_size())?;
    Some(start..start.checked_add(size)?)
}

/// G1's region manager points to an object for each table, and each of those holds the bounds of its reservation.
/// Their offsets are not exported, but a bitmap has a bit for each word of the heap, and the others a byte for each card.
fn g1_tables(vm: &Vm, heap: &AddrRange) -> Vec<AddrRange> {
    let words = |address: u64, bytes: u64| -> Vec<u64> {
        vm.memory.some_bytes(address, bytes).as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect()
    };
    let manager = || {
        let start = vm.tables.global(&vm.memory, "Universe::_collectedHeap")?;
        let size = vm.tables.size("G1HeapRegionManager").or_else(|| vm.tables.size("HeapRegionManager"))?;
        vm.switch("UseG1GC")?.then_some(words(start.wrapping_add(vm.tables.at("G1CollectedHeap::_hrm")?), size))
    };
    let is_table = |span: &AddrRange| {
        let fits = |share: u64| {
            let size = (heap.end - heap.start) / share;
            span.end.checked_sub(span.start).is_some_and(|found| (size.max(1)..=size + ROUNDING).contains(&found))
        };
        (span.start | span.end).is_multiple_of(memsampler_process::page_size())
            && span.start > 0
            && (fits(64) || fits(512))
    };
    let bounds = |object: u64| words(object, 48).windows(2).map(|pair| pair[0]..pair[1]).find(is_table);
    // Some of the words are addresses in the heap, whose pages must be left alone.
    manager().unwrap_or_default().into_iter().filter(|word| !heap.contains(word)).filter_map(bounds).collect()
}
