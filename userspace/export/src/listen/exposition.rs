//! Prometheus's text format, version 0.0.4.

use std::fmt::{Display, Write};

use memsampler_analysis::printable;

/// Formats each pair as `name="value"`, with commas between them.
pub(super) fn labels<'a>(pairs: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>) -> String {
    let escaped = |text: &str| printable(text).replace('\\', r"\\").replace('"', "\\\"");
    let pairs: Vec<_> =
        pairs.into_iter().map(|(name, value)| format!("{name}=\"{}\"", escaped(value.as_ref()))).collect();
    pairs.join(",")
}

#[derive(Default)]
pub(super) struct Exposition(pub(super) String);

impl Exposition {
    /// Adds a metric with all its series. It is a counter if its name ends in `_total`.
    pub(super) fn family(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (impl AsRef<str>, impl Display)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
        for (labels, value) in series {
            let _ = match labels.as_ref() {
                "" => writeln!(self.0, "{name} {value}"),
                labels => writeln!(self.0, "{name}{{{labels}}} {value}"),
            };
        }
    }

    pub(super) fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help, [("", value)]);
    }
}
