//! Tests the reader against the real writer, on a clock that the tests move.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use memsampler_facts::runtime::Value;
use memsampler_facts::spans::{Action, Step};
use memsampler_spans::Value::{Number, Real, Text};
use memsampler_spans::format::{BLOCKS, LANES, MAX_DEPTH};
use proptest::prelude::*;

use super::mapped::MappedRing;
use super::reader::{LEASE, Reader};

struct Clock(Cell<u64>);

impl Clock {
    fn new() -> Self {
        Self(Cell::new(1000))
    }

    fn read(&self) -> u64 {
        self.0.replace(self.0.get() + 100)
    }
}

#[derive(Default)]
struct Listener {
    reader: Reader,
    steps: Vec<Step>,
    lost: u64,
}

impl Listener {
    fn look(&mut self, ring: &MappedRing, clock: &Clock) {
        self.reader.renew_lease(ring, &|| clock.read());
        let update = self.reader.look(ring, &|| clock.read());
        self.steps.extend(update.steps);
        self.lost += update.lost;
    }

    /// The first value of each span that a thread was in, from the outside in, or `None` where that is not known.
    fn spans_at(&self, thread: u32, time: u64) -> Option<Vec<Option<Value>>> {
        let is_place = |step: &&Step| step.thread == thread && step.time <= time;
        let innermost = match self.steps.iter().rfind(is_place).map(|step| &step.action) {
            Some(Action::Inside(span)) => span.as_ref(),
            Some(Action::Ended(span)) => span.outer.as_ref(),
            _ => return None,
        };
        let spans: Vec<_> = innermost.into_iter().flat_map(|span| span.outwards()).collect();
        Some(spans.iter().rev().map(|span| span.values.as_ref().map(|values| values[0].clone())).collect())
    }

    fn events(&self) -> Vec<&[Value]> {
        let payloads =
            self.steps.iter().map(|step| if let Action::Raised(_, all) = &step.action { &all[..] } else { &[] });
        payloads.filter(|values| !values.is_empty()).collect()
    }
}

fn listened_ring() -> (MappedRing, Clock, Listener) {
    let ring = MappedRing::private().unwrap();
    let clock = Clock::new();
    let mut listener = Listener::default();
    listener.look(&ring, &clock);
    (ring, clock, listener)
}

#[test]
fn values_arrive_whole_or_are_marked_as_cut() {
    let (ring, clock, mut listener) = listened_ring();
    let kind = ring.register("shop", "paid", &["a", "b", "c", "d"]);
    assert_eq!((ring.register("shop", "paid", &["a", "b", "c", "d"]), ring.register("shop", "paid", &[])), (kind, 2));
    let writer = ring.take_lane(7).unwrap();
    let long = "\u{e9}".repeat(400);
    writer.emit(kind, &[Number(-5), Real(0.5), Text("a\nb"), Text(&long), Number(9)], || clock.read());
    listener.look(&ring, &clock);
    let text = |text: &str| Value::Text(text.to_owned());
    assert_eq!(
        listener.events(),
        [[Value::Number(-5), text("0.5"), text("a?b"), text(&format!("{}...", &long[..596]))]]
    );
}

#[test]
fn a_full_ring_counts_exactly_what_it_drops_and_spares_a_slow_thread() {
    const EVENTS: u64 = 40 * BLOCKS as u64;
    let (ring, clock, mut listener) = listened_ring();
    let kind = ring.register("", "tick", &["number"]);
    let slow = ring.take_lane(1).unwrap();
    let fast = ring.take_lane(2).unwrap();
    slow.emit(kind, &[Number(-1)], || clock.read());
    (0..EVENTS).for_each(|number| fast.emit(kind, &[Number(number as i64)], || clock.read()));
    listener.look(&ring, &clock);
    let events = listener.events();
    assert!(listener.lost > 0);
    assert_eq!(events.len() as u64 + listener.lost, EVENTS + 1);
    assert_eq!(
        (events[0], events[events.len() - 1]),
        (&[Value::Number(-1)][..], &[Value::Number(EVENTS as i64 - 1)][..])
    );
}

#[test]
fn the_writer_stops_recording_once_the_lease_has_run_out() {
    let (ring, clock, _) = listened_ring();
    let kind = ring.register("", "tick", &[]);
    let writer = ring.take_lane(1).unwrap();
    writer.emit(kind, &[], || clock.read() + LEASE);
    writer.emit(kind, &[], || panic!("nobody listens"));
    assert_eq!(ring.header.claims.load(Relaxed), 0);
}

