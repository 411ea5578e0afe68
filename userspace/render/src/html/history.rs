//! The ledgers and the collections, in columns.

use memsampler_analysis::View;
use memsampler_analysis::context::GENERATIONS;
use memsampler_recording::schema::{Collection, Ledger, Owner};
use serde_json::{Value, json};

use super::columns::Columns;
use super::grid::{Grid, MAX_STEPS};

pub(super) fn history(view: &View<'_>, grid: Grid, columns: &mut Columns) -> Value {
    let all_collections: Vec<&Collection> = view.collections().collect();
    let collections = merged(&all_collections, grid, |gc| gc.end);
    let (first, rest) = view.ledgers().split_at(view.ledgers().len().min(1));
    let later = merged(rest, grid, |ledger| ledger.time).into_iter().filter_map(<[Ledger]>::last);
    let ledgers: Vec<&Ledger> = first.iter().chain(later).collect();
    json!({
        "ledgers": describe_ledgers(&ledgers, columns),
        "collections": describe_collections(&collections, columns),
        "followsCollections": view.record.process.has_gc_events,
        "isThinned": ledgers.len() < view.ledgers().len() || collections.len() < all_collections.len(),
    })
}

/// Gives each item a group of its own, or groups them by step of the grid if there are too many to draw.
fn merged<T>(items: &[T], grid: Grid, time: impl Fn(&T) -> u64) -> Vec<&[T]> {
    let are_many = items.len() as u64 > MAX_STEPS;
    items.chunk_by(|one, next| are_many && grid.edge_after(time(one)) == grid.edge_after(time(next))).collect()
}

fn describe_ledgers(ledgers: &[&Ledger], columns: &mut Columns) -> Value {
    let mut column = |field: &dyn Fn(&Ledger) -> u64| columns.add_differences(ledgers.iter().map(|one| field(one)));
    let has_any =
        |owner: &Owner| ledgers.iter().map(|one| one.holding(*owner)).any(|has| has.reserved | has.resident > 0);
    let owners = Owner::ALL
        .into_iter()
        .filter(has_any)
        .map(|owner| json!({"name": owner.name(), "resident": column(&|ledger| ledger.holding(owner).resident)}));
    json!({
        "owners": owners.collect::<Vec<_>>(),
        "time": column(&|ledger| ledger.time),
        "cgroupUsage": column(&|ledger| ledger.cgroup.as_ref().map_or(0, |group| group.usage)),
        "cgroupLimit": column(&|ledger| ledger.cgroup.as_ref().and_then(|group| group.limit).unwrap_or(0)),
    })
}

fn describe_collections(groups: &[&[&Collection]], columns: &mut Columns) -> Value {
    let mut column = |field: &dyn Fn(&[&Collection]) -> Option<u64>| {
        columns.add_differences(groups.iter().map(|group| field(group).unwrap_or(0)))
    };
    let count =
        |group: &[&Collection], generation| group.iter().filter(|gc| gc.generation == generation).count() as u64;
    let counts = [0, 1, 2].map(|generation| column(&|group| Some(count(group, generation))));
    let sizes: [Value; GENERATIONS.len()] =
        std::array::from_fn(|index| column(&|group| group.last()?.sizes.get(index).copied()));
    json!({
        "time": column(&|group| Some(group.last()?.end)),
        "longestPause": column(&|group| group.iter().map(|gc| gc.pause).max()),
        "gaps": column(&|group| Some(group.last()?.gaps())),
        "counts": counts,
        "sizes": sizes,
    })
}
