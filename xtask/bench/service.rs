//! What a recording costs a loaded service, with memsampler's own CPU time included.

use std::process::Command;

use crate::measure::{by_thread, cpu_seconds, median, megabytes, spread};
use crate::support::*;
use crate::twins::{Twins, Window};

pub const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
const WARM_UP_SECONDS: u32 = 25;
/// A recording's first seconds have its first looks and surveys, and are given apart.
const START_SECONDS: u32 = 15;
const WINDOW_SECONDS: u32 = 5;
const WINDOWS: usize = 6;
/// The windows without memsampler, before each recording and after it.
const BARE_WINDOWS: usize = 2;

pub fn dotnet() {
    run(&dotnet_command(8, "Web.Serve"), "https", &["off", "auto", "shim"]);
}

pub fn jvm() {
    let mut java = Command::new(installed("java17").unwrap().join("bin/java"));
    run(java.args(["-Xms128m", "-Xmx128m", &format!("{PROGRAMS}/java/Service.java")]), "http", &["auto"]);
}

pub fn python() {
    let mut python = Command::new(installed("python").unwrap().join("bin/python"));
    run(python.arg(format!("{PROGRAMS}/python/service.py")), "http", &["auto"]);
}

pub fn node() {
    let mut node = Command::new(installed("node24").unwrap().join("bin/node"));
    run(node.arg(format!("{PROGRAMS}/node/service.js")), "http", &["auto"]);
}

fn run(command: &Command, scheme: &'static str, modes: &[&str]) {
    let twins = Twins::start(command, scheme);
    twins.measure(WARM_UP_SECONDS, None);
    let windows = |count, sampler| (0..count).map(|_| twins.measure(WINDOW_SECONDS, sampler)).collect::<Vec<_>>();
    println!(
        "| `--malloc` | CPU per request | p99 | memsampler's part, % | its threads, % | the attach, CPU s | the next \
         {START_SECONDS} s, CPU per request | its peak RSS, MB |\n|---|---|---|---|---|---|---|---|"
    );
    let mut bare = windows(BARE_WINDOWS, None);
    let mut all_bare = bare.clone();
    for mode in modes {
        let sampler = Sampler::attach(&twins.copies[0], &["--malloc", mode]);
        let attach_time = cpu_seconds(&sampler.process);
        let start = twins.measure(START_SECONDS, Some(&sampler));
        let (attached, threads) = with_threads(&twins, &sampler);
        let memory = megabytes(&sampler.process, "VmHWM");
        sampler.stop();
        let after = windows(BARE_WINDOWS, None);
        all_bare.extend(&after);
        let around = [std::mem::replace(&mut bare, after.clone()), after].concat();
        let base = |field: fn(&Window) -> f64| median(around.iter().map(field));
        let ratio = |field: fn(&Window) -> f64| spread(attached.iter().map(|one| field(one) / base(field)), 3);
        println!(
            "| {mode} | {} | {} | {} | {threads} | {attach_time:.2} | {:.3} | {memory:.0} |",
            ratio(|window| window.cpu),
            ratio(|window| window.latency),
            spread(attached.iter().map(|window| 100.0 * window.own_share), 2),
            start.cpu / base(|window| window.cpu),
        );
    }
    let [cpu, latency] = [|window: &Window| window.cpu, |window: &Window| window.latency]
        .map(|field: fn(&Window) -> f64| spread(all_bare.iter().map(field), 3));
    println!("\nWithout memsampler, the twins' ratios are {cpu} for CPU per request and {latency} for p99.");
}

/// Measures the windows, and describes which of memsampler's lasting threads take their time.
fn with_threads(twins: &Twins, sampler: &Sampler) -> (Vec<Window>, String) {
    let before = by_thread(&sampler.process);
    let start = cpu_seconds(&twins.copies[0].process);
    let windows = (0..WINDOWS).map(|_| twins.measure(WINDOW_SECONDS, Some(sampler))).collect();
    let service_time = cpu_seconds(&twins.copies[0].process) - start;
    let share = |(name, time): (String, f64)| {
        let percent = 100.0 * (time - before.get(&name).unwrap_or(&0.0)) / service_time;
        (percent >= 0.02).then(|| format!("{name} {percent:.2}"))
    };
    (windows, by_thread(&sampler.process).into_iter().filter_map(share).collect::<Vec<_>>().join(", "))
}
