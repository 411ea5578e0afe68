//! The report for scripts. Fields may be added, and never change their name or meaning.

mod cgroup;
mod contents;
pub(crate) mod diff;
mod heaps;
mod ledger;
mod processes;
mod recording;
mod spans;
mod stacks;
mod values;

use std::io::{self, Write};

use memsampler_analysis::findings::{self, Assessment};
use memsampler_analysis::{METRICS, ServiceView, View, metric_name};
use serde_json::{Map, Value, json};

use recording::{identity, quality};
use values::{joined, labels, print};

pub(crate) fn write(view: &View<'_>, output: &mut dyn Write) -> io::Result<()> {
    let assessment = findings::assess(view);
    print(&joined(report(view, view, &assessment), processes::alone(view, &assessment)), output)
}

pub(crate) fn write_service(service: &ServiceView<'_>, sum: &View<'_>, output: &mut dyn Write) -> io::Result<()> {
    let main = service.main().map_err(io::Error::other)?;
    let processes = processes::of_service(service, sum).map_err(io::Error::other)?;
    print(&joined(report(sum, &main, &service.assessment), processes), output)
}

/// `view` has the stacks of every process, and `main` is the process that was named.
fn report(view: &View<'_>, main: &View<'_>, assessment: &Assessment) -> Value {
    let totals: Map<String, Value> =
        METRICS.iter().map(|&(metric, name, _)| (name.into(), view.total(metric).value.into())).collect();
    let report = json!({
        "verdict": assessment.verdict.name(),
        "headline": assessment.headline,
        "process": recording::process(main),
        "ledger": ledger::ledger(main),
        "findings": assessment.findings.iter().map(|finding| ledger::finding(view, finding)).collect::<Vec<_>>(),
        "unexplained": assessment.unexplained.as_ref().map(ledger::unexplained),
        "next_steps": assessment.next_steps,
        "settings": labels(&main.record.process.settings),
        "gc": main.collections().map(ledger::collection).collect::<Vec<_>>(),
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
    [identity(view), report, contents::fields(view)].into_iter().fold(json!({"version": 1}), joined)
}
