//! What was recorded, and how well.

use memsampler_analysis::View;
use memsampler_facts::units;
use serde_json::{Value, json};

use super::values::labels;

pub(super) fn process(view: &View<'_>) -> Value {
    let process = &view.record.process;
    json!({
        "pid": process.pid,
        "comm": process.comm,
        "runtime": if process.runtime.is_empty() { "native" } else { &process.runtime },
        "exited": view.has_exited(),
        "oom_killed": view.was_oom_killed(),
    })
}

pub(super) fn identity(view: &View<'_>) -> Value {
    let header = &view.recording.header;
    json!({
        "process": process(view),
        "recording": {
            "host": header.host,
            "kernel": header.kernel,
            "started_unix_seconds": units::seconds(header.wall_clock),
            "from_seconds": units::seconds(view.from),
            "to_seconds": units::seconds(view.to),
            "imported_from": view.is_imported().then_some(&header.imported_from),
            "from_core": view.is_from_core(),
            "labels": labels(header.labels.iter().chain(&view.record.process.labels)),
            "cgroup": (!header.cgroup.is_empty()).then_some(&header.cgroup),
        },
    })
}

pub(super) fn quality(view: &View<'_>) -> Value {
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
        "frees_bypass_shim": view.frees_bypass_shim(),
        "dismissed_blocks": quality.dismissed_blocks,
        "unstored_events": quality.unstored_events,
        "spans": quality.spans,
        "unstored_spans": quality.unstored_spans,
        "lost_span_records": quality.lost_span_records,
        "unlabelled_samples": quality.unlabelled_samples,
        "dropped_labels": quality.dropped_labels,
        "forks": quality.forks,
        "children": quality.children,
        "unfollowed_processes": quality.unfollowed,
        "mappings_unwatched_seconds": units::seconds(quality.mappings_unwatched),
        "faults_unwatched_seconds": units::seconds(quality.faults_unwatched),
        "damage": view.recording.damage,
        "warnings": quality.warnings,
    })
}
