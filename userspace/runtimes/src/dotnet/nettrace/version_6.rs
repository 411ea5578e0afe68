//! The trace and metadata blocks of version 6.

use super::format::{BlockKind, Trace, parse_clock};
use super::tables::{Metadata, MetadataTable};
use crate::api::cursor::Cursor;
use crate::api::trace::ErrorKind;

use memsampler_facts::text::shortened;

pub(super) const TRACE_BLOCK: u8 = 1;

/// Maps a block's number to its kind, or to `None` for the end mark. Label lists are skipped as unknown, since no
/// metric needs them.
pub(super) fn block_kind(number: u8) -> Option<BlockKind> {
    Some(match number {
        0 => return None,
        2 => BlockKind::Events,
        3 => BlockKind::Metadata,
        4 => BlockKind::SequencePoint,
        5 => BlockKind::Stacks,
        6 => BlockKind::Threads,
        7 => BlockKind::RemovedThreads,
        _ => BlockKind::Unknown,
    })
}

pub(super) fn parse_trace(block: &[u8]) -> Option<Trace> {
    let mut fields = Cursor::new(block);
    let mut trace = Trace { is_version_6: true, ..parse_clock(&mut fields)? };
    for _ in 0..fields.u32()? {
        let key = fields.utf8()?;
        let value = fields.utf8()?;
        if key == "ProcessId" {
            trace.pid = value.parse().ok()?;
        }
    }
    Some(trace)
}

pub(super) fn add_metadata(block: &[u8], table: &mut MetadataTable) -> Result<(), ErrorKind> {
    let damaged = || ErrorKind::Damaged("metadata");
    let mut rows = Cursor::new(block);
    let _header = rows.sized().ok_or_else(damaged)?;
    while !rows.rest().is_empty() {
        let row = rows.sized().ok_or_else(damaged)?;
        let (id, metadata) = parse_metadata(row).ok_or_else(damaged)?;
        table.insert(id, metadata, row.rest().len())?;
    }
    Ok(())
}

fn parse_metadata(mut row: Cursor) -> Option<(usize, Metadata)> {
    let id = row.varint()? as usize;
    let mut metadata = Metadata {
        provider: shortened(row.utf8()?),
        event_id: row.varint()? as u32,
        name: shortened(row.utf8()?),
        keywords: 0,
        version: 0,
        level: 0,
        schema: row.rest().to_vec(),
        is_version_6: true,
    };
    for _ in 0..row.u16()? {
        row.sized()?;
    }
    read_options(row.sized()?, &mut metadata)?;
    Some((id, metadata))
}

