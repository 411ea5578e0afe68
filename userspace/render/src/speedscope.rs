//! speedscope's own format, as one sampled profile.

use std::io::{self, Write};

use memsampler_analysis::{View, descriptions, metric_name, metrics, printable};
use serde_json::json;

use crate::tree::Tree;

/// Written piece by piece, since the samples of a large recording would take gigabytes as a `Value`.
pub(crate) fn write(view: &View<'_>, output: &mut dyn Write) -> io::Result<()> {
    let metric = view.metric();
    let tree = Tree::of(view);
    let name = json!(printable(&format!("{} of {}", metric_name(metric), descriptions::subject(view))));
    let exporter = json!(concat!("memsampler@", env!("CARGO_PKG_VERSION")));
    write!(output, r#"{{"$schema":"https://www.speedscope.app/file-format-schema.json","name":{name},"#)?;
    write!(output, r#""exporter":{exporter},"activeProfileIndex":0,"shared":{{"frames":["#)?;
    for (index, name) in tree.names.iter().enumerate() {
        let frame = match name.frame.filter(|frame| !frame.file.is_empty()) {
            Some(frame) => json!({"name": name.text, "file": printable(&frame.file)}),
            None => json!({"name": name.text}),
        };
        write!(output, "{}{frame}", if index > 0 { "," } else { "" })?;
    }

    let unit = if metrics::unit(metric) == "count" { "none" } else { metrics::unit(metric) };
    write!(output, r#"]}},"profiles":[{{"type":"sampled","name":{name},"unit":"{unit}","samples":["#)?;
    let steps: Vec<String> = (0..tree.names.len()).map(|index| format!(",{index}")).collect();
    let mut weights = Vec::new();
    tree.for_each_stack(
        |line, name| line.push_str(&steps[name]),
        |line, value| {
            weights.push(value);
            write!(output, "{}[{}]", if weights.len() > 1 { "," } else { "" }, &line[1..])
        },
    )?;
    let total = weights.iter().copied().fold(0, i64::saturating_add);
    writeln!(output, r#"],"weights":{},"startValue":0,"endValue":{total}}}]}}"#, json!(weights))
}
