//! What changed, for scripts.

use std::io::{self, Write};

use memsampler_analysis::culprit::Attribution;
use memsampler_analysis::diff::{Change, Comparison};
use memsampler_analysis::{Diff, View, frames, metric_name};
use serde_json::{Value, json};

use super::recording::{identity, quality};
use super::stacks::{self, MAX_STACKS};
use super::values::{joined, print};

pub(crate) fn write(diff: &Diff<'_>, output: &mut dyn Write) -> io::Result<()> {
    let metric = diff.metric();
    let comparison = diff.compare(diff.metric());
    let side = |view: &View<'_>| {
        let mut ledger = super::ledger::ledger(view);
        ledger.as_object_mut().and_then(|fields| fields.shift_remove("timeline"));
        let more = json!({"ledger": ledger, "hidden": stacks::hidden(view, metric), "quality": quality(view)});
        joined(identity(view), more)
    };
    let (grown, shrunk) =
        comparison.culprits().split_at(comparison.culprits().partition_point(|one| one.change.delta() > 0));
    let listed = grown.iter().take(MAX_STACKS).chain(&shrunk[shrunk.len().saturating_sub(MAX_STACKS)..]);
    let changes = listed.map(|culprit| {
        let attribution = match comparison.later_stack(culprit, diff.after.tables) {
            Some(stack) => Attribution::of(diff.after.tables, stack),
            None => Attribution::of(&comparison.tables, culprit.example.stack),
        };
        let fields = stacks::culprit_fields(metric, &attribution);
        let stack = json!({"stack": frames::names(&comparison.tables, culprit.example.stack)});
        [amounts(&comparison, culprit.change), stack].into_iter().fold(fields, joined)
    });
    let changes: Vec<Value> = changes.collect();
    let group = |&(name, change): &(&str, Change)| joined(json!({"name": name}), amounts(&comparison, change));
    let report = json!({
        "version": 1,
        "metric": metric_name(metric),
        "summary": comparison.headline(),
        "total": amounts(&comparison, comparison.total()),
        "changes_omitted": comparison.culprits().len() - changes.len(),
        "changes": changes,
        "within_noise": comparison.unexplained(),
        "groups": comparison.groups().map(|groups| groups.iter().map(group).collect::<Vec<_>>()),
        "contents": super::contents::diff(diff),
        "notes": diff.notes(metric),
        "before": side(&diff.before),
        "after": side(&diff.after),
    });
    print(&report, output)
}

fn amounts(comparison: &Comparison, change: Change) -> Value {
    json!({
        "before": change.before,
        "after": change.after,
        "change": change.delta(),
        "margin": change.as_sum().margin().round() as u64,
        "objects_change": change.as_sum().objects(),
        "significant": comparison.is_real(change),
    })
}
