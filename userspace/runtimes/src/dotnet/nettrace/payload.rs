//! Decodes the payloads of events whose types describe themselves, as those of an `EventSource` do.

mod schema;

use memsampler_facts::runtime::Value;
use memsampler_facts::text::shortened;

use super::tables::Metadata;
use crate::api::cursor::Cursor;
use schema::{Field, Kind};

/// An array or an unreadable payload is cut off after this many items, and ends in `...`.
const MAX_SHOWN_ITEMS: usize = 64;
/// With long names and objects that have no fields, a schema could expand a tiny payload into a huge output. So each
/// field and value costs `COST`, plus the length of its name. A payload may spend `BUDGET`, plus `BUDGET_PER_BYTE` for
/// each of its bytes.
const COST: usize = 8;
const BUDGET: usize = 2048;
const BUDGET_PER_BYTE: usize = 64;
/// The runtime sends no larger event.
const MAX_PAYLOAD: usize = 64 << 10;

/// The fields of one type of event.
#[derive(Debug, Clone, Default)]
pub struct Layout(Vec<Field>);

/// The two kinds of `EventSource` write some values differently, and their descriptions do not say which it is.
#[derive(Clone, Copy)]
struct Dialect {
    boolean_bytes: usize,
    length_bytes: usize,
}

const DIALECTS: [Dialect; 3] = [
    Dialect { boolean_bytes: 4, length_bytes: 4 },
    Dialect { boolean_bytes: 1, length_bytes: 2 },
    Dialect { boolean_bytes: 4, length_bytes: 2 },
];

impl Layout {
    /// Parses the schema in `metadata`. A malformed schema gives a layout without fields.
    pub fn of(metadata: &Metadata) -> Self {
        if metadata.is_version_6 {
            return Self(schema::parse_version_6(&metadata.schema).unwrap_or_default());
        }
        Self::parse(&metadata.schema)
    }

    /// Parses a [`Metadata::schema`] of version 4 or 5.
    pub fn parse(schema: &[u8]) -> Self {
        Self(schema::parse(schema).unwrap_or_default())
    }

    /// The fields by name, those of a nested object as `outer.inner`. A payload that they do not account for to its
    /// last byte is given in hexadecimal instead, as the field `payload`.
    pub fn decode(&self, payload: &[u8]) -> Vec<(String, Value)> {
        let attempt = |dialect| {
            let mut decoder = Decoder {
                rest: Cursor::new(payload),
                dialect,
                budget: BUDGET + BUDGET_PER_BYTE * payload.len().min(MAX_PAYLOAD),
            };
            let mut values = Vec::new();
            decoder.fields("", &self.0, &mut values)?;
            decoder.rest.rest().is_empty().then_some(values)
        };
        DIALECTS.into_iter().find_map(attempt).unwrap_or_else(|| vec![("payload".into(), Value::Text(hex(payload)))])
    }
}

struct Decoder<'a> {
    rest: Cursor<'a>,
    dialect: Dialect,
    budget: usize,
}

