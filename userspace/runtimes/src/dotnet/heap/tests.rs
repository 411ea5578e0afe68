//! Tests with synthetic heap walks, for cases that a real runtime cannot be made to produce.

use memsampler_heapgraph::{Generation, Root, Step};
use proptest::prelude::*;

use super::types::MAX_TYPES;
use super::walk::*;
use super::{Collector, Types};
use crate::api::heap::{Gap, Snapshot};
use crate::api::trace::TraceReader;
use crate::dotnet::names::UNKNOWN_TYPE;
use crate::dotnet::nettrace::Reader;
use crate::dotnet::nettrace::writer::{TestEvent, Writer, longs, utf16, words};
use crate::dotnet::providers::RUNTIME_PROVIDER;

const TYPE: u64 = 0x7000;
/// No event has this id, so it stands for one that the reader reports as lost.
const LOST: u32 = 999;

fn event(id: u32, payload: Vec<u8>) -> TestEvent {
    TestEvent { provider: RUNTIME_PROVIDER.into(), id, thread: 1, payload, ..TestEvent::default() }
}

fn batch(id: u32, number: u32, entries: &[Vec<u8>]) -> TestEvent {
    event(id, [words(&[number, entries.len() as u32]), vec![0; 2], entries.concat()].concat())
}

fn object(number: u32, address: u64, references: u64) -> TestEvent {
    batch(OBJECTS, number, &[longs(&[address, 32, TYPE, references])])
}

fn reference(number: u32, target: u64) -> TestEvent {
    batch(REFERENCES, number, &[[longs(&[target]), words(&[0])].concat()])
}

fn handle(target: u64, flags: u32) -> Vec<u8> {
    [longs(&[target]), vec![2], words(&[flags]), longs(&[0])].concat()
}

fn range(generation: u8, start: u64) -> TestEvent {
    event(RANGE, [vec![generation], longs(&[start, 0x100, 0x100]), vec![0; 2]].concat())
}

/// A walk in which a handle holds a chain of three objects, the last of which has just moved out of generation 0.
/// A weak handle points to a fourth object.
fn walk(index: u32, generation: u32) -> Vec<TestEvent> {
    let name = [longs(&[TYPE, 1]), words(&[0, 2]), vec![0x12], utf16("Shop.Order"), words(&[0])].concat();
    vec![
        event(GC_START, words(&[index, generation, 1, 0])),
        range(2, 0x100),
        range(0, 0x900),
        TestEvent { thread: 2, ..batch(MOVES, 0, &[longs(&[0x920, 0x140, 32])]) },
        object(0, 0x100, 1),
        reference(0, 0x120),
        object(1, 0x120, 1),
        reference(1, 0x140),
        object(2, 0x140, 0),
        object(3, 0x160, 0),
        batch(ROOTS, 0, &[handle(0x160, 2), handle(0x100, 0)]),
        event(Types::EVENT, [words(&[1]), vec![0; 2], name].concat()),
        event(GC_END, words(&[index, generation])),
    ]
}

/// Times follow the order given. The events of the second thread arrive last, as they may with server GC.
fn trace(mut events: Vec<TestEvent>) -> Vec<u8> {
    events.iter_mut().zip(1..).for_each(|(event, time)| event.timestamp = time);
    events.sort_by_key(|event| event.thread);
    let mut writer = Writer::new(4);
    writer.events(&events);
    writer.finish()
}

fn collect(events: Vec<TestEvent>) -> Option<Snapshot> {
    let bytes = trace(events);
    let mut reader = Reader::new(&bytes[..]).unwrap();
    let mut collector = Collector::default();
    while reader.next_block().unwrap() {
        while let Some(event) = reader.next_event().unwrap() {
            collector.lost((event.metadata.event_id == LOST).into());
            collector.add(&event, event.timestamp, 8);
        }
    }
    collector.finish()
}

/// Each row's first step, generation and count.
fn rows(snapshot: &Snapshot) -> Vec<(Step, Option<Generation>, u64)> {
    let paths = &snapshot.retention.paths;
    let rows = &snapshot.retention.rows;
    let first = |path: u32| paths[paths[path as usize - 1].parent as usize - 1].step;
    rows.iter().map(|row| (first(row.path), row.generation, row.tally.objects)).collect()
}

