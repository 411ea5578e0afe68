use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::writer::{TestEvent, Writer, words};
use super::*;

/// The events that could be read, then the count of lost ones or the error.
fn read(bytes: &[u8]) -> (Vec<TestEvent>, Result<u64, Error>) {
    let mut events = Vec::new();
    let result = Reader::new(bytes).and_then(|mut reader| {
        while reader.next_block()? {
            while let Some(event) = reader.next_event()? {
                events.push(TestEvent {
                    provider: event.metadata.provider.clone(),
                    id: event.metadata.event_id,
                    thread: event.thread,
                    timestamp: event.timestamp,
                    is_sorted: event.is_sorted,
                    stack: event.stack().collect(),
                    payload: event.payload.to_vec(),
                });
            }
        }
        Ok(reader.lost_events())
    });
    (events, result)
}

fn event() -> impl Strategy<Value = TestEvent> {
    let parts = ("[aé😀]", 0..3u32, 0..4u64, any::<(u64, bool)>(), vec(any::<u64>(), 0..3), vec(any::<u8>(), 0..7));
    parts.prop_map(|(provider, id, thread, (timestamp, is_sorted), stack, payload)| TestEvent {
        provider,
        id,
        thread,
        timestamp,
        is_sorted,
        stack,
        payload,
    })
}

/// A stream, its events and how many more were dropped.
fn stream() -> impl Strategy<Value = (Vec<u8>, Vec<TestEvent>, u64)> {
    let block = (vec(event(), 0..8), any::<(bool, bool)>(), 0..4u64, 0..3u32);
    (4..=5u32, vec(block, 0..5)).prop_map(|(version, blocks)| {
        let mut writer = Writer::new(version);
        let mut all = Vec::new();
        let mut lost = 0;
        for (events, (is_compressed, has_point), thread, dropped) in blocks {
            writer.is_compressed = is_compressed;
            writer.events(&events);
            writer.drop_events(thread, dropped);
            if has_point {
                writer.sequence_point();
            }
            all.extend(events);
            lost += u64::from(dropped);
        }
        (writer.finish(), all, lost)
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn reads_what_was_written((bytes, events, lost) in stream()) {
        let (found, result) = read(&bytes);
        prop_assert_eq!(found, events);
        prop_assert_eq!(result.unwrap(), lost);
    }

    #[test]
    fn a_cut_stream_gives_a_prefix_and_the_offset((bytes, events, _) in stream(), cut: Index) {
        let cut = cut.index(bytes.len());
        let (found, result) = read(&bytes[..cut]);
        let error = result.unwrap_err();
        prop_assert!(events.starts_with(&found) && matches!(error.kind, ErrorKind::Truncated));
        prop_assert_eq!(error.offset, cut as u64);
    }

    #[test]
    fn damage_is_placed_inside_the_stream((mut bytes, ..) in stream(), changes in vec(any::<(Index, u8)>(), 1..6)) {
        for (place, value) in changes {
            *place.get_mut(&mut bytes) = value;
        }
        prop_assert!(read(&bytes).1.err().is_none_or(|error| error.offset <= bytes.len() as u64));
    }
}

#[test]
fn names_what_it_cannot_read() {
    let message = |bytes: &[u8]| read(bytes).1.unwrap_err().to_string();
    assert_eq!(message(&[b"Nettrace", &words(&[0, 7, 0])[..]].concat()), "unsupported nettrace version 7 at byte 8");
    assert_eq!(message(&Writer::new(3).finish()), "unsupported nettrace version 3 at byte 32");
    assert_eq!(message(b"\x7fELF\x02\x01\x01\0"), "not a nettrace stream at byte 0");
}

#[test]
fn a_block_past_the_limit_ends_the_stream() {
    let mut writer = Writer::new(4);
    writer.block("EventBlock", &vec![0; (16 << 20) + 1]);
    assert!(matches!(read(&writer.finish()).1.unwrap_err().kind, ErrorKind::Oversized("block")));
}

#[test]
fn skips_unknown_blocks() {
    let mut writer = Writer::new(4);
    let event = TestEvent::default();
    writer.block("FutureBlock", b"abc");
    writer.events(std::slice::from_ref(&event));
    assert_eq!(read(&writer.finish()).0, [event]);
}

#[test]
fn a_reused_thread_id_is_no_loss() {
    let mut sequences = Sequences::default();
    for (thread, number) in [(7, 1), (7, 2), (8, 1), (7, 3), (7, 1), (7, 2), (8, 4)] {
        sequences.add_event(thread, number);
    }
    assert_eq!(sequences.lost(), 2);
}
