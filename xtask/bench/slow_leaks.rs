//! How soon a recording with the default options proves a leak of 40 KB a second amid busy churn.

use std::process::Command;
use std::time::Instant;

use crate::measure::{cpu_seconds, spread};
use crate::support::*;

const KINDS: [&str; 6] = ["same-size", "queue", "large", "threads", "rare-path", "held"];
const RUNS: usize = 3;

struct Outcome {
    seconds: f64,
    culprit: String,
    kilobytes_per_second: f64,
    /// The probes' cost and memsampler's own CPU time, in seconds.
    cost: f64,
}

fn record(target: &Target) -> Outcome {
    let start = Instant::now();
    let mut sampler = Sampler::attach(target, &[]);
    let line = sampler.wait_for_lines("seen enough", 1, |line| line.starts_with("seen enough"));
    let seconds = start.elapsed().as_secs_f64();
    let own_time = cpu_seconds(&sampler.process);
    let report = sampler.stop().json();
    Outcome {
        seconds,
        culprit: line.split_once(" in ").unwrap().1.split(';').next().unwrap().to_owned(),
        kilobytes_per_second: report["findings"][0]["bytes_per_second"].as_f64().unwrap() / 1000.0,
        cost: own_time + report["quality"]["probe_cost_seconds"].as_f64().unwrap(),
    }
}

/// The programs mostly sleep, so they run side by side.
pub fn run() {
    let program = compile("slow_leak", "slow_leak", &["-g", "-pthread"]);
    let runs_of = |kind| (0..RUNS).map(|_| record(&Target::start(Command::new(&program).arg(kind)))).collect();
    let results: [Vec<Outcome>; 6] = std::thread::scope(|scope| {
        KINDS.map(|kind| scope.spawn(move || runs_of(kind))).map(|thread| thread.join().unwrap())
    });
    println!("| leak | named | seconds until `seen enough` | KB/s | cost until then, CPU s |\n|---|---|---|---|---|");
    for (kind, outcomes) in KINDS.iter().zip(results) {
        let mut culprits: Vec<&str> = outcomes.iter().map(|outcome| outcome.culprit.as_str()).collect();
        culprits.dedup();
        println!(
            "| {kind} | {} | {} | {} | {} |",
            culprits.join(", "),
            spread(outcomes.iter().map(|outcome| outcome.seconds), 0),
            spread(outcomes.iter().map(|outcome| outcome.kilobytes_per_second), 1),
            spread(outcomes.iter().map(|outcome| outcome.cost), 2),
        );
    }
}