#[test]
fn a_writer_that_dies_within_a_record_holds_up_no_other() {
    let (ring, clock, mut listener) = listened_ring();
    let kind = ring.register("", "tick", &["number"]);
    let dead = ring.take_lane(1).unwrap();
    let living = ring.take_lane(2).unwrap();
    [1, 2].into_iter().for_each(|number| dead.emit(kind, &[Number(number)], || clock.read()));
    ring.block(1).used.fetch_sub(4, Relaxed);
    living.emit(kind, &[Number(3)], || clock.read());
    listener.look(&ring, &clock);
    assert_eq!(listener.events(), [[Value::Number(1)], [Value::Number(3)]]);
}

#[test]
fn types_past_the_table_are_refused_with_a_warning() {
    let (ring, clock, mut listener) = listened_ring();
    assert_eq!((0..1100).map(|number| ring.register("", &number.to_string(), &[])).max(), Some(1023));
    listener.look(&ring, &clock);
    assert_eq!(listener.reader.take_warnings(&ring).count(), 1);
}

#[test]
fn every_limit_has_its_warning_once() {
    let (ring, clock, mut listener) = listened_ring();
    assert_eq!(ring.register("", &"n".repeat(246), &[]), 0);
    let kind = ring.register("", &"n".repeat(245), &[]);
    let writers: Vec<_> = (1..=LANES as u32 + 1).filter_map(|thread| ring.take_lane(thread)).collect();
    let spans: Vec<_> = (0..=MAX_DEPTH).filter_map(|_| writers[0].begin(kind, &[], || clock.read())).collect();
    assert_eq!((writers.len(), spans.len()), (LANES, MAX_DEPTH));
    writers[1].end(spans[0], || clock.read());
    ring.block(1).words[0].store(0, Relaxed);
    listener.look(&ring, &clock);
    assert_eq!([0; 2].map(|_| listener.reader.take_warnings(&ring).count()), [5, 0]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, ..crate::seeded() })]

    /// Two readers come, stall and miss blocks, while threads come and go.
    #[test]
    fn what_a_reader_says_of_a_moment_is_true(script in prop::collection::vec((0..20u8, 0..2usize, 0..40u64), 1..300)) {
        let ring = MappedRing::private().unwrap();
        let clock = Clock::new();
        let mut listeners = [false, true].map(|is_late| Listener { reader: Reader::new(0, is_late), ..Listener::default() });
        let kind = ring.register("", "work", &["number", "padding"]);
        let padding = "x".repeat(200);
        let mut threads = [1, 2].map(|thread| (thread, ring.take_lane(thread).unwrap(), Vec::<(u64, i64)>::new()));
        let mut moments = Vec::new();
        for (number, (action, which, extra)) in (0..).zip(script) {
            let (thread, writer, open) = &mut threads[which];
            match action {
                0..=7 => open.extend(writer.begin(kind, &[Number(number), Text(&padding)], || clock.read()).zip(Some(number))),
                8..=13 if !open.is_empty() => {
                    let depth = if extra == 0 { 0 } else { open.len() - 1 };
                    writer.end(open.split_off(depth)[0].0, || clock.read());
                }
                14 => {
                    writer.leave(|| clock.read());
                    *thread += 2;
                    *writer = ring.take_lane(*thread).unwrap();
                    *open = Vec::new();
                }
                15 => clock.0.set(clock.read() + LEASE),
                // Simulate the ring wrapping around and reusing a block that no lane holds any more.
                16 if ring.block(extra).free_from.load(Relaxed) != u64::MAX => ring.block(extra).claim.store(0, Relaxed),
                _ => listeners[which].look(&ring, &clock),
            }
            moments.push((*thread, clock.read(), open.iter().map(|&(_, number)| number).collect::<Vec<_>>()));
        }
        let last = clock.read() + 10_000;
        for listener in &mut listeners {
            listener.look(&ring, &clock);
            for (thread, time, open) in &moments {
                let Some(said) = listener.spans_at(*thread, *time) else { continue };
                let is_true = |(said, &number): (&Option<Value>, _)| said.as_ref().is_none_or(|said| *said == Value::Number(number));
                prop_assert!(said.len() == open.len() && said.iter().zip(open).all(is_true), "{said:?} for {open:?}");
            }
            for (thread, _, open) in &threads {
                prop_assert_eq!(listener.spans_at(*thread, last).unwrap_or_default().len(), open.len());
            }
            prop_assert_eq!(listener.reader.take_warnings(&ring).count(), 0);
        }
    }

    #[test]
    fn no_damage_makes_it_panic(bytes in prop::collection::vec(any::<u8>(), 0..1200)) {
        super::fuzz::fuzz(&bytes);
    }
}
