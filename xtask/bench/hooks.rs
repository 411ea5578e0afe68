//! Programs that keep one kind of hook busy, with the default options and without memsampler.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::measure::{interleave, ratios, spread};
use crate::support::*;

const RUN: Duration = Duration::from_secs(8);

/// Seconds for each round of the program's work. The attach falls within the time, and so counts.
fn time_a_round(program: &std::path::Path, kind: &str, is_attached: bool) -> f64 {
    let mut target = Target::start(Command::new(program).arg(kind));
    let start = Instant::now();
    let _sampler = is_attached.then(|| Sampler::attach(&target, &[]));
    std::thread::sleep(RUN.saturating_sub(start.elapsed()));
    let rounds = target.request()[0];
    start.elapsed().as_secs_f64() / rounds as f64
}

pub fn run() {
    let program = compile("busy", "busy", &[]);
    println!("| a loop of | time, ratio |\n|---|---|");
    for kind in ["mappings", "faults", "syscalls", "forks"] {
        let times = interleave(5, &[false, true], |&is_attached| time_a_round(&program, kind, is_attached));
        println!("| {kind} | {} |", spread(ratios(&times[1], &times[0], |time| *time), 2));
    }
}
