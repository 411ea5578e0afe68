//! The program's own spans.

use memsampler_analysis::View;
use memsampler_facts::units;
use memsampler_recording::schema::Label;
use serde_json::{Value, json};

use super::stacks::MAX_EVENTS;
use super::values::labels;

pub(super) fn spans(view: &View<'_>) -> Vec<Value> {
    let spans = view.spans().take(MAX_EVENTS).map(|(span, duration)| {
        let all = view.tables.labels(span.label_set);
        let names = all.iter().filter(|label| label.key == Label::SPAN).map(|label| &label.text);
        json!({
            "seconds": units::seconds(span.time),
            "duration_seconds": units::seconds(duration),
            "partial": span.is_partial,
            "provider": span.provider,
            "name": span.name,
            "inside": names.filter(|name| **name != span.name).collect::<Vec<_>>(),
            "tid": span.tid,
            "labels": labels(all),
            "fields": labels(&span.fields),
        })
    });
    spans.collect()
}
