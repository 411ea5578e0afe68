//! Decodes intervals, which are nearly all of a long recording.
//!
//! prost adds the numbers of a packed column one by one to a list that keeps doubling. Here they are counted first,
//! which takes half the memory and far less time.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint};
use prost::{DecodeError, Message};

use crate::schema::{Changes, Interval};

/// The most bytes of a varint that cannot overflow.
const SAFE_VARINT_BYTES: u32 = 9;

/// Gives just what [`Message::decode`] does, and leaves anything unusual to that.
pub(crate) fn decode_interval(bytes: &[u8]) -> Result<Interval, DecodeError> {
    decode_with(bytes, add_to_interval).map_or_else(|| Interval::decode(bytes), Ok)
}

/// `add` is offered the contents of each field that has a length. prost gets those for which it returns `None`.
fn decode_with<M: Message + Default>(mut bytes: &[u8], add: fn(&mut M, u32, &[u8]) -> Option<()>) -> Option<M> {
    let mut message = M::default();
    while !bytes.is_empty() {
        let (tag, wire_type) = decode_key(&mut bytes).ok()?;
        if wire_type == WireType::LengthDelimited {
            let mut rest = bytes;
            let length = usize::try_from(decode_varint(&mut rest).ok()?).ok()?;
            if add(&mut message, tag, rest.split_off(..length)?).is_some() {
                bytes = rest;
                continue;
            }
        }
        message.merge_field(tag, wire_type, &mut bytes, DecodeContext::default()).ok()?;
    }
    Some(message)
}

fn add_to_interval(interval: &mut Interval, tag: u32, contents: &[u8]) -> Option<()> {
    match tag {
        4 => interval.changes.push(decode_with(contents, add_to_changes)?),
        _ => return None,
    }
    Some(())
}

fn add_to_changes(changes: &mut Changes, tag: u32, contents: &[u8]) -> Option<()> {
    let unsigned = |number: u64| number as u32;
    let zigzag = |number: u64| (number >> 1) as i64 ^ -((number & 1) as i64);
    match tag {
        2 => append(&mut changes.stacks, varints(contents, unsigned)?),
        3 => append(&mut changes.label_sets, varints(contents, unsigned)?),
        4 => append(&mut changes.born, varints(contents, unsigned)?),
        5 => append(&mut changes.values, varints(contents, zigzag)?),
        6 => append(&mut changes.milli_objects, varints(contents, zigzag)?),
        7 => append(&mut changes.samples, varints(contents, zigzag)?),
        8 => append(&mut changes.variances, doubles(contents)?),
        _ => return None,
    }
    Some(())
}

/// A column may come in several pieces, though no writer splits one.
fn append<T>(column: &mut Vec<T>, piece: Vec<T>) {
    if column.is_empty() { *column = piece } else { column.extend(piece) }
}

/// How many varints end in `bytes`.
pub(crate) fn varint_count(bytes: &[u8]) -> usize {
    // A sum that fits in a byte is added up many lanes at a time.
    let count = |chunk: &[u8]| chunk.iter().map(|&byte| u8::from(byte < 0x80)).fold(0, u8::wrapping_add);
    bytes.chunks(128).map(|chunk| usize::from(count(chunk))).sum()
}

fn varints<T>(bytes: &[u8], convert: impl Fn(u64) -> T) -> Option<Vec<T>> {
    let count = varint_count(bytes);
    if count == bytes.len() {
        return Some(bytes.iter().map(|&byte| convert(byte.into())).collect());
    }
    let mut numbers = Vec::with_capacity(count);
    let mut number = 0;
    let mut shift = 0;
    for &byte in bytes {
        number |= u64::from(byte & 0x7f) << shift;
        shift += 7;
        if byte < 0x80 {
            numbers.push(convert(number));
            number = 0;
            shift = 0;
        } else if shift == 7 * SAFE_VARINT_BYTES {
            return None;
        }
    }
    (shift == 0).then_some(numbers)
}

fn doubles(bytes: &[u8]) -> Option<Vec<f64>> {
    let (whole, rest) = bytes.as_chunks();
    rest.is_empty().then(|| whole.iter().copied().map(f64::from_le_bytes).collect())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn changes() -> impl Strategy<Value = Changes> {
        let small = || vec((any::<u32>(), 0..32).prop_map(|(number, shift)| number >> shift), 0..4);
        let large = || vec((any::<i64>(), 0..64).prop_map(|(number, shift)| number >> shift), 0..4);
        let columns = (small(), small(), small(), large(), large(), large(), vec(any::<f64>(), 0..4));
        columns.prop_map(|(stacks, label_sets, born, values, milli_objects, samples, variances)| Changes {
            metric: 3,
            stacks,
            label_sets,
            born,
            values,
            milli_objects,
            samples,
            variances,
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn it_agrees_with_prost_also_on_damaged_bytes(changes in vec(changes(), 0..3), places: [Index; 8], byte: u8) {
            let interval = Interval { process: 1, start: 2, end: 300, changes, peak_time: Some(0) };
            let bytes = interval.encode_to_vec();
            prop_assert_eq!(decode_with(&bytes, add_to_interval), Some(interval));
            for place in places {
                let mut damaged = bytes.clone();
                *place.get_mut(&mut damaged) = byte;
                // They are compared as bytes, since a NaN is not equal to itself.
                let outcomes = [decode_interval(&damaged), Interval::decode(&damaged[..])];
                let [own, expected] = outcomes.map(|outcome| outcome.map(|interval| interval.encode_to_vec()));
                prop_assert_eq!(own, expected);
            }
        }
    }
}
