//! The parts in use of `opentelemetry.proto.profiles.v1development`, as of opentelemetry-proto 1.10. Numbers that stand
//! for text or for other messages are indices into the [`Dictionary`], each of whose tables begins with an empty entry.

use prost::{Message, Oneof};

macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = ($($format:tt)*)),* $(,)? })*) => {$(
        #[derive(Clone, PartialEq, Eq, Hash, Message)]
        pub(super) struct $name {
            $(#[prost($($format)*)] pub(super) $field: $type),*
        }
    )*};
}

messages! {
    Request {
        resources: Vec<ResourceProfiles> = (message, repeated, tag = "1"),
        dictionary: Dictionary = (message, required, tag = "2"),
    }
    Response { partial_success: Option<PartialSuccess> = (message, optional, tag = "1") }
    PartialSuccess { rejected: i64 = (int64, tag = "1"), reason: String = (string, tag = "2") }
    Dictionary {
        mappings: Vec<Mapping> = (message, repeated, tag = "1"),
        locations: Vec<Location> = (message, repeated, tag = "2"),
        functions: Vec<Function> = (message, repeated, tag = "3"),
        links: Vec<()> = (message, repeated, tag = "4"),
        strings: Vec<String> = (string, repeated, tag = "5"),
        attributes: Vec<Attribute> = (message, repeated, tag = "6"),
        stacks: Vec<Stack> = (message, repeated, tag = "7"),
    }
    ResourceProfiles {
        resource: Resource = (message, required, tag = "1"),
        scopes: Vec<ScopeProfiles> = (message, repeated, tag = "2"),
    }
    Resource { attributes: Vec<KeyValue> = (message, repeated, tag = "1") }
    KeyValue { key: String = (string, tag = "1"), value: AnyValue = (message, required, tag = "2") }
    AnyValue { value: Option<Value> = (oneof = "Value", tags = "1, 3") }
    ScopeProfiles {
        scope: Scope = (message, required, tag = "1"),
        profiles: Vec<Profile> = (message, repeated, tag = "2"),
    }
    Scope { name: String = (string, tag = "1"), version: String = (string, tag = "2") }
    Profile {
        sample_type: ValueType = (message, required, tag = "1"),
        samples: Vec<Sample> = (message, repeated, tag = "2"),
        time: u64 = (fixed64, tag = "3"),
        duration: u64 = (uint64, tag = "4"),
        period_type: Option<ValueType> = (message, optional, tag = "5"),
        period: i64 = (int64, tag = "6"),
        id: Vec<u8> = (bytes = "vec", tag = "7"),
    }
    ValueType { kind: i32 = (int32, tag = "1"), unit: i32 = (int32, tag = "2") }
    Sample {
        stack: i32 = (int32, tag = "1"),
        attributes: Vec<i32> = (int32, repeated, tag = "2"),
        values: Vec<i64> = (int64, repeated, tag = "4"),
    }
    Stack { locations: Vec<i32> = (int32, repeated, tag = "1") }
    Location {
        mapping: i32 = (int32, tag = "1"),
        address: u64 = (uint64, tag = "2"),
        lines: Vec<Line> = (message, repeated, tag = "3"),
    }
    Line { function: i32 = (int32, tag = "1"), line: i64 = (int64, tag = "2") }
    Function { name: i32 = (int32, tag = "1"), file: i32 = (int32, tag = "3") }
    Mapping {
        start: u64 = (uint64, tag = "1"),
        limit: u64 = (uint64, tag = "2"),
        offset: u64 = (uint64, tag = "3"),
        file: i32 = (int32, tag = "4"),
        attributes: Vec<i32> = (int32, repeated, tag = "5"),
    }
    Attribute {
        key: i32 = (int32, tag = "1"),
        value: Option<AnyValue> = (message, optional, tag = "2"),
        unit: i32 = (int32, tag = "3"),
    }
}

#[derive(Clone, PartialEq, Eq, Hash, Oneof)]
pub(super) enum Value {
    #[prost(string, tag = "1")]
    Text(String),
    #[prost(int64, tag = "3")]
    Number(i64),
}
