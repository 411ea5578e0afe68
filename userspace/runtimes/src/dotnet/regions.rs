//! Finds what the runtime's own tables did not give: its smaller reservations, and the whole GC heap of NativeAOT or of
//! an unknown version. It goes by the marks that the GC leaves, and not by sizes, which depend on the settings.
//!
//! The runtime marks all that it reserves `MADV_DONTDUMP`, and unmarks what it commits. A GC with regions reserves one
//! range and commits each region from its start, which is a multiple of 1 MB. The runtime's other reservations are
//! committed page by page. The GC's tables are one of those, and their size is a fixed share of the heap's range.
//!
//! That does not work for a heap of segments, which can lie anywhere, or for a heap of large pages, which is committed
//! whole. Those two are found by the GC's own headers.

pub(super) mod card_table;
mod segments;
mod steps;

use memsampler_facts::ledger::Owner;
use memsampler_facts::{AddrRange, RangeMap};
use memsampler_process::{Mapping, Process, TargetView};

use super::locate::{FINALIZER_THREAD, JIT_FILE, LIBRARY};
use crate::api::resident_memory::ResidentMemory;
use card_table::{CardTable, SMALLEST_HEAP};
use steps::{SMALLEST_REGION, Step, steps};

const LARGEST_REGION: u64 = 32 << 20;

fn range_of(steps: &[Step]) -> AddrRange {
    steps.first().map_or(0, |first| first.committed.start)..steps.last().map_or(0, |last| last.end)
}

fn size(range: &AddrRange) -> u64 {
    range.end - range.start
}

/// Drops the first step if it is the mark array. That is the last of the GC's tables, with a bit for every 16 bytes of
/// heap. It lies just below the heap, and may by chance be aligned like a region.
fn without_mark_array(steps: &[Step]) -> &[Step] {
    let (first, rest) = steps.split_at(1);
    let expected = size(&range_of(rest)) / 128;
    if size(&range_of(first)).abs_diff(expected) <= expected / 50 && rest.len() >= 2 { rest } else { steps }
}

/// Whether this is a view of the file in which .NET keeps compiled code and loader heaps.
pub(super) fn is_jit_file(mapping: &Mapping) -> bool {
    mapping.name.strip_prefix('/').is_some_and(|name| name.starts_with(JIT_FILE))
}

/// Finds the runtime's memory outside `taken`. Where ranges overlap, the one that comes first takes precedence.
pub(super) fn find(
    target: &TargetView<'_>,
    taken: &RangeMap<Owner>,
    memory: &ResidentMemory<'_>,
) -> Vec<(AddrRange, Owner)> {
    let mappings = target.mappings;
    if !has_runtime(target.running, mappings) {
        return Vec::new();
    }
    let loader_heaps = loader_heaps(mappings).map(|range| (range, Owner::RuntimeCode));
    reservations(mappings, taken, memory).into_iter().rev().chain(loader_heaps).collect()
}

fn has_runtime(running: Option<&Process>, mappings: &[Mapping]) -> bool {
    if mappings.iter().any(|mapping| is_jit_file(mapping) || mapping.file_name() == LIBRARY) {
        return true;
    }
    // A single-file host with W^X off maps no file that gives it away.
    mappings.iter().any(|mapping| mapping.usage.dont_dump && !mapping.accessible())
        && running.is_some_and(|process| process.find_thread(FINALIZER_THREAD).is_some())
}

/// With W^X off, .NET's loader heaps are small anonymous mappings that are adjacent to its code.
fn loader_heaps(mappings: &[Mapping]) -> impl Iterator<Item = AddrRange> {
    const LARGEST: u64 = 4 << 20;
    let is_small = |mapping: &Mapping| mapping.is_anonymous() && mapping.name.is_empty() && mapping.size() <= LARGEST;
    let runs = mappings.chunk_by(move |one, next| one.end == next.start && is_small(one) && is_small(next));
    runs.filter(|run| run.len() > 1 && run.iter().any(|mapping| mapping.executable))
        .flatten()
        .map(|mapping| mapping.start..mapping.end)
}

/// The runtime's reservations and their owners. Where ranges overlap, the one that comes last takes precedence.
fn reservations(mappings: &[Mapping], taken: &RangeMap<Owner>, memory: &ResidentMemory<'_>) -> Vec<(AddrRange, Owner)> {
    let mut found = by_headers(mappings, taken, memory);
    let has_heap = taken.within(&(0..u64::MAX)).any(|(_, owner)| *owner == Owner::GcHeap);
    if found.is_empty() && !has_heap {
        return by_marks(mappings, taken);
    }
    let mut taken = taken.clone();
    for (range, owner) in &found {
        taken.insert(range.clone(), *owner);
    }
    let others = steps(mappings, &taken);
    let runs = others.chunk_by(|one, next| one.end == next.committed.start);
    found.extend(runs.map(|run| (without_neighbour(run, SMALLEST_REGION), Owner::RuntimeCode)));
    found
}

fn has_large_pages(mapping: &Mapping) -> bool {
    !mapping.shared && mapping.name.starts_with("/anon_hugepage")
}

/// The committed memory that has no owner yet, and that can be the GC's.
fn unclaimed(mappings: &[Mapping], taken: &RangeMap<Owner>) -> Vec<AddrRange> {
    let is_candidate = |mapping: &&Mapping| mapping.writable && (mapping.name.is_empty() || has_large_pages(mapping));
    mappings.iter().filter(is_candidate).flat_map(|mapping| taken.gaps(&(mapping.start..mapping.end))).collect()
}

