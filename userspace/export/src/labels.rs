//! Names for labels, in systems that keep infrastructure labels and sample labels in one namespace.

use std::collections::BTreeSet;

use memsampler_analysis::printable;
use memsampler_recording::Recording;
use memsampler_recording::schema::Label;

/// What Prometheus and Parca put before a name that is taken.
const PREFIX: &str = "exported_";
/// Pyroscope's limits on a name and a value, in bytes, with room for prefixes.
const MAX_NAME: usize = 512;
const MAX_VALUE: usize = 2048;

/// The agent's own keys, and OpenTelemetry's semantic conventions for them.
const STANDARD: [(&str, &str); 10] = [
    ("pid", "process.pid"),
    ("comm", "process.executable.name"),
    ("service", "service.name"),
    ("host", "host.name"),
    ("container", "container.id"),
    ("pod", "k8s.pod.name"),
    ("namespace", "k8s.namespace.name"),
    ("cgroup", "process.linux.cgroup"),
    ("runtime", "process.runtime.name"),
    ("systemd_unit", "systemd_unit"),
];

/// The naming rules of a kind of receiver.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    /// Prometheus and Parca.
    Plain,
    Pyroscope,
    Otlp,
}

impl Dialect {
    fn standard_name(self, (key, convention): (&'static str, &'static str)) -> &'static str {
        match self {
            Self::Otlp => convention,
            Self::Pyroscope if key == "service" => "service_name",
            _ => key,
        }
    }
}

/// Reduces `key` to Prometheus's classic alphabet, which the other receivers share or reduce names to.
fn sanitize(key: &str) -> String {
    key.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect()
}

fn truncate(text: &str, bytes: usize) -> &str {
    &text[..(0..=bytes).rev().find(|&end| text.is_char_boundary(end)).unwrap_or(0)]
}

/// Escapes control characters and cuts the value to the limit. Escaping makes it longer, so that comes first.
pub(crate) fn limit_value(value: &str) -> String {
    truncate(&printable(value), MAX_VALUE).to_owned()
}

pub(crate) fn value_of(label: &Label) -> String {
    label.number.map_or_else(|| label.text.clone(), |number| number.to_string())
}

/// Returns one label for each key, in the order of their first use. The values of a repeated key are joined by commas.
fn merged<'a>(labels: impl IntoIterator<Item = &'a Label>) -> Vec<Label> {
    let mut merged: Vec<Label> = Vec::new();
    for label in labels.into_iter().filter(|label| label.number.is_some() || !label.text.is_empty()) {
        match merged.iter_mut().find(|known| known.key == label.key) {
            Some(known) if known == label => {}
            Some(known) => *known = Label::new(&label.key, format!("{},{}", value_of(known), value_of(label))),
            None => merged.push(label.clone()),
        }
    }
    for label in &mut merged {
        label.text = limit_value(&label.text);
    }
    merged
}

/// The names that one process's infrastructure labels take, and those that are left for its samples.
pub(crate) struct LabelNames {
    /// The infrastructure labels. The agent's own come first, beginning with `pid`, `comm` and `service`.
    pub(crate) infrastructure: Vec<Label>,
    dialect: Dialect,
    taken: BTreeSet<String>,
}

impl LabelNames {
    pub(crate) fn of(window: &Recording, dialect: Dialect) -> Self {
        let process = window.processes.values().next().map(|record| &record.process);
        let mut given = merged(window.header.labels.iter().chain(process.iter().flat_map(|process| &process.labels)));
        let comm = process.map(|process| process.comm.as_str()).filter(|comm| !comm.is_empty()).unwrap_or("unknown");
        // A standard name is taken even where it has no value, so that nothing can pose as it.
        let taken = STANDARD.iter().map(|&row| sanitize(dialect.standard_name(row))).collect();
        let mut names = Self { infrastructure: Vec::new(), dialect, taken };
        for row in STANDARD {
            let mut take = || given.iter().position(|label| label.key == row.0).map(|index| given.remove(index));
            let label = match row.0 {
                "pid" => Some(Label { number: process.map(|process| process.pid.into()), ..Label::default() }),
                "comm" => Some(Label::new("", limit_value(comm))),
                "service" => take().or_else(|| Some(Label::new("", limit_value(comm)))),
                _ => take(),
            };
            names.infrastructure.extend(label.map(|label| Label { key: dialect.standard_name(row).into(), ..label }));
        }
        let others = names.rename(given);
        names.taken.extend(others.iter().map(|label| sanitize(&label.key)));
        names.infrastructure.extend(others);
        names
    }

    /// Returns a sample's labels, under names that no infrastructure label has.
    pub(crate) fn of_sample(&self, labels: &[Label]) -> Vec<Label> {
        self.rename(merged(labels))
    }

    fn rename(&self, mut labels: Vec<Label>) -> Vec<Label> {
        let mut used = BTreeSet::new();
        for label in &mut labels {
            let key = truncate(&label.key, MAX_NAME);
            let mut name = if self.dialect == Dialect::Otlp { key.to_owned() } else { sanitize(key) };
            let is_reserved = |name: &str| name.is_empty() || name.starts_with("__") || self.taken.contains(name);
            while name.starts_with(|c: char| c.is_ascii_digit())
                || is_reserved(&sanitize(&name))
                || !used.insert(sanitize(&name))
            {
                name.insert_str(0, PREFIX);
            }
            label.key = name;
        }
        labels
    }
}

#[cfg(test)]
mod tests {
    use memsampler_recording::Chunk;
    use memsampler_recording::schema::Process;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn labels() -> impl Strategy<Value = Vec<Label>> {
        let key = "(exported_)?(pod|pid|service|service[._]name|__name__|a[._-]b|[0-9é]?)";
        prop::collection::vec((key, "[a-z]|é{1500}").prop_map(|(key, text)| Label::new(key, text)), 0..8)
    }

    #[test]
    fn control_characters_in_a_comm_are_spelled_out() {
        let mut window = Recording::default();
        let comm = "a\x1b\n".into();
        window.add(Chunk::Process(Process { id: 1, comm, ..Process::default() })).unwrap();
        let labels = LabelNames::of(&window, Dialect::Plain).infrastructure;
        assert_eq!(labels[1..], ["comm", "service"].map(|key| Label::new(key, r"a\u{1b}\n")));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..Default::default() })]

        #[test]
        fn names_are_valid_and_never_collide(infrastructure in labels(), sample in labels()) {
            let mut window = Recording::default();
            window.header.labels = infrastructure;
            for dialect in [Dialect::Plain, Dialect::Pyroscope, Dialect::Otlp] {
                let names = LabelNames::of(&window, dialect);
                let renamed = names.of_sample(&sample);
                prop_assert_eq!(renamed.len(), sample.iter().map(|label| &label.key).collect::<BTreeSet<_>>().len());
                let mut seen = BTreeSet::new();
                for Label { key, text, .. } in names.infrastructure.iter().chain(&renamed) {
                    prop_assert!(seen.insert(sanitize(key)), "{key} is there twice");
                    prop_assert!(dialect == Dialect::Otlp || *key == sanitize(key));
                    prop_assert!(!key.starts_with("__") && key.starts_with(|c: char| !c.is_ascii_digit()));
                    prop_assert!(text.len() <= MAX_VALUE);
                }
            }
        }
    }
}
