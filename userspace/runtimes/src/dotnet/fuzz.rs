//! Entry points for the fuzzer. Each works on bytes in memory, and needs no process.

use super::commands::{PROCESS_INFO_2, PROCESS_INFO_3, version_in};
use super::heap::Collector;
#[cfg(fuzzing)]
pub use super::inspector::fake::fuzz as dotnet_memory;
use super::ipc;
use super::replay::Replay;
use crate::api::trace::TraceReader;
use crate::dotnet::nettrace::Reader;

use memsampler_facts::text::printable;

/// A `.nettrace` file, through the reader and every decoder of events.
pub fn nettrace(bytes: &[u8]) {
    let Ok(mut replay) = Replay::within(bytes, 64 << 20) else { return };
    while replay.advance().is_ok_and(|has_block| has_block) {
        replay.drain();
    }
    Box::new(replay).finish();
}

/// A `.nettrace` file with a heap walk, analysed in so little room that the graph can overflow.
pub fn heap_walk(bytes: &[u8]) {
    let Ok(mut reader) = Reader::new(bytes) else { return };
    let mut collector = Collector::within(1 << 20);
    let pointer_size = reader.trace().pointer_size;
    while reader.next_block().is_ok_and(|has_block| has_block) {
        while let Ok(Some(event)) = reader.next_event() {
            collector.add(&event, event.timestamp, pointer_size);
        }
    }
    collector.finish();
}

/// A reply on the diagnostics socket, from its header on.
pub fn reply(mut bytes: &[u8]) {
    let read = |size| bytes.split_off(..size).map(<[u8]>::to_vec).ok_or(ipc::Error::NoAnswer);
    if let Ok(payload) = ipc::read_reply(read) {
        let _ = [PROCESS_INFO_2, PROCESS_INFO_3].map(|command| version_in(command, &payload).map(printable));
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    use super::*;
    use crate::dotnet::commands;
    use crate::dotnet::nettrace::writer::{TestEvent, Writer};
    use crate::dotnet::providers::RUNTIME_PROVIDER;
    use crate::dotnet::rundown::listing;

    /// Every event that has a decoder.
    const IDS: &[u32] = &[
        1, 2, 3, 4, 9, 10, 13, 14, 15, 16, 17, 18, 19, 20, 22, 23, 32, 38, 39, 80, 143, 144, 146, 150, 152, 153, 154,
        159, 187, 190, 204, 205, 206, 207, 303,
    ];

    /// Zeros end strings and keep counts small, so that a decoder gets far.
    fn event() -> impl Strategy<Value = TestEvent> {
        let providers = select(&[RUNTIME_PROVIDER, RUNTIME_PROVIDER, listing::PROVIDER, "Shop"][..]);
        let payload = vec(select(&[0, 0, 0, 0, 0, 0, 0, 1, 2, b'[', 0xff][..]), 0..160);
        (providers, select(IDS), any::<u64>(), payload).prop_map(|(provider, id, timestamp, payload)| TestEvent {
            provider: provider.into(),
            id,
            timestamp,
            payload,
            ..TestEvent::default()
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_event_makes_a_decoder_panic(events in vec(event(), 1..12)) {
            let mut writer = Writer::new(4);
            writer.events(&events);
            let bytes = writer.finish();
            nettrace(&bytes);
            heap_walk(&bytes);
        }

        #[test]
        fn no_damage_to_a_reply_panics(changes in vec(any::<(Index, u8)>(), 0..4), cut: Index) {
            let strings = ["dotnet Shop.dll", "Linux", "x64", "Shop", "8.0.15"].map(commands::counted_string);
            let mut bytes = ipc::message(ipc::REPLY_OK, &[vec![0; 24], strings.concat()].concat()).unwrap();
            changes.into_iter().for_each(|(place, value)| *place.get_mut(&mut bytes) = value);
            reply(&bytes);
            reply(&bytes[..cut.index(bytes.len())]);
        }
    }
}
