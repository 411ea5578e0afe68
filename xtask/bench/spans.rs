//! What a span costs its thread, with nobody listening and when it is recorded.

#[path = "../../tests/live/spans/programs.rs"]
mod programs;

use std::process::Command;
use std::time::Duration;

use memsampler_process::{now, thread_cpu_time};

use crate::measure::{cpu_seconds, interleave, spread};
use crate::support::*;

const ROUNDS: usize = 7;
/// A name, whether memsampler is attached, the threads, the spans of each, and their labels.
const LOOPS: [(&str, bool, i64, i64, i64); 5] = [
    ("nobody listening", false, 1, 20_000_000, 0),
    ("with two labels", false, 1, 20_000_000, 2),
    ("recorded", true, 1, 2_000_000, 0),
    ("with two labels", true, 1, 2_000_000, 2),
    ("on two threads", true, 2, 2_000_000, 2),
];
/// Picoseconds between spans at 50,000 a second.
const PERIOD: i64 = 20_000_000;

type Program = fn() -> Command;
const PROGRAMS: [(&str, Program); 4] = [
    ("C", || Command::new(programs::c_program("cost-c", "cost.c", &["spans/c/memsampler.c"]))),
    ("C, shared library", || {
        Command::new(programs::c_program("cost-shared", "cost.c", &[programs::shared_library().to_str().unwrap()]))
    }),
    ("Rust", || Command::new(programs::rust_program("cost-rust", "cost.rs", "bin"))),
    ("C#, .NET 10", || {
        let mut command = dotnet_command(10, "SpanCost.Answer");
        command.env("LD_LIBRARY_PATH", programs::shared_library().parent().unwrap());
        command.env("DOTNET_TieredCompilation", "0");
        command
    }),
];

fn start(program: Program, is_recorded: bool) -> (Target, Option<Sampler>) {
    let target = Target::start(&mut program());
    let sampler = is_recorded.then(|| Sampler::attach(&target, &[]));
    (target, sampler)
}

/// The picoseconds that a span adds to a turn of the loop, and those of the turn itself.
fn measure(target: &mut Target, threads: i64, spans: i64, labels: i64, work: i64) -> (i64, i64) {
    target.send(&format!("{threads} {spans} {labels} {work}"));
    let answer = target.expect("done");
    (answer[0], answer[1])
}

/// The percent that the spans add to the thread, memsampler's percent of a core, and the records lost.
fn at_fifty_thousand_a_second(program: Program) -> [f64; 3] {
    let (mut target, Some(sampler)) = start(program, true) else { unreachable!() };
    // This also brings the ring's pages in.
    let work = 1000 * PERIOD / measure(&mut target, 1, 60_000, 2, 1000).1;
    // memsampler deals with a span a moment after it, and stores it at the end of that second.
    let once_settled = || {
        std::thread::sleep(Duration::from_millis(1500));
        cpu_seconds(&sampler.process)
    };
    let before = once_settled();
    let (added, bare) = measure(&mut target, 1, 50_000, 2, work);
    let own = once_settled() - before;
    let lost = sampler.stop().json()["quality"]["lost_span_records"].as_f64().unwrap();
    [100.0 * added as f64 / bare as f64, 100.0 * own, lost]
}

/// What no recorded span can do without.
fn two_readings_of_the_clock() -> f64 {
    const TURNS: u32 = 1_000_000;
    let before = thread_cpu_time();
    for _ in 0..TURNS {
        std::hint::black_box([now(), now()]);
    }
    (thread_cpu_time() - before) as f64 / f64::from(TURNS)
}

pub fn run() {
    let mut clock = Vec::new();
    println!("| ns for a span | {} |\n|---|---|---|---|---|---|", LOOPS.map(|row| row.0).join(" | "));
    for (name, program) in PROGRAMS {
        let results = interleave(ROUNDS, &LOOPS, |&(_, is_recorded, threads, spans, labels)| {
            clock.push(two_readings_of_the_clock());
            let (mut target, _sampler) = start(program, is_recorded);
            measure(&mut target, threads, spans / 10, labels, 0);
            measure(&mut target, threads, spans, labels, 0).0 as f64 / 1000.0
        });
        println!("| {name} | {} |", results.into_iter().map(|times| spread(times, 1)).collect::<Vec<_>>().join(" | "));
    }
    println!("\nTwo readings of the clock take {} ns.", spread(clock, 1));
    println!("\n| 50,000 spans a second | % added | memsampler's % of a core | records lost |\n|---|---|---|---|");
    let results = interleave(ROUNDS, &PROGRAMS, |&(_, program)| at_fifty_thousand_a_second(program));
    for ((name, _), results) in PROGRAMS.iter().zip(results) {
        let column = |index: usize, decimals| spread(results.iter().map(|result| result[index]), decimals);
        println!("| {name} | {} | {} | {} |", column(0, 2), column(1, 1), column(2, 0));
    }
}
