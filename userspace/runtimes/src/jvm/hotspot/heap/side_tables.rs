//! The tables that a collector maps beside the heap: cards, bitmaps, offsets and summaries.
//!
//! Few of them are exported. But the collector's structures hold the bounds of each, and its size is a known share of
//! the heap's, so a search of those structures recognizes them.

use memsampler_facts::AddrRange;
use memsampler_process::{Mapping, TargetView};
use rustc_hash::FxHashSet;

use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::memory::Memory;
use crate::jvm::hotspot::vm::is_libjvm;

/// A table may be rounded up to a huge page.
const ROUNDING: u64 = 2 << 20;
/// How much is searched of the collector's main structure, and of each one that it leads to.
const HEAP_BYTES: u64 = 4096;
const PART_BYTES: u64 = 320;
/// The first ZGC has its mark stacks at a fixed address.
const MARK_STACKS_OF_11: AddrRange = 21 << 40..22 << 40;
/// The library has about 1 MiB of variables.
const MAX_VARIABLES: u64 = 4 << 20;
const MARK_STACK_CHUNK: u64 = 8192;
const DEPTH: usize = 3;
const MAX_STRUCTURES: usize = 4096;

#[derive(Default)]
pub(super) struct SideTables {
    found: Vec<AddrRange>,
    searches: u32,
}

impl SideTables {
    /// The tables never move. A second search finds those of a JVM that was starting during the first.
    pub fn find(&mut self, jvm: Jvm<'_>, target: &TargetView<'_>) -> Vec<AddrRange> {
        if self.searches < 2 {
            self.searches += 1;
            self.found = card_table(jvm, target).into_iter().chain(search(jvm, target).unwrap_or_default()).collect();
            if jvm.description.release == 11 && jvm.is_on("UseZGC") {
                self.found.push(MARK_STACKS_OF_11);
            }
        }
        self.found.clone()
    }
}

fn card_table(jvm: Jvm<'_>, target: &TargetView<'_>) -> Option<AddrRange> {
    let table = jvm.pointer(jvm.global("BarrierSet::_barrier_set")?, "CardTableBarrierSet::_card_table")?;
    // Not every collector has a card table, so check that this object describes the heap.
    (jvm.region(table, "CardTable::_whole_heap")? == jvm.reserved()?).then_some(())?;
    let start = jvm.pointer(table, "CardTable::_byte_map")?;
    let size = jvm.pointer(table, "CardTable::_byte_map_size")?.checked_next_multiple_of(target.page_size)?;
    Some(start..start.checked_add(size)?)
}

/// A copy of each mapping of the library's variables. Those that start as zeros follow the file's, and are anonymous.
pub(super) fn library_words(jvm: Jvm<'_>, target: &TargetView<'_>) -> Vec<Vec<u64>> {
    let pairs = target.mappings.windows(2).filter(|pair| is_libjvm(&pair[0]) && pair[0].writable).take(2);
    let has_zeros = |pair: &[Mapping]| pair[1].is_anonymous() && pair[1].start == pair[0].end;
    let copy = |mapping: &Mapping| {
        let mut bytes = vec![0; mapping.size().min(MAX_VARIABLES) as usize];
        jvm.memory.read_sparse(mapping.start, &mut bytes);
        bytes.as_slice().words(0, MAX_VARIABLES)
    };
    pairs.flat_map(|pair| if has_zeros(pair) { pair } else { &pair[..1] }).map(copy).collect()
}

fn search(jvm: Jvm<'_>, target: &TargetView<'_>) -> Option<Vec<AddrRange>> {
    let heap = jvm.reserved()?;
    let sizes = table_sizes(jvm, &heap);
    let is_private = |address: u64| {
        let mapping = target.mapping_at(address);
        !heap.contains(&address) && mapping.is_some_and(|mapping| mapping.is_anonymous() || mapping.name == "[heap]")
    };
    let is_table = |range: &AddrRange| {
        let size = range.end.wrapping_sub(range.start);
        let fits = |&least: &u64| size.is_multiple_of(target.page_size) && (least..=least + ROUNDING).contains(&size);
        let is_rounded = |&least: &u64| fits(&least) && (size - least < 64 << 10 || size.is_multiple_of(ROUNDING));
        sizes.iter().any(is_rounded) && range.start < range.end && is_private(range.start) && is_private(range.end - 1)
    };
    let mut level = vec![jvm.memory.words(jvm.heap()?, HEAP_BYTES)];
    if jvm.is_on("UseParallelGC") {
        level.extend(parallel_statics(jvm, target, &heap));
    }
    let mut seen = FxHashSet::default();
    let mut tables = Vec::new();
    for depth in 1..=DEPTH {
        let mut next = Vec::new();
        for words in &level {
            let pairs = words.windows(2).filter(|pair| pair[0] > 0 && pair[0].is_multiple_of(target.page_size));
            tables.extend(pairs.flat_map(|pair| ranges_from(pair[0], pair[1]).into_iter().find(is_table)));
            for &word in words.iter().filter(|&&word| depth < DEPTH && word.is_multiple_of(8) && is_private(word)) {
                if seen.len() < MAX_STRUCTURES && seen.insert(word) {
                    next.push(jvm.memory.words(word, PART_BYTES));
                }
            }
        }
        level = next;
    }
    tables.sort_by_key(|table| (table.start, table.end));
    tables.dedup_by_key(|table| table.start);
    Some(tables)
}

/// A start is followed by an end, or by a size in bytes, words, bits or chunks of G1's mark stack.
fn ranges_from(start: u64, next: u64) -> [AddrRange; 5] {
    [next.wrapping_sub(start), next, next.wrapping_mul(8), next / 8, next.wrapping_mul(MARK_STACK_CHUNK)]
        .map(|size| start..start.wrapping_add(size))
}

/// A bitmap has one or two bits for each word, and other tables have a byte for each card. The parallel collector has
/// a summary of each 512 KiB, and before JDK 23 two bytes for each KiB. Some tables cover only the old generation.
fn table_sizes(jvm: Jvm<'_>, heap: &AddrRange) -> Vec<u64> {
    let whole = heap.end - heap.start;
    let card = jvm.number("GCCardSizeInBytes").filter(|&bytes| bytes > 0).unwrap_or(512);
    let old = whole.saturating_sub(jvm.size("MaxNewSize").unwrap_or(0));
    let mark_stack = jvm.size("MarkStackSize").filter(|_| jvm.is_on("UseG1GC")).unwrap_or(0).saturating_mul(8);
    let sizes = [whole / 32, whole / 64, whole / 512, whole / card, old / card, mark_stack];
    sizes.into_iter().filter(|&size| size > 0).collect()
}

/// The parallel collector keeps its bitmap and its summaries in static variables, which begin with the heap's address.
fn parallel_statics(jvm: Jvm<'_>, target: &TargetView<'_>, heap: &AddrRange) -> Vec<Vec<u64>> {
    let mut found = Vec::new();
    for words in library_words(jvm, target) {
        found.extend(words.windows(12).filter(|window| window[0] == heap.start).take(64).map(<[u64]>::to_vec));
    }
    found
}