impl Decoder<'_> {
    fn fields(&mut self, outer: &str, fields: &[Field], values: &mut Vec<(String, Value)>) -> Option<()> {
        for Field { name, kind } in fields {
            let name = if outer.is_empty() { name.clone() } else { format!("{outer}.{name}") };
            self.budget = self.budget.checked_sub(COST + name.len())?;
            match kind {
                Kind::Object(inner) => self.fields(&name, inner, values)?,
                _ => values.push((name, self.value(kind)?)),
            }
        }
        Some(())
    }

    fn unsigned(&mut self, bytes: usize) -> Option<u64> {
        Some(self.rest.bytes(bytes)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn value(&mut self, kind: &Kind) -> Option<Value> {
        self.budget = self.budget.checked_sub(COST)?;
        let text = match *kind {
            Kind::Signed(bytes) => {
                let unused = 64 - 8 * bytes;
                return Some(Value::Number((self.unsigned(bytes)? << unused) as i64 >> unused));
            }
            Kind::Unsigned(bytes) => return self.unsigned(bytes).map(unsigned_value),
            Kind::VariableUnsigned => return self.rest.varint().map(unsigned_value),
            Kind::VariableSigned => {
                let zigzag = self.rest.varint()?;
                return Some(Value::Number((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)));
            }
            Kind::ByteBoolean => (self.rest.u8()? != 0).to_string(),
            Kind::Utf8 => self.rest.short_utf8()?,
            Kind::FixedUtf8(length) => String::from_utf8_lossy(self.rest.bytes(length)?).trim_end_matches('\0').into(),
            Kind::FixedArray(ref item, length) => self.array(item, length)?,
            Kind::Boolean => (self.unsigned(self.dialect.boolean_bytes)? != 0).to_string(),
            Kind::Char => char::from_u32(self.rest.u16()?.into()).unwrap_or(char::REPLACEMENT_CHARACTER).to_string(),
            Kind::Float => f32::from_bits(self.rest.u32()?).to_string(),
            Kind::Double => f64::from_bits(self.rest.u64()?).to_string(),
            Kind::Decimal => self.decimal()?,
            Kind::Time => time(self.rest.u64()?),
            Kind::Guid => self.guid()?,
            Kind::String => self.rest.string()?,
            Kind::Array(ref item) => {
                let length = self.unsigned(self.dialect.length_bytes)?;
                self.array(item, length as usize)?
            }
            Kind::Object(ref fields) => {
                let mut values = Vec::new();
                self.fields("", fields, &mut values)?;
                let pairs: Vec<String> = values.iter().map(|(name, value)| format!("{name}={value}")).collect();
                format!("{{{}}}", pairs.join(", "))
            }
        };
        Some(Value::Text(shortened(text)))
    }

    fn array(&mut self, item: &Kind, length: usize) -> Option<String> {
        if matches!(item, Kind::Unsigned(1)) {
            return self.rest.bytes(length).map(hex);
        }
        let mut shown = Vec::new();
        for index in 0..length {
            let value = self.value(item)?;
            shown.extend((index < MAX_SHOWN_ITEMS).then(|| value.to_string()));
        }
        Some(format!("[{}{}]", shown.join(", "), if length > MAX_SHOWN_ITEMS { ", ..." } else { "" }))
    }

    fn guid(&mut self) -> Option<String> {
        let first = self.rest.u32()?;
        let second = self.rest.u16()?;
        let third = self.rest.u16()?;
        Some(format!("{first:08x}-{second:04x}-{third:04x}-{}-{}", hex(self.rest.bytes(2)?), hex(self.rest.bytes(6)?)))
    }

    fn decimal(&mut self) -> Option<String> {
        let flags = self.rest.u32()?;
        let high = self.rest.u32()?;
        let low = self.rest.u64()?;
        let scale = usize::from((flags >> 16) as u8);
        let digits = format!("{:01$}", u128::from(high) << 64 | u128::from(low), scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        Some(format!(
            "{}{whole}{}{fraction}",
            if flags >> 31 == 1 { "-" } else { "" },
            if scale > 0 { "." } else { "" }
        ))
    }
}

fn unsigned_value(number: u64) -> Value {
    number.try_into().map_or_else(|_| Value::Text(number.to_string()), Value::Number)
}

fn hex(bytes: &[u8]) -> String {
    let shown: String = bytes.iter().take(MAX_SHOWN_ITEMS).map(|byte| format!("{byte:02x}")).collect();
    if bytes.len() > MAX_SHOWN_ITEMS { shown + "..." } else { shown }
}

/// Formats a time that is given in tenths of a microsecond since 1601.
fn time(ticks: u64) -> String {
    const SECONDS_UNTIL_1970: i64 = 11_644_473_600;
    let seconds = (ticks / 10_000_000) as i64 - SECONDS_UNTIL_1970;
    let nanoseconds = (ticks % 10_000_000) as i32 * 100;
    jiff::Timestamp::new(seconds, nanoseconds).map_or_else(|_| ticks.to_string(), |time| time.to_string())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::dotnet::nettrace::writer::{utf16, words};

    fn decode(kinds: Vec<Kind>, payload: &[u8]) -> String {
        let layout = Layout(kinds.into_iter().map(|kind| Field { name: "f".into(), kind }).collect());
        layout.decode(payload).iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_length_of_the_payload_tells_the_dialect() {
        let kinds = || vec![Kind::Boolean, Kind::Array(Box::new(Kind::Signed(1)))];
        assert_eq!(decode(kinds(), &[1, 0, 0, 0, 2, 0, 0, 0, 7, 0xff]), "f=true f=[7, -1]");
        assert_eq!(decode(kinds(), &[1, 2, 0, 7, 0xff]), "f=true f=[7, -1]");
        assert_eq!(decode(kinds(), &[1, 2, 0, 7]), "payload=01020007");
    }

    #[test]
    fn the_types_of_version_6() {
        let fields: [&[u8]; 7] =
            [&[20], &[21], &[22, 23, 3, 0], &[22, 7, 2, 0], &[23], &[26], &[1, 1, 0, 3, 0, 1, b'g', 6]];
        let mut description = vec![fields.len() as u8, 0];
        // Each field ends in a byte from some later version.
        fields.iter().for_each(|kind| description.extend([&[kind.len() as u8 + 3, 0, 1, b'f'], *kind, &[99]].concat()));
        let layout = Layout(schema::parse_version_6(&description).unwrap());
        let values = layout.decode(b"\x05\x80\x01ab\0\x01\0\xff\xff\x02\0hi\x01\x09");
        let values: Vec<String> = values.iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(values, ["f=-3", "f=128", "f=ab", "f=[1, -1]", "f=hi", "f=true", "f.g=9"]);
    }

    #[test]
    fn decimals_and_the_largest_numbers_keep_their_digits() {
        assert_eq!(decode(vec![Kind::Decimal], &[0, 0, 3, 0x80, 0, 0, 0, 0, 25, 0, 0, 0, 0, 0, 0, 0]), "f=-0.025");
        assert_eq!(decode(vec![Kind::Unsigned(8)], &[0xff; 8]), "f=18446744073709551615");
    }

    #[test]
    fn a_few_bytes_cannot_stand_for_millions_of_fields() {
        let empty = Field { name: "n".repeat(1000), kind: Kind::Object(Vec::new()) };
        let item = Kind::Object(vec![empty; 1000]);
        assert_eq!(decode(vec![Kind::Array(Box::new(item))], &[0xff, 0xff, 1, 0]), "payload=ffff0100");
    }

    #[test]
    fn a_description_past_either_limit_leaves_the_payload_in_hexadecimal() {
        let is_hexadecimal = |schema: Vec<u8>, bytes| Layout::parse(&schema).decode(&vec![0; bytes])[0].0 == "payload";
        let wide = |fields| [words(&[fields]), [words(&[6]), utf16("f")].concat().repeat(fields as usize)].concat();
        let deep = |levels| [words(&[1, 1]).repeat(levels), wide(1), utf16("o").repeat(levels)].concat();
        assert!(!is_hexadecimal(wide(1024), 1024) && is_hexadecimal(wide(1025), 1025));
        assert!(!is_hexadecimal(deep(8), 1) && is_hexadecimal(deep(9), 1));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// The schema is built from small numbers, because those are likely to be valid type codes and counts.
        #[test]
        fn any_payload_gives_something(schema in prop::collection::vec(0..20u32, 0..24), payload: Vec<u8>) {
            let schema: Vec<u8> = schema.into_iter().flat_map(u32::to_le_bytes).collect();
            prop_assert!(payload.is_empty() || !Layout::parse(&schema).decode(&payload).is_empty());
        }
    }
}
