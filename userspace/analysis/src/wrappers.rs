//! Finds the user's own wrappers of malloc by how they are used, and passes the blame on to their callers.
//!
//! A wrapper has many callers and allocates in one place, and so has a function that leaks for whoever calls it. They
//! differ in what becomes of the blocks. A wrapper hands them over, so that most of its callers free theirs.

use rustc_hash::{FxHashMap, FxHashSet};

use memsampler_recording::schema::Metric;

use crate::attributor::INNER_METHODS;
use crate::groups::{self, Group};
use crate::rows::Row;
use crate::view::View;

/// Only the largest groups are examined, since each takes a pass over all stacks.
const MAX_EXAMINED: usize = 4;
const MAX_DEPTH: usize = 4;
/// This many callers must free what they get.
const FEWEST_TIDY_CALLERS: usize = 2;

impl View<'_> {
    /// Groups the rows of `metric` by culprit. For live blocks, a wrapper's group is split among its callers.
    pub fn culprits(&self, metric: Metric, rows: Vec<Row>) -> Vec<Group> {
        let mut groups = groups::by_culprit_for(metric, self.tables, rows);
        if metric == Metric::MallocLive {
            let smaller = groups.split_off(groups.len().min(MAX_EXAMINED));
            groups = groups.into_iter().flat_map(|group| unwrapped(self, group)).chain(smaller).collect();
            groups.sort_by_key(|group| std::cmp::Reverse(group.sum.value));
        }
        groups
    }
}

fn unwrapped(view: &View<'_>, group: Group) -> Vec<Group> {
    let attribution = group.attribution(view.tables);
    if !attribution.is_own() || attribution.caller().is_none() {
        return vec![group];
    }
    let calls = calls_through(view, &group);
    let places: FxHashSet<_> =
        calls.iter().filter_map(|row| group.attribution_of(&view.attributor, row.stack).source()).collect();
    if places.len() > 1 {
        return vec![group];
    }
    let by_caller = |rows: &[Row], wrappers| {
        let outer = Group { wrappers, ..Group::default() };
        groups::split(rows.iter().copied(), |row| outer.attribution_of(&view.attributor, row.stack).culprit())
    };
    // A wrapper may itself allocate through a function that nobody else calls.
    let depth = (group.wrappers + 1..=MAX_DEPTH).find(|&depth| by_caller(&calls, depth).len() > 1);
    let Some(wrappers) = depth else { return vec![group] };
    let live = by_caller(&group.rows, wrappers);
    let live_bytes: FxHashMap<&str, i64> = live.iter().map(|(caller, part)| (*caller, part.sum.value)).collect();
    let is_tidy = |(caller, allocated): &&(&str, Group)| {
        let kept = live_bytes.get(caller).copied().unwrap_or(0);
        kept <= allocated.sum.value / 4 && kept <= group.sum.value / 4
    };
    if by_caller(&calls, wrappers).iter().filter(is_tidy).count() < FEWEST_TIDY_CALLERS {
        return vec![group];
    }
    let mut parts = live.into_iter().map(|(_, part)| Group { wrappers, ..part });
    // The largest caller may be a wrapper too.
    let largest = parts.next().map(|part| unwrapped(view, part)).unwrap_or_default();
    largest.into_iter().chain(parts).collect()
}

/// All allocations that the group's culprit made, whether they were freed or not.
fn calls_through(view: &View<'_>, group: &Group) -> Vec<Row> {
    let name = group.culprit(view.tables);
    let distances = view.attributor.distances_below(name);
    let is_culprit = |row: &&Row| match distances.get(row.stack as usize).copied().flatten() {
        None => false,
        Some(_) if group.wrappers > 0 => group.attribution_of(&view.attributor, row.stack).culprit() == name,
        Some(distance) => usize::from(distance) < INNER_METHODS && view.attributor.inner(row.stack).culprit() == name,
    };
    view.all_rows(Metric::MallocTotal).iter().filter(is_culprit).copied().collect()
}
