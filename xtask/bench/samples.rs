//! What a sample costs, how many can be taken, and what bursts find.

use std::process::Command;
use std::time::Duration;

use crate::measure::{cpu_seconds, megabytes, spread};
use crate::service::PROGRAMS;
use crate::support::*;

const EVERY_ONE: &[&str] = &["--malloc", "shim", "--sample-interval", "0"];

/// The CPU time that both processes spend on one request, beyond what the target needs alone, for each sample.
fn microseconds(mut target: Target) -> f64 {
    let time_request = |target: &mut Target, sampler: Option<&Sampler>| {
        let spent = |target: &Target| {
            cpu_seconds(&target.process) + sampler.map_or(0.0, |sampler| cpu_seconds(&sampler.process))
        };
        let before = spent(target);
        target.request();
        std::thread::sleep(Duration::from_millis(600));
        spent(target) - before
    };
    let alone = time_request(&mut target, None);
    let sampler = Sampler::attach(&target, &[EVERY_ONE, &["--no-contents"]].concat());
    let extra = time_request(&mut target, Some(&sampler)) - alone;
    extra / sampler.stop().json()["quality"]["samples"].as_f64().unwrap() * 1e6
}

pub fn cost() {
    let script = |program: &str, file: &str| {
        let (runtime, name) = program.split_once('/').unwrap();
        Target::start(Command::new(installed(runtime).unwrap().join(name)).arg(format!("{PROGRAMS}/{file}")))
    };
    let targets: [(&str, &dyn Fn() -> Target); 4] = [
        ("C, 7 frames", &|| Target::native(&["mixed"])),
        (".NET 8, 24 frames", &|| Target::dotnet(8, "Leaks.Flood")),
        ("Python 3.13, 20 frames among the native ones", &|| script("python/bin/python3", "python/flood.py")),
        ("Node 24, 20 frames among the native ones", &|| script("node24/bin/node", "node/flood.js")),
    ];
    println!("| one sample, from capture to recording | us |\n|---|---|");
    for (what, start) in targets {
        println!("| {what} | {} |", spread((0..5).map(|_| microseconds(start())), 1));
    }
}

pub fn flood() {
    println!(
        "| allocations a second, with 100,000 live | sampling | samples a second | lost events | lost stacks | error of malloc-total | memsampler's RSS after 5, 10 and 15 s, MB |"
    );
    println!("|---|---|---|---|---|---|---|");
    for (rate, sampling, options) in [(50_000, "every one", EVERY_ONE), (5_000_000, "default", &EVERY_ONE[..2])] {
        let mut target = Target::native(&["paced", "100000", &rate.to_string(), "5"]);
        let sampler = Sampler::attach(&target, options);
        let memory = [0; 3].map(|_| {
            target.request();
            format!("{:.0}", megabytes(&sampler.process, "VmRSS"))
        });
        let run = sampler.stop();
        let quality = &run.json()["quality"];
        let error =
            100.0 * (run.folded("malloc-total").sum("replacing") as f64 / (15.0 * 100.0 * f64::from(rate)) - 1.0);
        let samples = quality["samples"].as_u64().unwrap() / 15;
        println!(
            "| {rate} | {sampling} | {samples} | {} | {} | {error:+.2}% | {} |",
            quality["lost_events"],
            quality["lost_stacks"],
            memory.join(", ")
        );
    }
}

pub fn bursts() {
    let run = Run::of_request(&mut Target::native(&["busy", "300000", "60"]), &[]);
    let live = run.folded("malloc-live");
    let quality = &run.json()["quality"];
    println!("| a minute of `--malloc auto` | |\n|---|---|");
    println!("| candidates from the leak, bytes | {} |", live.sum("leaking"));
    println!("| candidates from the churn, bytes | {} |", live.sum("replacing"));
    println!("| probes' cost, % of a core | {:.1} |", quality["probe_cost_seconds"].as_f64().unwrap() / 0.6);

    let notice = |_| {
        let mut target = Target::native(&["churn"]);
        let mut sampler = Sampler::attach(&target, &[]);
        let start = std::time::Instant::now();
        target.send("");
        sampler.wait_for_message("warning: malloc is too busy");
        wait_until("the probes are off", || !target.is_probed());
        start.elapsed().as_secs_f64() * 1000.0
    };
    println!("| from an overrun until every probe is off, ms | {} |", spread((0..7).map(notice), 0));
}
