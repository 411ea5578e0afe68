//! Turns a thread's spans into a set of sample labels, within fixed limits however many different values a program
//! uses.

use std::cmp::Reverse;
use std::sync::Arc;

use memsampler_facts::runtime::Value;
use memsampler_facts::spans::OpenSpan;
use memsampler_recording::schema::Label;
use memsampler_symbolize::Catalog;
use rustc_hash::FxHashMap;

use crate::build::runtime_stacks::label;

/// Replaces a key's new values once it has reached the limit.
const OTHER: &str = "[other]";
const MAX_VALUES_OF_A_KEY: usize = 1024;
const MAX_LABELS: usize = 1 << 14;
/// The most sets that have values. Further sets have only the spans' names. The catalog has room for four times as
/// many, but the `owner` label multiplies some of them.
const MAX_WHOLE_SETS: usize = 1 << 14;
const MAX_SETS: usize = MAX_WHOLE_SETS + (1 << 12);
/// The keys of memsampler's own labels. A span's key of the same name gets the prefix `span.`.
const RESERVED: [&str; 7] = [Label::SPAN, "thread", "owner", "type", "heap", "event", "provider"];

#[derive(Default)]
pub(super) struct Labeller {
    /// The labels that have been in a set. The maps below hold indexes into it.
    labels: Vec<Label>,
    names: FxHashMap<String, u32>,
    values: FxHashMap<String, FxHashMap<Value, u32>>,
    /// The catalog's number for each set. The key is the indexes of the added labels, followed by the base set's
    /// number.
    sets: FxHashMap<Vec<u32>, u32>,
}

impl Labeller {
    /// Extends the set `base` with the name of each span, innermost first, and the innermost value of each key. Also
    /// returns whether all of that fitted within the limits.
    pub(super) fn extend<'a>(
        &mut self,
        catalog: &mut Catalog,
        base: u32,
        spans: impl Iterator<Item = &'a Arc<OpenSpan>>,
    ) -> (u32, bool) {
        let mut spans: Vec<_> = spans.collect();
        if spans.is_empty() {
            return (base, true);
        }
        spans.sort_by_key(|span| Reverse(span.began));
        let mut added = Vec::new();
        let mut is_whole = true;
        for span in &spans {
            let name = self.name(&span.kind.name);
            is_whole &= name.is_some();
            added.extend(name.filter(|name| !added.contains(name)));
        }
        let names = added.len();
        let mut keys = Vec::new();
        for span in &spans {
            // A value that was not seen still hides an outer span's.
            for (index, key) in span.kind.keys.iter().enumerate().filter(|(_, key)| !key.is_empty()) {
                if let Some(value) = span.values.iter().flatten().nth(index).filter(|_| !keys.contains(&key)) {
                    let exact = self.value(key, value, MAX_VALUES_OF_A_KEY);
                    is_whole &= exact.is_some();
                    added.extend(exact.or_else(|| self.value(key, &Value::Text(OTHER.into()), usize::MAX)));
                }
                keys.push(key);
            }
        }
        match self.set(catalog, base, &added, MAX_WHOLE_SETS) {
            Some(set) => (set, is_whole),
            None => {
                let set = self.set(catalog, base, &added[..names], MAX_SETS);
                (set.unwrap_or(base), is_whole && set.is_some() && names == added.len())
            }
        }
    }

    fn add(&mut self, label: Label) -> u32 {
        self.labels.push(label);
        self.labels.len() as u32 - 1
    }

    fn name(&mut self, name: &str) -> Option<u32> {
        if !self.names.contains_key(name) && self.names.len() < MAX_LABELS {
            let index = self.add(Label::new(Label::SPAN, name));
            self.names.insert(name.to_owned(), index);
        }
        self.names.get(name).copied()
    }

    fn value(&mut self, key: &str, value: &Value, limit: usize) -> Option<u32> {
        let known = self.values.get(key);
        if let Some(&index) = known.and_then(|values| values.get(value)) {
            return Some(index);
        }
        (known.map_or(0, FxHashMap::len) < limit && self.labels.len() < MAX_LABELS).then_some(())?;
        let shown = if RESERVED.contains(&key) { format!("{}.{key}", Label::SPAN) } else { key.to_owned() };
        let index = self.add(label((shown, value.clone())));
        self.values.entry(key.to_owned()).or_default().insert(value.clone(), index);
        Some(index)
    }

    fn set(&mut self, catalog: &mut Catalog, base: u32, added: &[u32], limit: usize) -> Option<u32> {
        let key = [added, &[base]].concat();
        if let Some(&set) = self.sets.get(&key) {
            return Some(set);
        }
        (self.sets.len() < limit).then_some(())?;
        let labels = catalog.labels(base).iter().chain(added.iter().map(|&index| &self.labels[index as usize]));
        let set = catalog.label_set(labels.cloned().collect());
        self.sets.insert(key, set);
        Some(set)
    }
}

#[cfg(test)]
mod tests {
    use memsampler_facts::spans::EventType;

    use super::*;

    fn span(name: &str, keys: &[&str], values: Option<&[i64]>, outer: Option<Arc<OpenSpan>>) -> Arc<OpenSpan> {
        let keys = keys.iter().map(|&key| key.to_owned()).collect();
        let kind = Arc::new(EventType { provider: "p".into(), name: name.into(), keys });
        let values = values.map(|values| values.iter().copied().map(Value::Number).collect());
        Arc::new(OpenSpan { kind, began: 0, values, outer })
    }

    fn spelled(labeller: &mut Labeller, catalog: &mut Catalog, span: &Arc<OpenSpan>) -> (String, bool) {
        let (set, is_whole) = labeller.extend(catalog, 0, span.outwards());
        let spell =
            |label: &Label| format!("{}={}", label.key, label.number.map_or(label.text.clone(), |n| n.to_string()));
        (catalog.labels(set).iter().map(spell).collect::<Vec<_>>().join(" "), is_whole)
    }

    #[test]
    fn the_innermost_value_wins_even_if_it_was_not_seen() {
        let outer = span("outer", &["a", "b", "thread"], Some(&[1, 2, 3]), None);
        let inner = span("outer", &["a"], Some(&[4]), Some(span("unseen", &["b"], None, Some(outer))));
        let (labels, _) = spelled(&mut Labeller::default(), &mut Catalog::default(), &inner);
        assert_eq!(labels, "span=outer span=unseen a=4 span.thread=3");
    }

    #[test]
    fn endless_values_and_combinations_cost_values_and_never_the_name() {
        let mut labeller = Labeller::default();
        let mut catalog = Catalog::default();
        let mut of = |a, b| spelled(&mut labeller, &mut catalog, &span("work", &["a", "b"], Some(&[a, b]), None));
        let last = (0..=MAX_VALUES_OF_A_KEY as i64).map(|id| of(id, 0)).collect::<Vec<_>>().pop();
        assert_eq!(last.unwrap(), ("span=work a=[other] b=0".into(), false));
        (0..MAX_WHOLE_SETS as i64).for_each(|id| drop(of(id % 200, id / 200)));
        assert_eq!([of(500, 500), of(7, 0)], [("span=work".into(), false), ("span=work a=7 b=0".into(), true)]);
        assert_eq!(catalog.overflowed(), 0);
    }
}
