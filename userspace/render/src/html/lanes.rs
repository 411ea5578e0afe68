//! The stored spans and events, in a lane for each name.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memsampler_analysis::View;
use memsampler_recording::schema::{Event, Label};
use serde_json::{Value, json};

use super::columns::Columns;

const MAX_LANES: usize = 40;
/// No screen has more pixels across. In a lane with more events, those that begin together become one mark.
const MAX_MARKS: u64 = 2000;

pub(super) fn lanes(view: &View<'_>, columns: &mut Columns) -> Value {
    let mut by_name: BTreeMap<_, Vec<&Event>> = BTreeMap::new();
    for event in view.spans().map(|(span, _)| span).chain(view.provider_events()) {
        by_name.entry((event.duration.is_none(), &event.name, &event.provider)).or_default().push(event);
    }
    let mut lanes: Vec<Vec<&Event>> = by_name.into_values().collect();
    lanes.sort_by_cached_key(|lane| Reverse(lane.iter().filter_map(|span| span.duration).reduce(u64::saturating_add)));
    let shown: Vec<Value> = lanes.iter_mut().take(MAX_LANES).map(|lane| describe(view, lane, columns)).collect();
    json!({"omitted": lanes.len() - shown.len(), "shown": shown})
}

fn describe(view: &View<'_>, lane: &mut [&Event], columns: &mut Columns) -> Value {
    lane.sort_by_key(|event| event.time);
    let are_many = lane.len() as u64 > MAX_MARKS;
    let width = view.length() / MAX_MARKS + 1;
    let marks: Vec<_> = lane.chunk_by(|one, next| are_many && one.time / width == next.time / width).collect();
    let longest: Vec<&Event> =
        marks.iter().filter_map(|mark| mark.iter().copied().min_by_key(|event| Reverse(event.duration))).collect();
    let end = |mark: &[&Event]| mark.iter().map(|event| event.time.saturating_add(event.duration.unwrap_or(0))).max();
    json!({
        "name": lane[0].name,
        "provider": lane[0].provider,
        "isSpan": lane[0].duration.is_some(),
        "start": columns.add_differences(marks.iter().map(|mark| mark[0].time)),
        "end": columns.add_differences(marks.iter().map(|mark| end(mark).unwrap_or(0))),
        "count": columns.add(marks.iter().map(|mark| mark.len())),
        "longest": columns.add(longest.iter().map(|event| event.duration.unwrap_or(0))),
        "isPartial": columns.add(longest.iter().map(|event| u8::from(event.is_partial))),
        "labels": longest.iter().map(|event| labels(view, event)).collect::<Vec<_>>(),
    })
}

/// Its own values, and the labels that do not repeat those or its name.
fn labels<'a>(view: &View<'a>, event: &'a Event) -> Vec<(&'a str, String)> {
    let is_distinct = |label: &&Label| match label.key.as_str() {
        "event" | "provider" => false,
        Label::SPAN => event.duration.is_none() || label.text != event.name,
        key => event.fields.iter().all(|field| field.key != key),
    };
    let labels = event.fields.iter().chain(view.tables.labels(event.label_set).iter().filter(is_distinct));
    labels.map(|label| (label.key.as_str(), label.value().into_owned())).collect()
}
