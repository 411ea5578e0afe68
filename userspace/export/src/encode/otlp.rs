//! OTLP's `ExportProfilesServiceRequest`, as of version 1.10 of the protocol.
//!
//! Messages refer to strings and to each other by indices into a dictionary, each of whose tables begins with an empty
//! entry. The tables are copied from a pprof profile, whose ids count from 1 in table order and so serve as indices.

use std::hash::Hash;

use memsampler_pprof::proto as pprof;
use opentelemetry_proto::tonic::collector::profiles::v1development::{
    ExportProfilesServiceRequest, ExportProfilesServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::profiles::v1development as otlp;
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use rustc_hash::FxHashMap;

use super::profile::{Profile, Sample};
use super::request::{Request, compress, uuid};
use crate::labels::LabelNames;

/// A table without duplicates, whose first entry is the empty value.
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

fn any_value(text: &str, number: Option<i64>) -> Option<AnyValue> {
    let value = number.map_or_else(|| Value::StringValue(text.into()), Value::IntValue);
    Some(AnyValue { value: Some(value) })
}

fn value_type(of: &pprof::ValueType) -> otlp::ValueType {
    otlp::ValueType { type_strindex: of.kind as i32, unit_strindex: of.unit as i32 }
}

/// An attribute in the form of a pprof label. OTLP's own form may hold a float, and so cannot be hashed.
#[derive(Default, PartialEq, Eq, Hash)]
struct Attribute {
    key: i64,
    /// The index of the value's text, or 0 if the value is `number`.
    text: i64,
    number: i64,
    unit: i64,
}

impl Attribute {
    fn to_otlp(&self, strings: &[String]) -> otlp::KeyValueAndUnit {
        let value = any_value(&strings[self.text as usize], (self.text == 0).then_some(self.number));
        otlp::KeyValueAndUnit { key_strindex: self.key as i32, value, unit_strindex: self.unit as i32 }
    }
}

/// Returns one profile for each sample type that has a value.
fn profiles(
    source: &pprof::Profile,
    stacks: &mut Table<otlp::Stack>,
    attributes: &mut Table<Attribute>,
) -> Vec<otlp::Profile> {
    let empty_profile = |sample_type| otlp::Profile {
        sample_type: Some(value_type(sample_type)),
        time_unix_nano: source.time_nanos as u64,
        duration_nano: source.duration_nanos as u64,
        period_type: source.period_type.as_ref().map(value_type),
        period: source.period,
        profile_id: uuid().to_be_bytes().into(),
        ..Default::default()
    };
    let mut profiles: Vec<_> = source.sample_types.iter().map(empty_profile).collect();
    for sample in &source.samples {
        let location_indices = sample.locations.iter().map(|&id| id as i32).collect();
        let stack_index = stacks.index(otlp::Stack { location_indices });
        let attribute_indices: Vec<i32> = sample
            .labels
            .iter()
            .map(|&pprof::Label { key, text, number, unit }| attributes.index(Attribute { key, text, number, unit }))
            .collect();
        for (profile, &value) in profiles.iter_mut().zip(&sample.values).filter(|(_, value)| **value != 0) {
            profile.samples.push(otlp::Sample {
                stack_index,
                attribute_indices: attribute_indices.clone(),
                values: vec![value],
                ..Default::default()
            });
        }
    }
    profiles.retain(|profile| !profile.samples.is_empty());
    profiles
}

fn mapping(source: &pprof::Mapping, build_id_key: i64, attributes: &mut Table<Attribute>) -> otlp::Mapping {
    let build_id = Attribute { key: build_id_key, text: source.build_id, ..Attribute::default() };
    otlp::Mapping {
        memory_start: source.start,
        memory_limit: source.limit,
        file_offset: source.offset,
        filename_strindex: source.file as i32,
        attribute_indices: if source.build_id == 0 { Vec::new() } else { vec![attributes.index(build_id)] },
    }
}

fn location(source: &pprof::Location) -> otlp::Location {
    let line = |line: &pprof::Line| otlp::Line { function_index: line.function as i32, line: line.line, column: 0 };
    otlp::Location {
        mapping_index: source.mapping as i32,
        address: source.address,
        lines: source.lines.iter().map(line).collect(),
        ..Default::default()
    }
}

fn function(source: &pprof::Function) -> otlp::Function {
    otlp::Function { name_strindex: source.name as i32, filename_strindex: source.file as i32, ..Default::default() }
}

fn dictionary(
    mut source: pprof::Profile,
    stacks: Table<otlp::Stack>,
    mut attributes: Table<Attribute>,
) -> otlp::ProfilesDictionary {
    let build_id_key = source.strings.len() as i64;
    source.strings.push("process.executable.build_id.gnu".into());
    let mapping_table = after_empty(source.mappings.iter().map(|one| mapping(one, build_id_key, &mut attributes)));
    let attributes = attributes.into_entries();
    otlp::ProfilesDictionary {
        mapping_table,
        location_table: after_empty(source.locations.iter().map(location)),
        function_table: after_empty(source.functions.iter().map(function)),
        link_table: vec![otlp::Link::default()],
        attribute_table: after_empty(attributes[1..].iter().map(|attribute| attribute.to_otlp(&source.strings))),
        string_table: source.strings,
        stack_table: stacks.into_entries(),
    }
}

fn resource(names: &LabelNames) -> Resource {
    let attributes = names.infrastructure.iter().map(|label| KeyValue {
        key: label.key.clone(),
        value: any_value(&label.text, label.number),
        ..Default::default()
    });
    Resource { attributes: attributes.collect(), ..Default::default() }
}

pub(super) fn request(profile: &Profile<'_>, names: &LabelNames, samples: &[Sample]) -> Option<Request> {
    let source = profile.pprof(samples, |labels| names.of_sample(labels));
    let mut stacks = Table::new();
    let mut attributes = Table::new();
    let profiles = profiles(&source, &mut stacks, &mut attributes);
    let version = env!("CARGO_PKG_VERSION").into();
    let scope = Some(InstrumentationScope { name: "memsampler".into(), version, ..Default::default() });
    let scope_profiles = vec![otlp::ScopeProfiles { scope, profiles, ..Default::default() }];
    let resource = Some(resource(names));
    let request = ExportProfilesServiceRequest {
        resource_profiles: vec![otlp::ResourceProfiles { resource, scope_profiles, ..Default::default() }],
        dictionary: Some(dictionary(source, stacks, attributes)),
    };
    Some(Request { body: compress(&request)?, excess_labels: 0 })
}

pub(super) fn rejection(response: &[u8]) -> Option<String> {
    let partial = ExportProfilesServiceResponse::decode(response).ok()?.partial_success?;
    let count = partial.rejected_profiles;
    (count > 0).then(|| format!("{count} of its profiles were rejected: {}", partial.error_message))
}