/// The heap and its tables, or nothing if the heap has regions of normal pages.
fn by_headers(mappings: &[Mapping], taken: &RangeMap<Owner>, memory: &ResidentMemory<'_>) -> Vec<(AddrRange, Owner)> {
    let mut heap = segments::find(&unclaimed(mappings, taken), &steps(mappings, taken), memory);
    let large_pages: Vec<AddrRange> =
        mappings.iter().filter(|mapping| has_large_pages(mapping)).map(|mapping| mapping.start..mapping.end).collect();
    if heap.is_empty() && large_pages.is_empty() {
        return Vec::new();
    }
    let mut taken = taken.clone();
    for range in heap.iter().chain(&large_pages) {
        taken.insert(range.clone(), Owner::GcHeap);
    }
    let table = CardTable::find(unclaimed(mappings, &taken), memory);
    if heap.is_empty() {
        // The program may have mapped large pages of its own, which the tables do not cover.
        let is_covered = |range: &AddrRange| table.as_ref().is_some_and(|table| table.covered.contains(&range.start));
        heap.extend(large_pages.into_iter().filter(is_covered));
    }
    let tables = table.filter(|_| !heap.is_empty()).map(|table| (table.range, Owner::GcBookkeeping));
    tables.into_iter().chain(heap.into_iter().map(|range| (range, Owner::GcHeap))).collect()
}

/// The range of `run`, with at most `plausible` committed bytes at its bottom. Any more belong to a neighbouring
/// mapping that the kernel merged with it.
fn without_neighbour(run: &[Step], plausible: u64) -> AddrRange {
    run[0].committed.start.max(run[0].committed.end.saturating_sub(plausible))..range_of(run).end
}

fn by_marks(mappings: &[Mapping], taken: &RangeMap<Owner>) -> Vec<(AddrRange, Owner)> {
    let steps = steps(mappings, taken);
    let clusters =
        steps.chunk_by(|one, next| one.end == next.committed.start && one.starts_a_region() == next.starts_a_region());
    let candidates = clusters.filter(|cluster| cluster.len() >= 2 && cluster[0].starts_a_region());
    let Some(mut heap) =
        candidates.map(without_mark_array).map(range_of).filter(|range| size(range) >= SMALLEST_HEAP).max_by_key(size)
    else {
        return Vec::new();
    };
    // The first region has no start of its own if the kernel merged it with the mapping below.
    if let Some(below) = steps.iter().find(|step| step.end == heap.start && !step.committed.is_empty()) {
        let start = (below.committed.end - 1) / SMALLEST_REGION * SMALLEST_REGION;
        let is_a_table = steps.iter().any(|step| step.end == below.committed.start);
        if !is_a_table && start > below.committed.start && heap.start - start <= LARGEST_REGION {
            heap.start = start;
        }
    }
    let committed: u64 =
        steps.iter().filter(|step| heap.contains(&step.committed.start)).map(|step| size(&step.committed)).sum();

    let outside: Vec<Step> = steps.into_iter().filter(|step| !heap.contains(&(step.end - 1))).collect();
    let mut runs: Vec<&[Step]> = outside.chunk_by(|one, next| one.end == next.committed.start).collect();
    let could_be_tables =
        |run: &[Step]| run.len() >= 3 && (size(&heap) / 2000..size(&heap) / 40).contains(&size(&range_of(run)));
    runs.sort_by_key(|run| std::cmp::Reverse((could_be_tables(run), size(&range_of(run)))));
    let others = runs.iter().enumerate().map(|(rank, run)| {
        let is_tables = rank == 0 && could_be_tables(run);
        let plausible = SMALLEST_REGION.max(if is_tables { committed / 512 } else { 0 });
        (without_neighbour(run, plausible), if is_tables { Owner::GcBookkeeping } else { Owner::RuntimeCode })
    });
    others.chain([(heap.clone(), Owner::GcHeap)]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const HEAP: u64 = 1 << 40;

    /// Mappings from `start`, committed and reserved in turn.
    fn layout(start: u64, sizes: &[u64]) -> Vec<Mapping> {
        let mut end = start;
        let mapping = |(index, size): (usize, &u64)| {
            let mut mapping = Mapping { start: end, end: end + size, writable: index % 2 == 0, ..Mapping::default() };
            mapping.usage.dont_dump = !mapping.writable;
            end = mapping.end;
            mapping
        };
        sizes.iter().enumerate().map(mapping).collect()
    }

    #[test]
    fn tells_the_heap_from_its_tables_and_from_a_larger_reservation() {
        let tables = layout(HEAP - 10 * MIB - 8192, &[4096, MIB, 8192, MIB, 4096, 8 * MIB - 8192]);
        let heap = layout(HEAP, &[65536, 32 * MIB - 65536, 3 * MIB, MIB, 4096, 964 * MIB - 4096]);
        let code = layout(2 * HEAP + 65536, &[4096, 2000 * MIB]);
        let found = by_marks(&[tables, heap, code].concat(), &RangeMap::default());
        let expected = [
            (HEAP - 10 * MIB - 8192..HEAP, Owner::GcBookkeeping),
            (2 * HEAP + 65536..2 * HEAP + 69632 + 2000 * MIB, Owner::RuntimeCode),
            (HEAP..HEAP + 1000 * MIB, Owner::GcHeap),
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn a_neighbour_that_merged_with_the_first_region_stays_out() {
        let merged =
            layout(HEAP - 50 * MIB - 4096, &[50 * MIB + 69632, 32 * MIB - 65536, MIB, 3 * MIB, MIB, 963 * MIB]);
        assert_eq!(by_marks(&merged, &RangeMap::default()), [(HEAP..HEAP + 1000 * MIB, Owner::GcHeap)]);
    }
}
