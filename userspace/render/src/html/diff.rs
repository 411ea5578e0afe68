//! The data of the page that compares two recordings.

use std::collections::{BTreeMap, BTreeSet};

use memsampler_analysis::culprit::Attribution;
use memsampler_analysis::diff::Comparison;
use memsampler_analysis::summary::Inventory;
use memsampler_analysis::{Diff, frames, opening};
use memsampler_recording::schema::Metric;
use rustc_hash::FxHashSet;
use serde_json::{Value, json};

use super::columns::Columns;
use super::culprits::{self, Culprit};
use super::grid::Grid;
use super::stacks::{Source, Stacks};
use super::{contents, ledger, metrics, overview};

pub(super) fn report(diff: &Diff<'_>, columns: &mut Columns) -> Value {
    let mut stacks = Stacks::default();
    let metrics: Vec<Value> =
        diff.metrics().filter_map(|metric| compared(diff, metric, &mut stacks, columns)).collect();
    let sides = [&diff.before, &diff.after].map(
        |view| json!({"subject": overview::subject(view), "ledger": ledger::table(view, Grid::whole(view), columns)}),
    );
    let inventory = Inventory::of_diff(diff);
    // Its stacks are not on the page, which has only those that both recordings are merged into.
    let contents = inventory.as_ref().map(|inventory| contents::contents(inventory, |_| 0));
    json!({
        "sides": sides,
        "range": range(diff),
        "contents": contents,
        "contentsHeadline": inventory.as_ref().map(Inventory::headline),
        "lines": lines(diff),
        "tab": opening::exhibit_of_diff(diff, inventory.as_ref()).name(),
        "metrics": metrics,
        "stacks": stacks.describe(columns),
    })
}

/// The options that chose a part of both recordings.
fn range(diff: &Diff<'_>) -> Vec<(&'static str, String)> {
    let query = diff.after.query;
    let given = [("--from", query.from), ("--to", query.to)].into_iter();
    given.filter_map(|(option, time)| Some((option, format!("{}s", time?.as_secs_f64())))).collect()
}

/// Each function's lines in the later recording. Merged stacks have none, since lines move from one build to the next.
fn lines<'a>(diff: &Diff<'a>) -> Vec<(&'a str, BTreeSet<String>)> {
    let mut lines: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    for frame in diff.after.tables.frames().iter().filter(|frame| frame.line > 0) {
        lines.entry(&frame.name).or_default().extend(frames::source(frame));
    }
    lines.into_iter().collect()
}

/// The culprits whose change is real, as the text has them.
fn real_culprits(diff: &Diff<'_>, comparison: &Comparison) -> Vec<Culprit> {
    let later_tables = diff.after.tables;
    let culprits = comparison.culprits().iter().map(|culprit| {
        let later = comparison.later_stack(culprit, later_tables);
        Culprit {
            stacks: culprit.pairs.iter().map(|&index| comparison.pairs[index].stack).collect(),
            name: None,
            source: later.and_then(|stack| Attribution::of(later_tables, stack).source()),
        }
    });
    culprits.collect()
}

fn compared(diff: &Diff<'_>, metric: Metric, stacks: &mut Stacks, columns: &mut Columns) -> Option<Value> {
    let comparison = diff.compare(metric);
    let pairs = &comparison.pairs;
    if pairs.is_empty() && metric != diff.metric() {
        return None;
    }
    // A comparison keeps one label: that of --group-by.
    let labels = columns.add(pairs.iter().map(|pair| {
        let label = comparison.label_of(pair);
        stacks.label_set(label.map(|(key, value)| (key.to_owned(), value.to_owned())).into_iter().collect())
    }));
    let changed: FxHashSet<u32> = comparison.without_noise().iter().map(|pair| pair.stack).collect();
    let mut source = Source::new(&comparison.tables, stacks);
    let mut description = metrics::describe(metric, diff.metric_caveats(metric));
    description["headline"] = comparison.headline().into();
    description["threshold"] = comparison.threshold.into();
    description["samples"] = json!({
        "stack": columns.add_differences(pairs.iter().map(|pair| source.stack(pair.stack))),
        "labels": labels,
        "before": columns.add(pairs.iter().map(|pair| pair.change.before)),
        "after": columns.add(pairs.iter().map(|pair| pair.change.after)),
        "milliObjects": columns.add(pairs.iter().map(|pair| pair.change.milli_objects)),
        "milliDeviation": columns.add(pairs.iter().map(|pair| (pair.change.variance.sqrt() * 1000.0) as i64)),
        "isNoise": columns.add(pairs.iter().map(|pair| !changed.contains(&pair.stack))),
    });
    description["culprits"] = culprits::table(&real_culprits(diff, &comparison), &mut source, columns);
    Some(description)
}
