//! OTLP's `ExportProfilesServiceRequest`. Its tables are those of a pprof, whose ids count from 1 in table order and so
//! serve as indices.

mod proto;

use std::hash::Hash;

use memsampler_pprof::proto as pprof;
use prost::Message;
use rustc_hash::FxHashMap;

use super::profile::{Profile, Sample};
use super::{Body, compressed, uuid};
use crate::labels::Names;
use proto::{AnyValue, Attribute, Value};

/// A table without duplicates, whose first entry is the empty one.
struct Table<T>(FxHashMap<T, i32>);

impl<T: Default + Eq + Hash> Table<T> {
    fn new() -> Self {
        Self([(T::default(), 0)].into_iter().collect())
    }

    fn index(&mut self, entry: T) -> i32 {
        let next = self.0.len() as i32;
        *self.0.entry(entry).or_insert(next)
    }

    fn into_entries(self) -> Vec<T> {
        let mut entries: Vec<_> = self.0.into_iter().collect();
        entries.sort_unstable_by_key(|entry| entry.1);
        entries.into_iter().map(|entry| entry.0).collect()
    }
}

fn after_empty<T: Default>(entries: impl Iterator<Item = T>) -> Vec<T> {
    std::iter::once(T::default()).chain(entries).collect()
}

fn any_value(text: &str, number: Option<i64>) -> AnyValue {
    AnyValue { value: Some(number.map_or_else(|| Value::Text(text.into()), Value::Number)) }
}

fn value_type(of: &pprof::ValueType) -> proto::ValueType {
    proto::ValueType { kind: of.kind as i32, unit: of.unit as i32 }
}

fn attribute(source: &pprof::Profile, key: i64, text: i64, (number, unit): (i64, i64)) -> Attribute {
    let value = any_value(&source.strings[text as usize], (text == 0).then_some(number));
    Attribute { key: key as i32, value: Some(value), unit: unit as i32 }
}

/// One profile for each sample type that has a value.
fn profiles(
    source: &pprof::Profile,
    stacks: &mut Table<proto::Stack>,
    attributes: &mut Table<Attribute>,
) -> Vec<proto::Profile> {
    let empty = |sample_type| proto::Profile {
        sample_type: value_type(sample_type),
        samples: Vec::new(),
        time: source.time_nanos as u64,
        duration: source.duration_nanos as u64,
        period_type: source.period_type.as_ref().map(value_type),
        period: source.period,
        id: uuid().to_be_bytes().into(),
    };
    let mut profiles: Vec<_> = source.sample_types.iter().map(empty).collect();
    for sample in &source.samples {
        let stack = stacks.index(proto::Stack { locations: sample.locations.iter().map(|&id| id as i32).collect() });
        let labels =
            sample.labels.iter().map(|label| attribute(source, label.key, label.text, (label.number, label.unit)));
        let labels: Vec<i32> = labels.map(|label| attributes.index(label)).collect();
        for (profile, &value) in profiles.iter_mut().zip(&sample.values).filter(|(_, value)| **value != 0) {
            profile.samples.push(proto::Sample { stack, attributes: labels.clone(), values: vec![value] });
        }
    }
    profiles.retain(|profile| !profile.samples.is_empty());
    profiles
}

fn dictionary(
    mut source: pprof::Profile,
    stacks: Table<proto::Stack>,
    mut attributes: Table<Attribute>,
) -> proto::Dictionary {
    let build_id_key = source.strings.len() as i64;
    source.strings.push("process.executable.build_id.gnu".into());
    let mappings = after_empty(source.mappings.iter().map(|mapping| {
        let build_id = (mapping.build_id != 0).then(|| attribute(&source, build_id_key, mapping.build_id, (0, 0)));
        let pprof::Mapping { start, limit, offset, file, .. } = *mapping;
        let attributes = build_id.into_iter().map(|build_id| attributes.index(build_id)).collect();
        proto::Mapping { start, limit, offset, file: file as i32, attributes }
    }));
    let line = |line: &pprof::Line| proto::Line { function: line.function as i32, line: line.line };
    let locations = source.locations.iter().map(|location| proto::Location {
        mapping: location.mapping as i32,
        address: location.address,
        lines: location.lines.iter().map(line).collect(),
    });
    let functions = source.functions.iter().map(|one| proto::Function { name: one.name as i32, file: one.file as i32 });
    proto::Dictionary {
        mappings,
        locations: after_empty(locations),
        functions: after_empty(functions),
        links: vec![()],
        strings: source.strings,
        attributes: attributes.into_entries(),
        stacks: stacks.into_entries(),
    }
}

pub(super) fn request(profile: &Profile<'_>, names: &Names, samples: &[Sample]) -> Option<Body> {
    let source = profile.pprof(samples, |labels| names.of_sample(labels));
    let mut stacks = Table::new();
    let mut attributes = Table::new();
    let scope = proto::Scope { name: "memsampler".into(), version: env!("CARGO_PKG_VERSION").into() };
    let scopes = vec![proto::ScopeProfiles { scope, profiles: profiles(&source, &mut stacks, &mut attributes) }];
    let labels = names.infrastructure.iter();
    let labels =
        labels.map(|label| proto::KeyValue { key: label.key.clone(), value: any_value(&label.text, label.number) });
    let resources =
        vec![proto::ResourceProfiles { resource: proto::Resource { attributes: labels.collect() }, scopes }];
    Some((compressed(&proto::Request { resources, dictionary: dictionary(source, stacks, attributes) })?, 0))
}

pub(super) fn rejection(answer: &[u8]) -> Option<String> {
    let partial = proto::Response::decode(answer).ok()?.partial_success.filter(|partial| partial.rejected > 0)?;
    Some(format!("{} of its profiles were rejected: {}", partial.rejected, partial.reason))
}
