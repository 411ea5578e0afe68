//! Decodes the words of a ring into types, records and values. Malformed input gives `None`.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use memsampler_facts::runtime::Value;
use memsampler_facts::spans::EventType;
use memsampler_facts::text::printable;
use memsampler_spans::format::*;
use rustc_hash::FxHashMap;

/// The provider of a type that names none. An empty provider is reserved for memsampler's own events.
const DEFAULT_PROVIDER: &str = "app";

fn bytes_of(words: impl Iterator<Item = u64>, length: usize) -> Vec<u8> {
    words.flat_map(u64::to_le_bytes).take(length).collect()
}

fn text_of(bytes: Vec<u8>) -> String {
    printable(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

/// The types that records have named so far.
#[derive(Default)]
pub(super) struct Types(FxHashMap<u16, Arc<EventType>>);

impl Types {
    pub fn get(&mut self, ring: &Ring, number: u16) -> Option<Arc<EventType>> {
        if let Some(known) = self.0.get(&number) {
            return Some(known.clone());
        }
        let entry = ring.types.get(usize::from(number).checked_sub(1)?)?;
        let length = entry.length.load(Acquire) as usize;
        let bytes = bytes_of(entry.text.iter().map(|word| word.load(Relaxed)), length);
        let mut parts = bytes.strip_suffix(&[0])?.split(|&byte| byte == 0).map(|part| text_of(part.to_vec()));
        let provider = parts.next()?;
        let name = parts.next()?;
        let keys = parts.next()?;
        let provider = if provider.is_empty() { DEFAULT_PROVIDER.to_owned() } else { provider };
        let keys = keys.split_terminator(',').take(MAX_VALUES).map(|key| key.trim().to_owned()).collect();
        Some(self.0.entry(number).or_insert(Arc::new(EventType { provider, name, keys })).clone())
    }
}

pub(super) struct Record<'a> {
    pub kind: u8,
    /// The type of a span or event, or the depth that an end leaves.
    pub argument: u16,
    pub count: u32,
    /// On the target's clock.
    pub time: u64,
    pub rest: &'a [u64],
}

impl<'a> Record<'a> {
    /// Removes the first record from `words` and returns it.
    pub fn take(words: &mut &'a [u64]) -> Option<Self> {
        let length = usize::from((*words.first()? >> 8) as u8);
        let &[first, time, ref rest @ ..] = words.split_off(..length)? else { return None };
        Some(Self { kind: first as u8, argument: (first >> 16) as u16, count: count_of(first), time, rest })
    }

    /// Decodes the record's values, up to the number of keys that `kind` has.
    pub fn values(&self, kind: &EventType) -> Option<Vec<Value>> {
        let mut words = self.rest;
        let mut values = Vec::with_capacity(kind.keys.len());
        while let Some(&first) = words.split_off_first().filter(|_| values.len() < kind.keys.len()) {
            let length = usize::from((first >> 16) as u16);
            values.push(match (first as u8, words.split_off(..length.div_ceil(8))?) {
                (NUMBER, &[number]) => Value::Number(number as i64),
                (REAL, &[bits]) => Value::Text(format!("{:?}", f64::from_bits(bits))),
                (TEXT, text) => {
                    let text = text_of(bytes_of(text.iter().copied(), length));
                    let cut = || format!("{}...", text.trim_end_matches(char::REPLACEMENT_CHARACTER));
                    Value::Text(if first & CUT == 0 { text } else { cut() })
                }
                _ => return None,
            });
        }
        Some(values)
    }
}
