//! Programs that keep one kind of hook busy, with the default options.
//!
//! Two copies share one core, and memsampler attaches to one of them. Whatever slows the machine slows both.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::measure::{by_thread, spread};
use crate::support::*;
use crate::twins::on_core;

const RUN: Duration = Duration::from_secs(10);

/// How many times as long a round of work takes in the copy that is attached to. The attach falls within the time.
fn slowdown(program: &Path, kind: &str) -> f64 {
    let start_copy = || Target::start(&mut on_core(0, Command::new(program).arg(kind)));
    let mut twin = start_copy();
    let mut target = start_copy();
    let start = Instant::now();
    let _sampler = Sampler::attach(&target, &[]);
    std::thread::sleep(RUN.saturating_sub(start.elapsed()));
    twin.request()[0] as f64 / target.request()[0] as f64
}

pub fn run() {
    let program = compile("busy", "busy", &["-pthread"]);
    println!("| a loop of | time, ratio |\n|---|---|");
    for kind in ["mappings", "faults", "switches", "forks"] {
        println!("| {kind} | {} |", spread((0..3).map(|_| slowdown(&program, kind)), 2));
    }
}

/// What memsampler itself takes while its target does nothing, once the recording is under way.
pub fn idle() {
    let target = Target::dotnet(8, "Web.Serve");
    let sampler = Sampler::attach(&target, &[]);
    std::thread::sleep(3 * RUN);
    let seconds = || by_thread(&sampler.process).values().sum::<f64>();
    let shares = (0..3).map(|_| {
        let before = seconds();
        std::thread::sleep(RUN);
        100.0 * (seconds() - before) / RUN.as_secs_f64()
    });
    println!("memsampler's lasting threads take {}% of a core.", spread(shares, 3));
}
