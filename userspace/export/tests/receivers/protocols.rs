//! What Parca and Pyroscope would store.

use memsampler_export::{Counters, Protocol};
use memsampler_recording::schema::{Definitions, Label, Metric};
use memsampler_recording::{Chunk, Recording};

use crate::mock::Mock;
use crate::rules::Stored;
use crate::support::{Fixture, TIMEOUT, known, made_window, real_window};

const BOTH: [Protocol; 2] = [Protocol::Parca, Protocol::Pyroscope];

fn push(window: &Recording, protocol: Protocol) -> (Vec<Stored>, Counters) {
    let mock = Mock::strict();
    let fixture = Fixture::new([mock.destination(protocol)]);
    fixture.pusher.submit(window.clone().into());
    fixture.pusher.finish(TIMEOUT);
    let counters = fixture.until(|_| true);
    assert_eq!((counters.refused, counters.retries, fixture.files().len()), (0, 0, 0), "{}", fixture.log());
    (mock.stored(), counters)
}

#[test]
fn a_real_recording_arrives_with_its_totals_as_snapshots_and_deltas() {
    let window = real_window();
    let start = window.header.wall_clock;
    let length = window.duration;
    let snapshot = (start + length, 0);
    let delta = (start, length);
    for (protocol, service) in BOTH.into_iter().zip(["service", "service_name"]) {
        let (stored, _) = push(&window, protocol);
        for (name, sample_type, total, times) in [
            ("memory", "reserved", known("/totals/reserved"), snapshot),
            ("memory", "committed", known("/totals/committed"), snapshot),
            ("memory", "resident", known("/totals/resident"), snapshot),
            ("memory", "inuse_space", known("/totals/malloc-live"), snapshot),
            ("memory", "alloc_space", known("/totals/malloc-total"), delta),
            ("process_cpu", "cpu", known("/totals/cpu") * window.header.cpu_period as i64, delta),
        ] {
            let of_type = || stored.iter().filter(|one| one.sample_type == sample_type);
            assert_eq!(of_type().map(|one| one.value).sum::<i64>(), total, "{sample_type} in {protocol:?}");
            assert!(of_type().all(|one| (one.time, one.duration) == times && one.labels["__name__"] == name));
        }
        assert!(stored.iter().all(|one| one.labels[service] == "shop"));
        assert!(stored.iter().any(|one| one.labels.get("owner").is_some_and(|owner| owner == "gc-heap")));
        let largest = stored.iter().filter(|one| one.sample_type == "inuse_space").max_by_key(|one| one.value).unwrap();
        assert!(largest.stack.contains(&"Shop.Cart.CompressInvoice()".into()), "{largest:?}");
    }
}

#[test]
fn managed_allocations_and_events_are_deltas_of_their_own_types() {
    for (metric, expected) in [
        (Metric::GcAlloc, &[("memory", "gc_alloc_objects", 3), ("memory", "gc_alloc_space", 72)][..]),
        (Metric::Events, &[("events", "events", 72)]),
    ] {
        let mut window = made_window(1, [("f".into(), vec![])]);
        let changes = &mut window.processes.get_mut(&1).unwrap().intervals[0].changes[0];
        changes.metric = metric.into();
        changes.values = vec![72];
        changes.milli_objects = vec![3000];
        let (stored, _) = push(&window, Protocol::Pyroscope);
        let deltas = stored.iter().filter(|one| one.duration == window.duration);
        let found: Vec<_> = deltas.map(|one| (&*one.labels["__name__"], &*one.sample_type, one.value)).collect();
        assert_eq!(found, expected);
    }
}

#[test]
fn both_kinds_of_label_survive_under_names_of_their_own() {
    let size = Label { key: "size".into(), text: "bytes".into(), number: Some(64) };
    let own = [("pod", "sample"), ("team.name", "a"), ("team.name", "b"), ("__name__", "x"), ("host", "\"\n")];
    let mut window =
        made_window(7, [("f".into(), own.iter().map(|one| Label::new(one.0, one.1)).chain([size]).collect())]);
    window.header.labels = vec![Label::new("pod", "web-1"), Label::new("team-name", "pay")];
    for protocol in BOTH {
        let labels = push(&window, protocol).0.remove(0).labels;
        for (name, value) in [
            ("__name__", "memory"),
            ("pid", "7"),
            ("pod", "web-1"),
            ("team_name", "pay"),
            ("exported_pod", "sample"),
            ("exported_team_name", "a,b"),
            ("exported___name__", "x"),
            ("exported_host", "\"\\n"),
            ("size", "64"),
        ] {
            assert_eq!(labels[name], value, "{labels:?}");
        }
    }
}

#[test]
fn a_stack_that_is_too_deep_for_pyroscope_keeps_its_leaf() {
    let mut window = made_window(1, [("recurse".into(), vec![]), ("leak".into(), vec![])]);
    // Stack 1 calls frame 1 again 1,500 times, and then frame 2. The new stacks count from 3.
    let stack_callers = [1].into_iter().chain(3..1503).collect();
    let stack_frames = [vec![1; 1500], vec![2]].concat();
    window.add(Chunk::Definitions(Definitions { stack_callers, stack_frames, ..Definitions::default() })).unwrap();
    window.processes.get_mut(&1).unwrap().intervals[0].changes[0].stacks = vec![1503; 2];
    let stack = push(&window, Protocol::Pyroscope).0.remove(0).stack;
    assert_eq!((stack.len(), &*stack[0], &*stack[999]), (1000, "leak", "[truncated]"));
}

#[test]
fn what_is_beyond_a_limit_is_split_or_counted() {
    let many = made_window(1, (0..16_001).map(|index| (format!("f{index}"), vec![])));
    let (stored, counters) = push(&many, Protocol::Pyroscope);
    assert_eq!((stored.len(), counters.sent), (16_001, 2));

    let large = made_window(1, [800_000, 800_001, 800_002, 1 << 20].map(|length| ("f".repeat(length), vec![])));
    let (stored, counters) = push(&large, Protocol::Pyroscope);
    assert_eq!((stored.len(), counters.oversized_samples), (3, 1));

    let labels = |start| (0..30).map(|index| Label::new(format!("{start}{index}"), "é\n".repeat(1000))).collect();
    let mut labelled = made_window(1, [("f".into(), labels("s"))]);
    labelled.header.labels = labels("i");
    let (stored, counters) = push(&labelled, Protocol::Pyroscope);
    assert_eq!((stored[0].labels.len(), counters.excess_labels), (30, 35));
}
