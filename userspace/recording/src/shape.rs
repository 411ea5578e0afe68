//! Estimates from a message's bytes, before it is decoded, how much memory it will take.

use memsampler_facts::heaps;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::packed::varint_count;
use crate::schema::{self, Label};

/// What an allocator adds to a small block.
const OVERHEAD: u64 = 24;
/// A `Vec` that is not empty has at least this capacity.
const MIN_CAPACITY: u64 = 4;

/// The fields of a message that take more than their own bytes, by tag.
pub(crate) type Shape = &'static [(u32, Field)];

#[derive(Clone, Copy)]
pub(crate) enum Field {
    /// A list of messages of this size.
    Messages(usize, Shape),
    Message(Shape),
    /// A list of numbers of this size.
    Varints(usize),
    Doubles,
    Texts,
}

use Field::{Doubles, Message, Messages, Texts, Varints};

const fn list<T>(shape: Shape) -> Field {
    Messages(size_of::<T>(), shape)
}

const LABELS: Field = list::<Label>(&[]);
const SETTINGS: Field = list::<heaps::Setting>(&[]);
const CHANGES: Shape = &[
    (2, Varints(4)),
    (3, Varints(4)),
    (4, Varints(4)),
    (5, Varints(8)),
    (6, Varints(8)),
    (7, Varints(8)),
    (8, Doubles),
];

pub(crate) const HEADER: Shape = &[(3, LABELS), (12, Texts)];
pub(crate) const PROCESS: Shape = &[(5, LABELS), (6, LABELS)];
pub(crate) const DEFINITIONS: Shape = &[
    (1, list::<schema::Module>(&[])),
    (2, list::<schema::Frame>(&[])),
    (3, Varints(4)),
    (4, Varints(4)),
    (5, list::<schema::LabelSet>(&[(1, LABELS)])),
    (6, list::<schema::Renamed>(&[(2, Message(&[]))])),
];
pub(crate) const INTERVAL: Shape = &[(4, list::<schema::Changes>(CHANGES))];
pub(crate) const TIMELINE: Shape = &[
    (2, list::<schema::Event>(&[(8, LABELS)])),
    (3, list::<schema::Collection>(&[(9, Varints(8)), (10, Varints(8))])),
    (4, list::<schema::FinalizerRun>(&[])),
];
pub(crate) const HEAP_SNAPSHOT: Shape = &[(3, Message(CHANGES)), (6, Varints(4))];
pub(crate) const QUALITY: Shape = &[(12, Texts)];
pub(crate) const END: Shape = &[];
pub(crate) const LEDGER: Shape = &[
    (5, list::<schema::Holding>(&[])),
    (17, list::<memsampler_facts::ledger::Part>(&[])),
    (18, Texts),
    (20, list::<schema::GcState>(&[(18, list::<heaps::Space>(&[])), (19, SETTINGS)])),
    (21, list::<schema::AllocatorState>(&[(8, SETTINGS)])),
    (22, Texts),
];
pub(crate) const CONTENTS: Shape = &[
    (4, list::<schema::Content>(&[(6, Texts), (8, list::<schema::Birth>(&[])), (11, list::<schema::Birth>(&[]))])),
    (5, Texts),
];
pub(crate) const PROFILE: Shape = &[
    (2, list::<schema::SampleType>(&[])),
    (4, Message(&[])),
    (6, Texts),
    (9, Varints(4)),
    (10, Varints(4)),
    (11, Varints(8)),
];

/// Estimates how many bytes decoding takes beyond the size of `message`, and stops counting past `limit`. Returns
/// `None` if the message is malformed.
pub(crate) fn growth(mut message: &[u8], shape: Shape, limit: u64) -> Option<u64> {
    let mut total = 0;
    let mut seen = 0u32;
    while !message.is_empty() && total <= limit {
        let (tag, wire_type) = decode_key(&mut message).ok()?;
        let mut contents = None;
        if wire_type == WireType::LengthDelimited {
            let length = usize::try_from(decode_varint(&mut message).ok()?).ok()?;
            contents = Some(message.split_off(..length)?);
        } else {
            skip_field(wire_type, tag, &mut message, DecodeContext::default()).ok()?;
        }
        let Some(index) = shape.iter().position(|field| field.0 == tag) else {
            total += contents.map_or(0, |_| OVERHEAD);
            continue;
        };
        let inner = |shape| growth(contents.unwrap_or_default(), shape, limit);
        let (size, count, within) = match shape[index].1 {
            Messages(size, shape) => (size, 1, inner(shape)?),
            Message(shape) => (0, 0, inner(shape)?),
            Varints(size) => (size, contents.map_or(1, varint_count), 0),
            Doubles => (8, contents.map_or(1, |bytes| bytes.len() / 8), 0),
            Texts => (size_of::<String>(), 1, OVERHEAD),
        };
        let spare = if seen & 1 << index == 0 { MIN_CAPACITY - 1 } else { 0 };
        seen |= 1 << index;
        total += size as u64 * (count as u64 + spare) + within;
    }
    Some(total)
}

#[cfg(test)]
mod tests {
    use prost::encoding::{encode_key, encode_varint};

    use super::*;
    use crate::Chunk;

    /// `contents` inside the fields with these tags, outermost first.
    fn nested(tags: &[u32], contents: &[u8]) -> Vec<u8> {
        tags.iter().rev().fold(contents.to_vec(), |inner, &tag| {
            let mut outer = Vec::new();
            encode_key(tag, WireType::LengthDelimited, &mut outer);
            encode_varint(inner.len() as u64, &mut outer);
            [outer, inner].concat()
        })
    }

    fn is_listed(shape: Shape, path: &[u32], tag: u32) -> bool {
        let field = |tag| shape.iter().find(|field| field.0 == tag).map(|field| field.1);
        match path {
            [] => field(tag).is_some(),
            [first, rest @ ..] => {
                matches!(field(*first), Some(Messages(_, inner) | Message(inner)) if is_listed(inner, rest, tag))
            }
        }
    }

    /// Tries every tag, so that a list which is added to the schema cannot be forgotten here.
    #[test]
    fn every_list_in_the_schema_is_counted() {
        let mut lists = 0;
        for (decode, shape) in (1..64).filter_map(Chunk::decoder) {
            let mut paths = vec![Vec::new()];
            while let Some(path) = paths.pop() {
                for tag in 1..64 {
                    for element in [&[][..], &[1; 8]] {
                        let [one, two] = [1, 2].map(|times| nested(&path, &nested(&[tag], element).repeat(times)));
                        if decode(&one).is_ok() && decode(&one) != decode(&two) {
                            let [one, two] = [one, two].map(|message| growth(&message, shape, u64::MAX).unwrap());
                            assert!(two > one && is_listed(shape, &path, tag), "{path:?} {tag}");
                            lists += 1;
                        }
                    }
                    // The field is a nested message if it rejects the invalid byte 7 but accepts an unknown field.
                    let inner = [&path[..], &[tag]].concat();
                    if decode(&nested(&inner, &[7])).is_err() && decode(&nested(&inner, &nested(&[99], &[]))).is_ok() {
                        paths.push(inner);
                    }
                }
            }
        }
        assert!(lists > 40, "{lists}");
    }
}
