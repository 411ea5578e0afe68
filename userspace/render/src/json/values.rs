//! Builds and prints JSON values.

use std::borrow::Cow;
use std::io::{self, Write};

use memsampler_analysis::escape::is_control;
use memsampler_recording::schema::Label;
use serde_json::{Map, Value};

/// The fields of both objects.
pub(super) fn joined(mut first: Value, second: Value) -> Value {
    if let (Some(fields), Value::Object(more)) = (first.as_object_mut(), second) {
        fields.extend(more);
    }
    first
}

pub(super) fn print(report: &Value, output: &mut dyn Write) -> io::Result<()> {
    writeln!(output, "{}", inert_json(&serde_json::to_string_pretty(report)?))
}

pub(super) fn labels<'a>(labels: impl IntoIterator<Item = &'a Label>) -> Map<String, Value> {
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

/// JSON with escapes for the characters that it allows in a string, and that a terminal acts on all the same.
fn inert_json(json: &str) -> Cow<'_, str> {
    let is_left = |c: char| c >= '\x7f' && is_control(c);
    if !json.contains(is_left) {
        return json.into();
    }
    json.chars().map(|c| if is_left(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() }).collect()
}
