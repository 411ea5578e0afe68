//! From a snapshot to its chunk in a recording.

use std::cmp::Reverse;

use memsampler_facts::FrameKind;
use memsampler_heapgraph::{Retention, Root, Step, Tally};
use memsampler_recording::schema::{Changes, HeapSnapshot, Label, Metric};
use memsampler_runtimes::heap::Snapshot;
use memsampler_symbolize::Catalog;
use rustc_hash::FxHashMap;

/// Each takes a name and up to six label sets, and must leave the catalog room for the rest of the recording.
const MAX_TYPES: usize = 8000;
const OTHER_TYPES: &str = "[other types]";

/// The chunk, whose stacks and labels `catalog` defines. The caller fills in the process and the time.
pub(super) fn heap_chunk(snapshot: &Snapshot, catalog: &mut Catalog) -> HeapSnapshot {
    let retention = &snapshot.retention;
    let names = type_names(retention);
    let mut stacks = vec![0];
    for path in &retention.paths {
        let caller = stacks[path.parent as usize];
        stacks.push(match path.step {
            Step::Type(number) => catalog.push(caller, FrameKind::Data, names[number as usize]),
            Step::Root(root) => {
                let kind = catalog.push(caller, FrameKind::Note, root_name(root));
                match root {
                    Root::Static(field) => catalog.push(kind, FrameKind::Data, &retention.fields[field as usize]),
                    _ => kind,
                }
            }
            Step::Unrooted => catalog.push(caller, FrameKind::Note, "[root unknown]"),
            Step::Dependent => catalog.push(caller, FrameKind::Note, "[dependent handle]"),
            Step::Elided => catalog.push(caller, FrameKind::Note, "[...]"),
        });
    }

    let mut retained = Changes { metric: Metric::GcLive.into(), ..Changes::default() };
    let mut label_sets = FxHashMap::default();
    let signed = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
    for row in &retention.rows {
        let number = row.type_number as usize;
        let name = names[number];
        let is_finalizable = retention.types[number].is_finalizable;
        let label_set = *label_sets.entry((name, row.generation, is_finalizable)).or_insert_with(|| {
            let generation = row.generation.map(|generation| Label::new("generation", generation.label()));
            let finalizable = is_finalizable.then(|| Label::new("finalizable", "yes"));
            catalog.label_set([Label::new("type", name)].into_iter().chain(generation).chain(finalizable).collect())
        });
        retained.stacks.push(stacks[row.path as usize]);
        retained.label_sets.push(label_set);
        retained.values.push(signed(row.tally.bytes));
        retained.milli_objects.push(signed(row.tally.objects.saturating_mul(1000)));
    }
    HeapSnapshot {
        retained: Some(retained),
        incomplete: snapshot.gap.is_some(),
        pause: snapshot.pause,
        collections: snapshot.collections.clone(),
        trigger: snapshot.trigger.clone(),
        garbage: retention.garbage.bytes,
        ..HeapSnapshot::default()
    }
}

fn root_name(root: Root) -> &'static str {
    match root {
        Root::Static(_) => "[static]",
        Root::PinnedHandle => "[pinned handle]",
        Root::Handle => "[handle]",
        Root::Stack => "[stack]",
        Root::Other => "[runtime]",
        Root::FinalizerQueue => "[finalizer queue]",
    }
}

/// The types that retain most keep their names, so a small holder of a large leak is never among the others.
fn type_names(retention: &Retention) -> Vec<&str> {
    let mut below = vec![Tally::default(); retention.paths.len() + 1];
    retention.rows.iter().for_each(|row| below[row.path as usize] = below[row.path as usize].plus(row.tally));
    let mut retained = vec![Tally::default(); retention.types.len()];
    for (place, path) in retention.paths.iter().enumerate().rev() {
        let tally = below[place + 1];
        below[path.parent as usize] = below[path.parent as usize].plus(tally);
        if let Step::Type(number) = path.step {
            retained[number as usize] = retained[number as usize].plus(tally);
        }
    }
    let mut names: Vec<&str> = retention.types.iter().map(|one| one.name.as_str()).collect();
    let mut ranked: Vec<usize> = (0..names.len()).collect();
    ranked.sort_by_key(|&number| (Reverse(retained[number].bytes), names[number]));
    ranked.into_iter().skip(MAX_TYPES).for_each(|number| names[number] = OTHER_TYPES);
    names
}

#[cfg(test)]
mod tests {
    use memsampler_heapgraph::{Description, Generation, Graph, Type};

    use super::*;

    #[test]
    fn more_types_than_the_catalog_holds_keep_the_total_and_the_holder() {
        const TYPES: u32 = 70_000;
        let mut graph = Graph::default();
        graph.add_root(Root::Handle, 8);
        graph.add_object(8, 8, 0, u64::from(TYPES - 1));
        for number in 1..TYPES {
            graph.add_reference(u64::from(number) * 32);
            graph.add_object(u64::from(number) * 32, 32, number, 0);
        }
        let types = (0..TYPES).map(|number| Type { name: format!("T{}", TYPES - number), is_finalizable: false });
        let generation = &|_| Some(Generation::Two);
        let description =
            Description { types: types.collect(), fields: vec![], generation, unreached: None, max_paths: 1 << 18 };
        let snapshot = Snapshot { retention: graph.retention(description), ..Snapshot::default() };
        let mut catalog = Catalog::default();
        let retained = heap_chunk(&snapshot, &mut catalog).retained.unwrap();
        assert_eq!(retained.values.iter().sum::<i64>(), 8 + 32 * i64::from(TYPES - 1));
        assert_eq!(catalog.overflowed(), 0);
        assert_eq!(catalog.take_definitions().unwrap().frames[1].name, "T70000");
    }
}