#[test]
fn only_the_first_walk_counts_and_its_objects_have_their_earlier_generation() {
    let snapshot = collect([walk(7, 1), walk(8, 2)].concat()).unwrap();
    let handle = Step::Root(Root::Handle);
    assert_eq!(rows(&snapshot), [(handle, Some(Generation::Zero), 1), (handle, Some(Generation::Two), 2)]);
    assert_eq!((snapshot.gap, snapshot.retention.garbage.objects), (None, 1));
    assert_eq!((&snapshot.collections[..], snapshot.pause), (&[7, 8][..], 24));
    assert!(snapshot.retention.types.iter().any(|one| one.name == "Shop.Order" && one.is_finalizable));
}

#[test]
fn a_loss_counts_until_the_next_collection_begins() {
    let gap_with_loss_at = |place| {
        let mut events = [walk(7, 2), walk(8, 2)].concat();
        events[place] = event(LOST, Vec::new());
        collect(events).unwrap().gap
    };
    assert!((0..13).all(|place| matches!(gap_with_loss_at(place), Some(Gap::Lost(_)))));
    assert!((14..26).all(|place| gap_with_loss_at(place).is_none()));
}

#[test]
fn a_walk_that_breaks_off_is_incomplete() {
    for length in 5..13 {
        assert_eq!(collect(walk(7, 2)[..length].to_vec()).unwrap().gap, Some(Gap::CutShort), "after {length} events");
    }
}

#[test]
fn after_a_gap_no_object_gets_the_references_of_another() {
    let mut events = walk(7, 2);
    events.remove(5);
    let snapshot = collect(events).unwrap();
    assert_eq!(snapshot.gap, Some(Gap::Lost(1)));
    assert_eq!(rows(&snapshot)[0], (Step::Root(Root::Handle), Some(Generation::Two), 1));
    assert_eq!(snapshot.retention.total().objects, 4);
}

#[test]
fn collections_alone_are_no_snapshot() {
    assert!(
        collect(walk(7, 2).into_iter().filter(|event| !(ROOTS..=REFERENCES).contains(&event.id)).collect()).is_none()
    );
}

fn replay_within(max_bytes: u64, events: Vec<TestEvent>) -> Snapshot {
    let bytes = trace(events);
    let mut replay = crate::dotnet::replay::Replay::within(&bytes[..], max_bytes).unwrap();
    while replay.advance().unwrap() {}
    Box::new(replay).finish().1.unwrap()
}

#[test]
fn a_file_with_a_graph_beyond_the_room_is_incomplete() {
    assert_eq!([100, 1 << 20].map(|max_bytes| replay_within(max_bytes, walk(7, 2)).gap), [Some(Gap::TooLarge), None]);
}

#[test]
fn moves_beyond_the_room_cost_the_generations() {
    let mut events = walk(7, 1);
    events.insert(3, batch(MOVES, 0, &vec![longs(&[0x5000, 0x6000, 32]); 100]));
    let known =
        |max_bytes| rows(&replay_within(max_bytes, events.clone())).iter().filter(|row| row.1.is_some()).count();
    assert_eq!([1 << 14, 1 << 20].map(known), [0, 2]);
}

#[test]
fn types_beyond_the_table_are_unknown_and_still_count() {
    let ids = 1..=MAX_TYPES as u64 + 3;
    let name = |id| [longs(&[id, 1]), words(&[0, 0]), vec![0x12], utf16(&format!("T{id}")), words(&[0])].concat();
    let names = [words(&[*ids.end() as u32]), vec![0; 2], ids.clone().flat_map(name).collect()].concat();
    let objects: Vec<_> = ids.map(|id| longs(&[32 * id, 32, id, 0])).collect();
    let events = vec![event(GC_START, words(&[7, 2, 1, 0])), batch(OBJECTS, 0, &objects), event(Types::EVENT, names)];
    let retention = collect(events).unwrap().retention;
    assert_eq!(retention.total().objects, MAX_TYPES as u64 + 3);
    assert!(retention.types.len() == MAX_TYPES + 1 && retention.types.iter().any(|one| one.name == UNKNOWN_TYPE));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn damage_never_panics(changes in prop::collection::vec(any::<(usize, usize, u8, bool)>(), 1..8)) {
        let mut events = [walk(7, 2), walk(8, 2)].concat();
        for (which, place, byte, cuts) in changes {
            let payload = &mut events[which % 26].payload;
            let place = place % payload.len();
            payload[place] = byte;
            payload.truncate(if cuts { place + 1 } else { usize::MAX });
        }
        let retention = collect(events).unwrap().retention;
        prop_assert!(retention.total().plus(retention.garbage).objects <= 8);
    }
}
