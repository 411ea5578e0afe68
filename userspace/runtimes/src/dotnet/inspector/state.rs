//! Turns the GC's tables into the figures of a census.

use memsampler_facts::AddrRange;
use memsampler_facts::heaps::{GcState, Setting, Space, setting};
use memsampler_process::{CachedMemory, TargetMemory, TargetView};

use super::located::Located;
use crate::dotnet::clr::method_table::size_of_object;
use crate::dotnet::collector::generations::{Generations, Totals};
use crate::dotnet::collector::handles::{self, Kind};
use crate::dotnet::collector::history;
use crate::dotnet::collector::tables::{GENERATIONS, OLDEST, PINNED, Tables};

const NAMES: [&str; GENERATIONS] = ["gen0", "gen1", "gen2", "LOH", "POH"];
/// The committed memory that is in no generation.
const FREE_REGIONS: &str = "free regions";
/// The most that is read to find the sizes of pinned objects. Each costs a page.
const MAX_PINNED_READ: u64 = 16 << 20;

/// `heap` is all address space of the heap.
pub(super) fn of_generations(
    target: &TargetView<'_>,
    located: &Located,
    generations: &Generations,
    heap: &[AddrRange],
    settings: &[Setting],
) -> GcState {
    let Generations { totals, progress, .. } = generations;
    let in_generations = sum(totals.iter().map(|totals| totals.committed));
    let committed = sum(heap.iter().map(|range| accessible_bytes(target, range))).max(in_generations);
    let mut spaces: Vec<Space> = NAMES.iter().zip(totals).map(|(name, totals)| space(name, totals)).collect();
    spaces[PINNED].pinned = Some(spaces[PINNED].used);
    if located.tables.has_regions() {
        spaces.push(Space { name: FREE_REGIONS.to_owned(), free: committed - in_generations, ..Space::default() });
    }
    let mut settings = settings.to_vec();
    if located.tables.is_server {
        settings.push(Setting { key: "heaps".to_owned(), value: generations.heap_count.to_string() });
    }
    GcState {
        runtime: ".NET".to_owned(),
        collector: collector(&located.tables),
        used: sum(totals.iter().map(Totals::used)),
        committed,
        limit: setting(&settings, "heap hard limit").and_then(|bytes| bytes.parse().ok()),
        live: history::survived(target, &located.tables, progress),
        old: Some(sum(totals[1..].iter().map(Totals::used))),
        collections: Some(progress.generations[0].collections),
        full_collections: Some(progress.generations[OLDEST].collections),
        budget: Some(generations.budget),
        gaps: Some(sum(totals.iter().map(|totals| totals.size - totals.used()))),
        awaiting_finalizer: Some(sum(generations.awaiting_finalizer.iter().map(|queue| (queue.end - queue.start) / 8))),
        spaces,
        settings,
        ..GcState::default()
    }
}

/// Counts the handles, and the objects that they pin in each generation.
pub(super) fn add_handles(state: &mut GcState, memory: &dyn TargetMemory, segments: &[AddrRange], all: &Generations) {
    let mut count = 0;
    let mut pinned = Vec::new();
    handles::for_each(memory, segments, |kind, target| {
        count += 1;
        if kind == Kind::Pinned {
            pinned.push(target);
        }
    });
    pinned.sort_unstable();
    pinned.dedup();
    // The runtime pins the arrays of its static fields, which are in the pinned heap anyway.
    pinned.retain(|&object| all.generation_of(object).is_some_and(|generation| generation != PINNED));
    state.handles = Some(count);
    state.pinned_objects = Some(pinned.len() as u64);
    let objects = CachedMemory::new(memory, MAX_PINNED_READ);
    for (generation, space) in state.spaces.iter_mut().enumerate().take(PINNED) {
        let own = pinned.iter().filter(|&&object| all.generation_of(object) == Some(generation));
        let sizes: Option<Vec<u64>> = own.map(|&object| size_of_object(&objects, object)).collect();
        space.pinned = sizes.map(|sizes| sum(sizes.into_iter()).min(space.used));
    }
}

fn sum(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, u64::saturating_add)
}

fn space(name: &str, totals: &Totals) -> Space {
    Space { name: name.to_owned(), used: totals.used(), free: totals.committed - totals.used(), pinned: None }
}

fn collector(tables: &Tables) -> String {
    let mode = if tables.is_server { "server" } else { "workstation" };
    let unit = if tables.has_regions() { "regions" } else { "segments" };
    format!("{mode}, {unit}")
}

/// The GC commits memory by making it accessible.
fn accessible_bytes(target: &TargetView<'_>, range: &AddrRange) -> u64 {
    let first = target.mappings.partition_point(|mapping| mapping.end <= range.start);
    let within = target.mappings[first..].iter().take_while(|mapping| mapping.start < range.end);
    let committed = within.filter(|mapping| mapping.accessible());
    sum(committed.map(|mapping| mapping.end.min(range.end) - mapping.start.max(range.start)))
}
