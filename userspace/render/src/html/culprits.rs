//! Which row of the text report each stack counts in. The page only adds up by that, and so has the same rows.

use memsampler_analysis::groups::{self, Group};
use memsampler_analysis::rows::{Row, Sum, rows_in};
use memsampler_analysis::{METRICS, View, metric_name};
use memsampler_recording::schema::Metric;
use rustc_hash::FxHashSet;
use serde_json::{Value, json};

use super::cells::Cell;
use super::columns::Columns;
use super::stacks::Source;

/// The stacks of one row, by their numbers in the recording.
#[derive(Default)]
pub(super) struct Culprit {
    pub(super) stacks: Vec<u32>,
    /// The function, where the stacks alone do not tell it.
    pub(super) name: Option<String>,
    /// Its line, where the stacks have none.
    pub(super) source: Option<String>,
}

impl Culprit {
    fn of(group: &Group) -> Self {
        Self { stacks: group.rows.iter().map(|row| row.stack).collect(), ..Self::default() }
    }
}

/// The culprits of a recording.
pub(super) struct Culprits {
    /// For any metric.
    common: Vec<Culprit>,
    /// Those that take stacks over from the common ones in one metric.
    special: [(Metric, Vec<Culprit>); 2],
    /// The stacks of memory that the program did not acquire during the recording.
    older: Vec<u32>,
}

/// One empty row for each of `stacks`.
fn rows_for(stacks: impl Iterator<Item = u32>) -> Vec<Row> {
    let mut stacks = Vec::from_iter(stacks.collect::<FxHashSet<u32>>());
    stacks.sort_unstable();
    stacks.into_iter().map(|stack| Row { stack, labels: 0, born: 0, sum: Sum::default() }).collect()
}

impl Culprits {
    /// `cells` are those of each of [`METRICS`].
    pub(super) fn of(view: &View<'_>, cells: &[Vec<Cell>]) -> Self {
        let stacks_of = |wanted| {
            let place = METRICS.iter().position(|row| row.0 == wanted);
            place.and_then(|place| cells.get(place)).into_iter().flatten().map(|cell| cell.stack)
        };
        let retained = view.record.heap_snapshots.iter().flat_map(|heap| &heap.retained).flat_map(rows_in);
        let retained = retained.filter(|row| view.has_labels(row.labels) && view.shows(row.stack));
        let rows = rows_for(cells.iter().flatten().map(|cell| cell.stack).chain(retained.map(|row| row.stack)));
        let older = rows.iter().filter(|row| !groups::is_new(view.tables, row)).map(|row| row.stack).collect();

        let mut callers = Vec::new();
        for group in view.callers_of_wrappers() {
            let mut caller = Culprit { name: Some(group.culprit(view.tables).to_owned()), ..Culprit::of(&group) };
            // What the query leaves out must not get into the page.
            caller.stacks.retain(|stack| rows.binary_search_by_key(stack, |row| row.stack).is_ok());
            callers.extend((!caller.stacks.is_empty()).then_some(caller));
        }
        let events = groups::by_culprit_for(Metric::Events, view.tables, rows_for(stacks_of(Metric::Events)));
        Self {
            common: groups::by_culprit(view.tables, rows).iter().map(Culprit::of).collect(),
            special: [(Metric::MallocLive, callers), (Metric::Events, events.iter().map(Culprit::of).collect())],
            older,
        }
    }

    pub(super) fn describe(&self, source: &mut Source<'_>, columns: &mut Columns) -> Value {
        let mut by_metric = json!({});
        for (metric, culprits) in &self.special {
            by_metric[metric_name(*metric)] = table(culprits, source, columns);
        }
        json!({
            "common": table(&self.common, source, columns),
            "byMetric": by_metric,
            "older": columns.add(self.older.iter().map(|&stack| source.stack(stack))),
        })
    }
}

/// Each stack with its culprit's index, and the few culprits that have a name or a line.
pub(super) fn table(culprits: &[Culprit], source: &mut Source<'_>, columns: &mut Columns) -> Value {
    let mut members: Vec<(u32, usize)> = Vec::new();
    let mut described = json!({});
    for (index, culprit) in culprits.iter().enumerate() {
        members.extend(culprit.stacks.iter().map(|&stack| (source.stack(stack), index)));
        if culprit.name.is_some() || culprit.source.is_some() {
            described[index.to_string()] = json!({"name": culprit.name, "source": culprit.source});
        }
    }
    members.sort_unstable();
    json!({
        "count": culprits.len(),
        "stack": columns.add_differences(members.iter().map(|member| member.0)),
        "culprit": columns.add(members.iter().map(|member| member.1)),
        "described": described,
    })
}
