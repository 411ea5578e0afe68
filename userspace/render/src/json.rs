//! The report for scripts. Fields may be added, and never change their name or meaning.

mod cgroup;
mod contents;
pub(crate) mod diff;
mod heaps;
mod ledger;
mod recording;
mod spans;
mod stacks;
mod values;

use std::io::{self, Write};

use memsampler_analysis::{METRICS, View, findings, metric_name};
use serde_json::{Map, Value, json};

use recording::{identity, quality};
use values::{joined, labels, print};

pub(crate) fn write(view: &View<'_>, output: &mut dyn Write) -> io::Result<()> {
    let totals: Map<String, Value> =
        METRICS.iter().map(|&(metric, name, _)| (name.into(), view.total(metric).value.into())).collect();
    let assessment = findings::assess(view);
    let report = json!({
        "verdict": assessment.verdict.name(),
        "headline": assessment.headline,
        "ledger": ledger::ledger(view),
        "findings": assessment.findings.iter().map(|finding| ledger::finding(view, finding)).collect::<Vec<_>>(),
        "unexplained": assessment.unexplained.as_ref().map(ledger::unexplained),
        "next_steps": assessment.next_steps,
        "settings": labels(&view.record.process.settings),
        "gc": view.collections().map(ledger::collection).collect::<Vec<_>>(),
        "totals": totals,
        "metric": metric_name(view.metric()),
        "recorded": view.recorded_names(),
        "stacks": stacks::culprits(view),
        "groups": stacks::groups(view),
        "hidden": stacks::hidden(view, view.metric()),
        "heap": stacks::heap(view),
        "events": stacks::events(view),
        "events_omitted": view.provider_events().skip(stacks::MAX_EVENTS).count(),
        "spans": spans::spans(view),
        "spans_omitted": view.spans().skip(stacks::MAX_EVENTS).count(),
        "quality": quality(view),
    });
    print(&[identity(view), report, contents::fields(view)].into_iter().fold(json!({"version": 1}), joined), output)
}
