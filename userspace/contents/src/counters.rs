//! Finds the fields in which containers count their entries, so that whoever adds to one can be caught at it.
//!
//! No container's layout is known here. A counter is a field that has about the number of objects below its container.

use std::cmp::Reverse;

use memsampler_facts::AddrRange;
use memsampler_heapgraph::{Kind, Nodes, Path, Tally};
use memsampler_process::TargetMemory;

/// An entry lies at most this many steps below its container, as in a map, its table, a node and a value.
const MAX_STEPS: usize = 3;
const FEWEST_ENTRIES: u64 = 16;
/// Of the containers on one path only the first is examined, and stands for the others.
const MAX_CONTAINERS_PER_PATH: u64 = 4096;
const MAX_CONTAINERS: usize = 1024;
const MAX_COUNTERS: usize = 512;
/// A container has its counter within this many bytes.
const HEADER_BYTES: u64 = 128;
/// A variable that is a slice has an array's address, and then its length.
const SLICE_BYTES: u64 = 16;

/// A counter, with the number of the path and the kind of its container's largest entries.
pub(crate) struct FoundCounter {
    pub address: u64,
    pub value: u32,
    pub held_bytes: u64,
    pub is_single: bool,
    pub entries: (u32, Kind),
}

/// What lies on one path.
#[derive(Clone, Default)]
struct PathSum {
    own: Tally,
    /// The bytes on all longer paths that begin with it.
    below: u64,
    first: Option<(AddrRange, Kind)>,
    children: Vec<u32>,
}

/// The counters of the containers that hold most. `path_of` has each node's path, and `variables` has the addresses of
/// global variables with what each points to.
pub(crate) fn find(
    memory: &dyn TargetMemory,
    nodes: &Nodes,
    (paths, path_of): (&[Path], &[u32]),
    variables: &[(u64, u64)],
) -> Vec<FoundCounter> {
    let sums = sum_paths(nodes, paths, path_of);
    let objects = sums.iter().filter_map(|sum| match &sum.first {
        Some((range, kind)) if *kind != Kind::Block => Some((sum, range.clone())),
        _ => None,
    });
    let slices = variables.iter().filter_map(|&(variable, target)| {
        let path = path_of[nodes.find(target)?.number as usize];
        Some((&sums[path as usize], variable..variable.saturating_add(SLICE_BYTES)))
    });
    let is_container = |sum: &PathSum| sum.below > 0 && sum.own.objects <= MAX_CONTAINERS_PER_PATH;
    let mut containers: Vec<(&PathSum, AddrRange)> =
        objects.chain(slices).filter(|(sum, _)| is_container(sum)).collect();
    containers.sort_by_key(|(sum, _)| Reverse(sum.below));
    let largest = containers.into_iter().take(MAX_CONTAINERS);
    largest.filter_map(|(sum, range)| counters_of(memory, &sums, sum, range)).flatten().take(MAX_COUNTERS).collect()
}

fn sum_paths(nodes: &Nodes, paths: &[Path], path_of: &[u32]) -> Vec<PathSum> {
    let mut sums = vec![PathSum::default(); paths.len() + 1];
    for node in nodes.iter() {
        let sum = &mut sums[path_of[node.number as usize] as usize];
        sum.own = sum.own.plus(Tally { objects: 1, bytes: node.shape.size });
        sum.first.get_or_insert_with(|| (node.range(), node.shape.kind));
    }
    // A path comes after its parent.
    for (index, path) in paths.iter().enumerate().rev() {
        let total = sums[index + 1].own.bytes.saturating_add(sums[index + 1].below);
        let parent = &mut sums[path.parent as usize];
        parent.below = parent.below.saturating_add(total);
        parent.children.push(index as u32 + 1);
    }
    sums
}

/// The fields at the start of `range` that may count what is below `container`.
fn counters_of(
    memory: &dyn TargetMemory,
    sums: &[PathSum],
    container: &PathSum,
    range: AddrRange,
) -> Option<Vec<FoundCounter>> {
    let sum = |path: &u32| &sums[*path as usize];
    let next_level = |level: &Vec<u32>| Some(level.iter().flat_map(|path| &sum(path).children).copied().collect());
    let levels: Vec<Vec<u32>> =
        std::iter::successors(Some(container.children.clone()), next_level).take(MAX_STEPS).collect();
    let mut counts = Vec::new();
    for level in &levels {
        let all: u64 = level.iter().map(|path| sum(path).own.objects).sum();
        // An entry may be one object, or a key and a value.
        counts.extend([all, all / 2].into_iter().chain(level.iter().map(|path| sum(path).own.objects)));
    }
    counts.retain(|&count| count / container.own.objects >= FEWEST_ENTRIES);
    (!counts.is_empty()).then_some(())?;

    let largest = *levels.iter().flatten().max_by_key(|path| sum(path).own.bytes)?;
    let entries = (largest, sum(&largest).first.as_ref()?.1);
    let mut header = vec![0; HEADER_BYTES.min(range.end - range.start) as usize];
    memory.read_exact(range.start, &mut header)?;
    let fields = (range.start..).step_by(4).zip(header.as_chunks().0.iter().map(|&field| u32::from_ne_bytes(field)));
    let counters =
        fields.filter(|&(_, value)| counts.iter().any(|&count| is_about(value, count, container.own.objects)));
    let is_single = container.own.objects == 1;
    let found = |(address, value)| FoundCounter { address, value, held_bytes: container.below, is_single, entries };
    Some(counters.map(found).collect())
}

/// Whether one of some `containers` with `count` entries in all may have `value` of them. It has grown since they were
/// counted, and containers on one path differ.
fn is_about(value: u32, count: u64, containers: u64) -> bool {
    let each = count / containers;
    let spread = if containers == 1 { each * 9 / 10..=each * 5 / 4 + FEWEST_ENTRIES } else { each / 3..=each * 3 };
    spread.contains(&value.into())
}
