//! The culprits, groups, objects and events.

use memsampler_analysis::culprit::Attribution;
use memsampler_analysis::groups::Group;
use memsampler_analysis::rows::{self, Row, Sum};
use memsampler_analysis::{METRICS, View, frames};
use memsampler_facts::units;
use memsampler_recording::schema::Metric;
use serde_json::{Map, Value, json};

use super::values::{joined, labels};

/// Folded and pprof output hold every stack.
pub(super) const MAX_STACKS: usize = 100;
const MAX_TYPES_OF_A_STACK: usize = 10;
pub(super) const MAX_EVENTS: usize = 10_000;

fn amounts(sum: Sum) -> Value {
    json!({"value": sum.value, "margin": sum.margin().round() as u64, "objects": sum.objects(), "samples": sum.samples})
}

/// Who a stack is charged to, and for what.
pub(super) fn culprit_fields(metric: Metric, attribution: &Attribution<'_>) -> Value {
    let source = attribution.frame().filter(|frame| frame.line > 0);
    let subject = match metric {
        Metric::GcLive => json!({"root": attribution.note(), "type": attribution.subject()}),
        Metric::Events => json!({"event": attribution.subject()}),
        _ => Value::Null,
    };
    let file = source.map(|frame| &frame.file);
    let line = source.map(|frame| frame.line);
    joined(json!({"culprit": attribution.culprit(), "file": file, "line": line}), subject)
}

fn by_label(view: &View<'_>, rows: &[Row], key: &str, limit: usize) -> Map<String, Value> {
    view.by_label(rows, key).iter().take(limit).map(|(name, part)| ((*name).into(), part.sum.value.into())).collect()
}

pub(super) fn culprits(view: &View<'_>) -> Vec<Value> {
    let metric = view.metric();
    let describe = |group: &Group| {
        let parts = |key| by_label(view, &group.rows, key, MAX_TYPES_OF_A_STACK);
        let parts = match metric {
            Metric::GcAlloc => json!({"types": parts("type"), "heaps": parts("heap")}),
            Metric::GcLive => json!({"generations": parts("generation")}),
            _ => Value::Null,
        };
        let lines: Map<_, _> =
            group.sources(view.tables).into_iter().map(|(line, value)| (line, value.into())).collect();
        let stack = json!({"lines": lines, "stack": frames::names(view.tables, group.stack())});
        let culprit = culprit_fields(metric, &group.attribution(view.tables));
        [amounts(group.sum), parts, stack].into_iter().fold(culprit, joined)
    };
    view.lasting_culprits(metric, view.rows(metric)).iter().take(MAX_STACKS).map(describe).collect()
}

pub(super) fn groups(view: &View<'_>) -> Option<Vec<Value>> {
    let groups = view.query.group_by.as_ref().and_then(|_| view.grouped(&view.rows(view.metric())))?;
    Some(groups.iter().map(|(name, group)| joined(json!({"name": name}), amounts(group.sum))).collect())
}

pub(super) fn hidden(view: &View<'_>, metric: Metric) -> Value {
    let totals: Map<String, Value> =
        METRICS.iter().map(|&(metric, name, _)| (name.into(), view.hidden(metric).total().value.into())).collect();
    let hidden = view.hidden(metric);
    let patterns = view.query.suppressions.patterns.iter().zip(&hidden.suppressed);
    json!({
        "totals": totals,
        "filtered": hidden.filtered.value,
        "suppressed": hidden.all_suppressed().value,
        "suppressions": patterns.map(|(pattern, sum)| json!({"pattern": pattern, "value": sum.value})).collect::<Vec<_>>(),
    })
}

pub(super) fn heap(view: &View<'_>) -> Option<Value> {
    let snapshot = view.snapshot()?;
    let rows = view.rows(Metric::GcLive);
    let types = view.by_label(&rows, "type");
    let types = types.iter().take(MAX_STACKS);
    let types = types.map(|(name, part)| json!({"type": name, "bytes": part.sum.value, "objects": part.sum.objects()}));
    let total = view.total(Metric::GcLive);
    Some(json!({
        "seconds": units::seconds(snapshot.time),
        "incomplete": snapshot.incomplete,
        "trigger": Some(&snapshot.trigger).filter(|trigger| !trigger.is_empty()),
        "pause_seconds": (snapshot.pause > 0).then(|| units::seconds(snapshot.pause)),
        "garbage": snapshot.garbage,
        "bytes": total.value,
        "objects": total.objects(),
        "exact": !snapshot.is_from_outside,
        "finalizable_objects": (!snapshot.is_from_outside).then(|| rows::total(&view.finalizable(&rows)).objects()),
        "generations": by_label(view, &rows, "generation", usize::MAX),
        "types": types.collect::<Vec<_>>(),
    }))
}

pub(super) fn events(view: &View<'_>) -> Vec<Value> {
    let events = view.provider_events().take(MAX_EVENTS).map(|event| {
        json!({
            "seconds": units::seconds(event.time),
            "provider": event.provider,
            "name": event.name,
            "tid": event.tid,
            "labels": labels(view.tables.labels(event.label_set)),
            "fields": labels(&event.fields),
            "stack": frames::names(view.tables, event.stack),
        })
    });
    events.collect()
}