fn read_options(mut options: Cursor, metadata: &mut Metadata) -> Option<()> {
    const OPCODE: u8 = 1;
    const KEYWORDS: u8 = 3;
    const MESSAGE: u8 = 4;
    const DESCRIPTION: u8 = 5;
    const KEY_AND_VALUE: u8 = 6;
    const PROVIDER_GUID: u8 = 7;
    const LEVEL: u8 = 8;
    const VERSION: u8 = 9;
    while let Some(kind) = options.u8() {
        match kind {
            KEYWORDS => metadata.keywords = options.u64()?,
            LEVEL => metadata.level = options.u8()?.into(),
            VERSION => metadata.version = options.u8()?.into(),
            OPCODE => _ = options.u8()?,
            MESSAGE | DESCRIPTION => _ = options.utf8()?,
            KEY_AND_VALUE => _ = options.utf8().and(options.utf8())?,
            PROVIDER_GUID => _ = options.skip(16)?,
            // An unknown kind has an unknown size, so nothing after it can be read.
            _ => break,
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use crate::dotnet::nettrace::writer::{longs, words};
    use crate::dotnet::nettrace::{Error, ErrorKind, Reader};

    fn block(kind: u32, content: &[u8]) -> Vec<u8> {
        [&words(&[content.len() as u32 | kind << 24]), content].concat()
    }

    fn sized(bytes: &[u8]) -> Vec<u8> {
        [&[bytes.len() as u8, 0], bytes].concat()
    }

    /// An uncompressed event of type 1, with stack 1 and one byte of payload.
    fn plain_event(sequence: u32, thread: u64, time: u64) -> Vec<u8> {
        let header =
            [words(&[49, 1, sequence]), longs(&[thread, thread]), words(&[0, 1]), longs(&[time]), words(&[0, 1])];
        [header.concat(), vec![0xab]].concat()
    }

    /// A stream with features that the specification allows but `dotnet-trace collect-linux` does not use.
    fn stream() -> Vec<u8> {
        let trace = [longs(&[0, 0, 7, 1000]), words(&[4, 1]), b"\x09ProcessId\x0242".to_vec()].concat();
        let options = [b"\x01\x05\x04\x01m\x06\x01k\x01v\x08\x04\x09\x02\x03", &longs(&[0x10])[..], b"\x63?"].concat();
        let row = [b"\x01\x04Shop\x09\x04Paid\x01\0", &sized(b"\x01f\x06")[..], &sized(&options), b"later"].concat();
        let threads = [sized(b"\x01\x01\x04main\x03\x4d"), sized(b"\x02\x04\x01k\x01v\x02\x2b\x03\x4e\x63?")].concat();
        let events = [words(&[20, 0, 0, 0, 0]), plain_event(1, 1, 10), plain_event(3, 2, 11)].concat();
        let blocks = [
            b"Nettrace".to_vec(),
            words(&[0, 6, 9]),
            block(1, &trace),
            block(3, &[sized(b"later"), sized(&row)].concat()),
            block(99, b"a later kind"),
            block(5, &words(&[1, 1, 8, 0x111, 0x222])),
            block(6, &threads),
            block(2, &events),
            block(7, &[1, 5]),
            block(4, &[longs(&[12]), words(&[3, 1]), vec![2, 11]].concat()),
            block(0, &[]),
        ];
        blocks.concat()
    }

    /// Each event as text, and the number that were lost.
    fn read(bytes: &[u8]) -> Result<(Vec<String>, u64), Error> {
        let mut reader = Reader::new(bytes)?;
        let mut events = Vec::new();
        while reader.next_block()? {
            while let Some(event) = reader.next_event()? {
                let kind = event.metadata;
                let fields = crate::dotnet::nettrace::Layout::of(kind).decode(event.payload);
                let kind = (&kind.provider, kind.event_id, &kind.name, kind.keywords, kind.level, kind.version);
                let stack: Vec<u64> = event.stack().collect();
                events.push(format!(
                    "{}/{} at {} {stack:x?} {kind:?} {fields:?}",
                    event.pid, event.thread, event.timestamp
                ));
            }
        }
        Ok((events, reader.lost_events()))
    }

    #[test]
    fn reads_the_events_and_counts_each_kind_of_gap() {
        let (events, lost) = read(&stream()).unwrap();
        let rest = r#"[111, 222] ("Shop", 9, "Paid", 16, 4, 2) [("f", Number(171))]"#;
        assert_eq!(events, [format!("42/77 at 10 {rest}"), format!("43/78 at 11 {rest}")]);
        assert_eq!(lost, 2 + 4 + 8);
    }

    #[test]
    fn a_stream_that_is_cut_anywhere_says_so() {
        let bytes = stream();
        for length in 0..bytes.len() {
            let error = read(&bytes[..length]).unwrap_err();
            assert!(matches!(error.kind, ErrorKind::Truncated) && error.offset == length as u64);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn damage_is_placed_inside_the_stream(changes: [(Index, u8); 3]) {
            let mut bytes = stream();
            changes.iter().for_each(|(place, value)| *place.get_mut(&mut bytes) = *value);
            prop_assert!(read(&bytes).err().is_none_or(|error| error.offset <= bytes.len() as u64));
        }
    }
}
