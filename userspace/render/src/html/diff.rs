//! The data of the page that compares two recordings.

use memsampler_analysis::{Diff, metric_name};
use memsampler_recording::schema::Metric;
use rustc_hash::FxHashSet;
use serde_json::{Value, json};

use super::columns::Columns;
use super::grid::Grid;
use super::stacks::{Source, Stacks};
use super::{history, metrics, overview};

pub(super) fn report(diff: &Diff<'_>, columns: &mut Columns) -> Value {
    let mut stacks = Stacks::default();
    let metrics: Vec<Value> =
        diff.metrics().filter_map(|metric| compared(diff, metric, &mut stacks, columns)).collect();
    let sides = [&diff.before, &diff.after].map(|view| {
        json!({"subject": overview::subject(view), "history": history::history(view, Grid::whole(view), columns)})
    });
    json!({"sides": sides, "metric": metric_name(diff.metric()), "metrics": metrics, "stacks": stacks.describe(columns)})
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
    Some(description)
}
