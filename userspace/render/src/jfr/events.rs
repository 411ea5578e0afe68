//! The program's own events and spans. Each kind of event gets a type with its own fields.

use memsampler_recording::schema::{Event, Label, Metric};
use rustc_hash::{FxHashMap, FxHashSet};

use super::file::{File, THREAD_AND_STACK, labels_text};
use super::types::FieldType::Duration;
use super::types::{LONG, TEXT};

/// Further kinds share one type, with their payload as text.
const MAX_KINDS: usize = 4096;
const RESERVED_FIELDS: [&str; 5] = ["startTime", "duration", "eventThread", "stackTrace", "labels"];

/// `text` as a Java identifier.
fn identifier(text: &str) -> String {
    let name: String = text.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("x{name}") }
}

/// `text` as an identifier with a capital, which keeps it from being one of Java's keywords.
fn capitalized(text: &str) -> String {
    let name = identifier(text);
    name[..1].to_ascii_uppercase() + &name[1..]
}

/// For each name that was wanted twice, the last number that it got.
#[derive(Default)]
struct Numbers(FxHashMap<String, u64>);

impl Numbers {
    /// `name`, with a number if it needs one. No number is tried twice.
    fn unused(&mut self, name: String, is_taken: impl Fn(&str) -> bool) -> String {
        if !is_taken(&name) {
            return name;
        }
        let last = self.0.entry(name.clone()).or_insert(1);
        let mut numbered = std::iter::repeat_with(|| {
            *last += 1;
            format!("{name}_{last}")
        });
        numbered.find(|name| !is_taken(name)).unwrap_or_default()
    }
}

fn field_names(fields: &[Label]) -> Vec<String> {
    let mut taken = FxHashSet::from_iter(RESERVED_FIELDS.map(str::to_owned));
    let mut numbers = Numbers::default();
    let name = |field: &Label| {
        let name = numbers.unused(identifier(&field.key), |name| taken.contains(name));
        taken.insert(name.clone());
        name
    };
    fields.iter().map(name).collect()
}

impl File<'_> {
    fn define(&mut self, event: &Event, numbers: &mut Numbers) -> u64 {
        let names = field_names(&event.fields);
        let payload =
            names.iter().zip(&event.fields).map(|(name, field)| (&**name, field.number.map_or(TEXT, |_| LONG)));
        let fields: Vec<_> = THREAD_AND_STACK.into_iter().chain([("labels", TEXT)]).chain(payload).collect();
        let name = format!("{}.{}", capitalized(&event.provider), capitalized(&event.name));
        let name = numbers.unused(name, |name| self.types.id(name).is_some());
        self.types.event(&name, &event.name, &event.provider, &fields)
    }

    pub(super) fn add_events(&mut self) {
        const MAX_FIELDS: usize = 256;
        let fields = [THREAD_AND_STACK[0], THREAD_AND_STACK[1], ("labels", TEXT), ("payload", TEXT)];
        let other = self.types.event("memsampler.Event", "Other Event", "memsampler", &fields);
        let view = self.view;
        let mut kinds = FxHashMap::default();
        let is_wanted = self.wants(Metric::Events);
        let mut numbers = Numbers::default();
        for event in view.provider_events().filter(|_| is_wanted) {
            let shape: Vec<_> = event.fields.iter().map(|field| (&field.key, field.number.is_some())).collect();
            let key = (&event.provider, &event.name, shape);
            let fits = kinds.len() < MAX_KINDS && event.fields.len() <= MAX_FIELDS;
            let kind = kinds
                .get(&key)
                .copied()
                .or_else(|| fits.then(|| *kinds.entry(key).or_insert(self.define(event, &mut numbers))));
            let stack = if event.stack == 0 { 0 } else { self.pools.stack(event.stack, None) };
            let start = [kind.unwrap_or(other), event.time, self.pools.thread(event.tid, event.label_set), stack];
            self.add(|bytes| {
                bytes.numbers(&start).text(&labels_text(view.tables.labels(event.label_set)));
                if kind.is_none() {
                    return bytes.text(&labels_text(&event.fields));
                }
                event.fields.iter().fold(bytes, |bytes, field| match field.number {
                    Some(number) => bytes.number(number as u64),
                    None => bytes.text(&field.text),
                })
            });
        }
    }

    /// Spans do not get the type `profiler.Span`, because the converter would match samples to those by time and thread
    /// id, which sums do not have.
    pub(super) fn add_spans(&mut self) {
        let fields = [("duration", Duration), THREAD_AND_STACK[0], ("name", TEXT), ("labels", TEXT)];
        let view = self.view;
        let kind = self.types.event("memsampler.Span", "Span", "memsampler", &fields);
        for (span, duration) in view.spans() {
            let thread = self.pools.thread(span.tid, span.label_set);
            let own: FxHashSet<&String> = span.fields.iter().map(|field| &field.key).collect();
            let inherited = view.tables.labels(span.label_set).iter().filter(|label| !own.contains(&label.key));
            let labels = labels_text(&span.fields.iter().chain(inherited).cloned().collect::<Vec<_>>());
            self.add(|event| event.numbers(&[kind, span.time, duration, thread]).text(&span.name).text(&labels));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_get_distinct_names_however_many_are_alike() {
        let keys = ["a_3", "duration"].into_iter().chain(std::iter::repeat_n("a", 20_000));
        let names = field_names(&keys.map(|key| Label::new(key, "")).collect::<Vec<_>>());
        assert_eq!(names[..5], ["a_3", "duration_2", "a", "a_2", "a_4"]);
        assert_eq!(FxHashSet::from_iter(&names).len(), names.len());
    }
}
