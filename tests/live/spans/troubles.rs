//! A ring that is full or damaged, a writer that dies, and a reader that does.

use std::process::Command;

use rustix::process::Signal;

use super::{c_program, sum};
use crate::support::*;

/// What the spans `even` and `odd` of one request map.
const EVEN: i64 = 50 << 16;
const ODD: i64 = 100 << 16;

fn attached() -> (Target, Sampler) {
    let target = Target::start(&mut Command::new(c_program("troubles", "troubles.c", &[])));
    let sampler = Sampler::attach(&target, &["--malloc", "off"]);
    (target, sampler)
}

/// A number is that many spans, and the answer to it is whether the library still records.
fn ask(target: &mut Target, command: &str) -> i64 {
    target.send(command);
    target.expect("done")[0]
}

/// The bytes that have the right label. None may have the wrong one.
fn labelled(run: &Run) -> [i64; 2] {
    let mapped = |frame, label| sum(&run.path(), "reserved", frame, &[label]);
    assert_eq!([mapped("in_even", "span=odd"), mapped("in_odd", "span=even")], [0, 0]);
    [mapped("in_even", "span=even"), mapped("in_odd", "span=odd")]
}

#[test]
fn a_full_ring_drops_and_counts_and_gives_no_wrong_label() {
    let Some(_machine) = shared() else { return };
    let (mut target, sampler) = attached();
    freeze(&sampler.process);
    ask(&mut target, "200000");
    sampler.process.signal(Signal::CONT).unwrap();
    let run = sampler.stop();

    let report = run.json();
    let [even, odd] = labelled(&run);
    let quality = |key: &str| report["quality"][key].as_i64().unwrap();
    assert_eq!(quality("lost_span_records") / 2 + quality("spans"), 200_000);
    assert!(quality("lost_span_records") > 200_000 && even > 0 && even < EVEN && odd < ODD);
    assert!(quality("unlabelled_samples") >= 100 - (even >> 16) - (odd >> 17));
    // Each span has a label of its own.
    assert!(quality("spans") - quality("unstored_spans") <= 21_000 && quality("dropped_labels") > 0);
    assert_eq!(quality("overflowed"), 0);
    let text = run.report(&[]);
    assert!(
        ["records lost", "without span labels", "[other]", "timeline keeps"].iter().all(|note| text.contains(note)),
        "{text}"
    );
}

#[test]
fn a_writer_that_dies_within_a_record_costs_no_other_its_labels() {
    let Some(_machine) = shared() else { return };
    let (mut target, sampler) = attached();
    assert_eq!((ask(&mut target, "die"), ask(&mut target, "1000")), (0, 1));
    let run = sampler.stop();
    assert_eq!(labelled(&run), [EVEN, ODD]);
    assert_eq!(run.json()["quality"]["spans"], 1001);
}

#[test]
fn a_damaged_or_shortened_ring_harms_neither_side() {
    let Some(_machine) = shared() else { return };
    let (mut target, mut sampler) = attached();
    ask(&mut target, "scribble");
    sampler.wait_for_lines("damage", 1, |line| line.contains("ring of spans is damaged"));
    ask(&mut target, "1000");
    assert_eq!(ask(&mut target, "cut"), 0);
    sampler.wait_for_lines("a refusal", 1, |line| line.contains("its file is unsealed"));
    ask(&mut target, "1000");
    assert_eq!(sum(&sampler.stop().path(), "reserved", "in_odd", &[]), 2 * ODD);
    assert!(target.finish().success());
}

#[test]
fn the_program_goes_back_to_the_cheap_path_when_memsampler_is_killed() {
    let Some(_machine) = shared() else { return };
    let (mut target, sampler) = attached();
    assert_eq!(ask(&mut target, "100"), 1);
    drop(sampler);
    wait_until("the lease has run out", || {
        std::thread::sleep(std::time::Duration::from_millis(250));
        ask(&mut target, "100") == 0
    });
    let next = Sampler::attach(&target, &["--malloc", "off"]);
    ask(&mut target, "1000");
    assert_eq!(labelled(&next.stop()), [EVEN, ODD]);
}
