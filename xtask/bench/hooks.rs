//! Programs that keep one kind of hook busy, with the default options.
//!
//! Two copies share one core, and memsampler attaches to one of them. Whatever slows the machine slows both.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::measure::spread;
use crate::support::*;

const RUN: Duration = Duration::from_secs(10);

/// How many times as long a round of work takes in the copy that is attached to. The attach falls within the time.
fn slowdown(program: &Path, kind: &str) -> f64 {
    let start_copy = || Target::start(Command::new("taskset").args(["--cpu-list", "0"]).arg(program).arg(kind));
    let mut twin = start_copy();
    let mut target = start_copy();
    let start = Instant::now();
    let _sampler = Sampler::attach(&target, &[]);
    std::thread::sleep(RUN.saturating_sub(start.elapsed()));
    twin.request()[0] as f64 / target.request()[0] as f64
}

pub fn run() {
    let program = compile("busy", "busy", &[]);
    println!("| a loop of | time, ratio |\n|---|---|");
    for kind in ["mappings", "faults", "forks"] {
        println!("| {kind} | {} |", spread((0..5).map(|_| slowdown(&program, kind)), 2));
    }
}
