//! The report for scripts. Fields may be added, and never change their name or meaning.

pub(crate) mod diff;
mod ledger;
mod spans;
mod stacks;

use std::io::{self, Write};

use memsampler_recording::schema::Label;
use serde_json::{Map, Value, json};

use crate::view::View;
use crate::{METRICS, escape, findings, metric_name, units};

pub(crate) fn write(view: &View<'_>, output: &mut dyn Write) -> io::Result<()> {
    let totals: Map<String, Value> =
        METRICS.iter().map(|&(metric, name, _)| (name.into(), view.total(metric).value.into())).collect();
    let found = findings::findings(view);
    let report = json!({
        "ledger": ledger::ledger(view),
        "findings": found.iter().map(|finding| ledger::finding(view, finding)).collect::<Vec<_>>(),
        "next_steps": findings::next_steps(view, &found),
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
    print(&[identity(view), report].into_iter().fold(json!({"version": 1}), stacks::joined), output)
}

fn print(report: &Value, output: &mut dyn Write) -> io::Result<()> {
    writeln!(output, "{}", escape::inert_json(&serde_json::to_string_pretty(report)?))
}

fn identity(view: &View<'_>) -> Value {
    let header = &view.recording.header;
    let process = &view.record.process;
    json!({
        "process": {
            "pid": process.pid,
            "comm": process.comm,
            "runtime": if process.runtime.is_empty() { "native" } else { &process.runtime },
            "exited": view.has_exited(),
            "oom_killed": view.was_oom_killed(),
        },
        "recording": {
            "host": header.host,
            "kernel": header.kernel,
            "started_unix_seconds": units::seconds(header.wall_clock),
            "from_seconds": units::seconds(view.from),
            "to_seconds": units::seconds(view.to),
            "imported_from": view.is_imported().then_some(&header.imported_from),
            "labels": labels(header.labels.iter().chain(&process.labels)),
        },
    })
}

fn labels<'a>(labels: impl IntoIterator<Item = &'a Label>) -> Map<String, Value> {
    let value = |label: &Label| label.number.map_or_else(|| label.text.clone().into(), Value::from);
    let mut map = Map::new();
    for label in labels {
        // The innermost span comes first.
        if label.key != Label::SPAN || !map.contains_key(Label::SPAN) {
            map.insert(label.key.clone(), value(label));
        }
    }
    map
}

fn quality(view: &View<'_>) -> Value {
    let header = &view.recording.header;
    let quality = &view.record.quality;
    json!({
        "samples": quality.samples,
        "lost_events": quality.lost_events,
        "truncated_stacks": quality.truncated_stacks,
        "unnamed_managed_frames": view.unnamed_managed_frames(),
        "malloc_mode": header.malloc_mode,
        "malloc_watched_share": view.coverage.share(),
        "malloc_bursts": view.coverage.has_gaps(),
        "sample_interval": header.sample_interval,
        "min_size": header.min_size,
        "probe_cost_seconds": units::seconds(quality.probe_cost),
        "lost_stacks": quality.lost_stacks,
        "lost_runtime_events": quality.lost_runtime_events,
        "untracked_blocks": quality.untracked_blocks,
        "overflowed": quality.overflowed,
        "unchecked_resident": quality.unchecked_resident,
        "frees_bypass_shim": view.frees_escape(),
        "dismissed_blocks": quality.dismissed_blocks,
        "unstored_events": quality.unstored_events,
        "spans": quality.spans,
        "unstored_spans": quality.unstored_spans,
        "lost_span_records": quality.lost_span_records,
        "unlabelled_samples": quality.unlabelled_samples,
        "dropped_labels": quality.dropped_labels,
        "forks": quality.forks,
        "children": quality.children,
        "mappings_unwatched_seconds": units::seconds(quality.mappings_unwatched),
        "faults_unwatched_seconds": units::seconds(quality.faults_unwatched),
        "damage": view.recording.damage,
        "warnings": quality.warnings,
    })
}
