//! Fuzzes the ring reader with a writer that runs alongside it, and with arbitrary damage to the ring.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use memsampler_facts::spans::Action;
use memsampler_spans::Value;
use memsampler_spans::format::{BLOCK_ROOM, MAX_DEPTH, TYPE_WORDS};

use super::mapped::MappedRing;
use super::reader::{LEASE, Reader};

/// Takes each 4 bytes as something that a program does, a stray write, or a read of the ring.
pub fn fuzz(bytes: &[u8]) {
    let Ok(ring) = MappedRing::private() else { return };
    let time = Cell::new(LEASE);
    let mut reader = Reader::new(0, true);
    let mut latest = 0;
    let clock = || time.replace(time.get() + 1);
    let kinds = [ring.register("", "a", &[]), ring.register("p", "b", &["text", "number"])];
    let writers: Vec<_> = (1..=2).filter_map(|thread| ring.take_lane(thread)).collect();
    let text = "\u{e9}".repeat(400);
    for &[action, which, place, value] in [[0; 4]].iter().chain(bytes.as_chunks().0).chain(&[[0; 4]]) {
        let index = usize::from(which % 2);
        let place = usize::from(place);
        let writer = writers[index];
        let lane = &ring.lanes[index];
        let block = ring.block(u64::from(which % 8));
        let kind = kinds[place % 2];
        let values = [Value::Text(&text[..place / 2 * 6]), Value::Real(value.into())];
        let word = match action % 16 {
            0..=1 => {
                reader.renew_lease(&ring, &clock);
                let update = reader.look(&ring, &clock);
                assert!(update.complete_until > std::mem::replace(&mut latest, update.complete_until));
                for step in update.steps {
                    if let Action::Inside(Some(span)) | Action::Ended(span) = step.action {
                        assert!(span.outwards().count() <= MAX_DEPTH && span.began <= step.time);
                    }
                }
                None
            }
            2..=5 => writer.begin(kind, &values, clock).and(None),
            6..=7 => {
                writer.end(lane.open[place % 4].load(Relaxed), clock);
                None
            }
            8 => {
                writer.emit(kind, &values, clock);
                None
            }
            9 => {
                time.set(time.get() + LEASE);
                None
            }
            10 => Some([&ring.header.listen_until, &ring.header.claims, &ring.header.lanes][place % 3]),
            11 => Some([&ring.types[index].length, &ring.types[index].text[place % TYPE_WORDS]][place % 2]),
            12 => {
                Some([&lane.thread, &lane.state, &lane.block, &lane.recorded, &lane.open[0], &lane.open[1]][place % 6])
            }
            13 => Some([&block.free_from, &block.claim, &block.previous, &block.used][place % 4]),
            _ => Some(&block.words[place % BLOCK_ROOM]),
        };
        if let Some(word) = word {
            let byte = u64::from(value);
            word.store(if action < 128 { word.load(Relaxed) ^ byte << (action / 16 * 8) } else { !byte }, Relaxed);
        }
    }
}
