//! CPU time per request of a loaded ASP.NET HTTPS service, with memsampler's own included.

use std::process::Command;
use std::time::Duration;

use crate::measure::{by_thread, cpu_seconds, interleave, megabytes, ratios, spread};
use crate::support::*;

const MODES: [&str; 4] = ["not attached", "off", "auto", "shim"];
const ROUNDS: usize = 7;
const SECONDS: u32 = 6;

struct Outcome {
    /// Microseconds of both processes.
    per_request: f64,
    /// memsampler's own, in percent of the service's.
    own_share: f64,
    /// The 99th percentile of latency, in milliseconds.
    slow: f64,
    memory: f64,
}

/// The requests served, and the 99th percentile of their latency in milliseconds.
pub fn load(service: &Target, seconds: u32) -> (f64, f64) {
    let url = format!("https://127.0.0.1:{}/order", service.greeting[0]);
    let output =
        Command::new("wrk").args(["-t1", "-c16", "--latency", &format!("-d{seconds}s"), &url]).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let word = |mark: &str, index| {
        text.lines().find(|line| line.contains(mark)).unwrap().split_whitespace().nth(index).unwrap()
    };
    let latency = word(" 99%", 1);
    let (number, unit) = latency.split_at(latency.find(char::is_alphabetic).unwrap());
    let scale = [("us", 0.001), ("ms", 1.0), ("s", 1000.0)].into_iter().find(|(name, _)| *name == unit).unwrap().1;
    (word("requests in", 0).parse().unwrap(), number.parse::<f64>().unwrap() * scale)
}

pub fn run() {
    let service = Target::dotnet(8, "Web.Serve");
    load(&service, 20);
    let results = interleave(ROUNDS, &MODES, |&mode| {
        let sampler = (mode != MODES[0]).then(|| Sampler::attach(&service, &["--malloc", mode]));
        // The attach happens once, however long the recording is.
        load(&service, 2);
        let times = || {
            [Some(&service.process), sampler.as_ref().map(|sampler| &sampler.process)]
                .map(|process| process.map_or(0.0, cpu_seconds))
        };
        let before = times();
        let (requests, slow) = load(&service, SECONDS);
        let after = times();
        let [its, ours] = [0, 1].map(|which| after[which] - before[which]);
        let memory = sampler.as_ref().map_or(0.0, |sampler| megabytes(&sampler.process, "VmHWM"));
        sampler.map(Sampler::stop);
        std::thread::sleep(Duration::from_millis(200));
        Outcome { per_request: (its + ours) / requests * 1e6, own_share: 100.0 * ours / its, slow, memory }
    });
    println!(
        "| `--malloc` | CPU per request, us | ratio | memsampler's part, % | p99, ms | memsampler's peak RSS, MB |\n|---|---|---|---|---|---|"
    );
    for (mode, outcomes) in MODES.iter().zip(&results) {
        let column = |field: fn(&Outcome) -> f64, decimals| spread(outcomes.iter().map(field), decimals);
        let ratio = spread(ratios(outcomes, &results[0], |outcome| outcome.per_request), 3);
        let time = column(|outcome| outcome.per_request, 1);
        let own = column(|outcome| outcome.own_share, 1);
        println!(
            "| {mode} | {time} | {ratio} | {own} | {} | {} |",
            column(|outcome| outcome.slow, 1),
            column(|outcome| outcome.memory, 0)
        );
    }
}

/// Where the cost goes once a recording is half a minute old. These shares are far steadier than the ratios above.
pub fn profile() {
    let service = Target::dotnet(8, "Web.Serve");
    load(&service, 10);
    println!("| `--malloc` | share of the service's CPU time, % |\n|---|---|");
    for mode in &MODES[1..] {
        let sampler = Sampler::attach(&service, &["--malloc", mode]);
        let attached = cpu_seconds(&service.process);
        load(&service, 25);
        let before = by_thread(&sampler.process);
        let start = cpu_seconds(&service.process);
        load(&service, 15);
        let after = by_thread(&sampler.process);
        let end = cpu_seconds(&service.process);
        let share = |(name, time): (&String, &f64)| {
            (name.clone(), 100.0 * (time - before.get(name).unwrap_or(&0.0)) / (end - start))
        };
        let threads = after.iter().map(share).filter(|(_, percent)| *percent >= 0.05);
        let threads: Vec<String> = threads.map(|(name, percent)| format!("{name} {percent:.2}")).collect();
        let probes =
            100.0 * sampler.stop().json()["quality"]["probe_cost_seconds"].as_f64().unwrap() / (end - attached);
        println!("| {mode} | probes and their samples {probes:.2}; threads: {} |", threads.join(", "));
    }
}
