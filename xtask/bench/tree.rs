//! What a recording of many busy workers costs. `TREE_SECONDS=5` makes a short trial run.
//!
//! Two copies of a service share the processors, and one is recorded. Its CPU time for each request, with memsampler's
//! added, is divided by its twin's, and then by the same ratio without the recording. That cancels the machine's noise.

use std::process::Command;
use std::time::Duration;

use memsampler_process::Process;

use crate::measure::{by_thread, cpu_seconds, megabytes};
use crate::support::*;

const WORKERS: usize = 64;

struct Service {
    master: Target,
    workers: Vec<Process>,
}

impl Service {
    fn start(program: &std::path::Path) -> Self {
        let master = Target::start(Command::new(program).args(["busy"; WORKERS]));
        let workers = master.greeting.iter().map(|&pid| Process::open(pid as u32).unwrap()).collect();
        Self { master, workers }
    }

    /// The workers' seconds on a processor and their requests, so far.
    fn work(&mut self) -> [f64; 2] {
        self.master.send("count");
        let requests = self.master.expect("done")[0];
        [self.workers.iter().flat_map(by_thread).map(|(_, seconds)| seconds).sum(), requests as f64]
    }
}

/// The CPU seconds of the first service during `wait`, and its time for each request over its twin's.
fn compare(services: &mut [Service; 2], wait: impl FnOnce()) -> (f64, f64) {
    let before = services.each_mut().map(Service::work);
    wait();
    let after = services.each_mut().map(Service::work);
    let added = |service: usize, what: usize| after[service][what] - before[service][what];
    let per_request = |service| added(service, 0) / added(service, 1);
    (added(0, 0), per_request(0) / per_request(1))
}

pub fn run() {
    let seconds = std::env::var("TREE_SECONDS").map_or(60, |seconds| seconds.parse().unwrap());
    let sleep = || std::thread::sleep(Duration::from_secs(seconds));
    let program = compile("service", "service", &[]);
    let mut services = [Service::start(&program), Service::start(&program)];
    let (_, base) = compare(&mut services, sleep);

    println!(
        "| {WORKERS} busy workers | in the workers, % | in memsampler, % | together, % | peak RSS, MB | % by thread |"
    );
    println!("|---|---|---|---|---|---|");
    let sampler = Sampler::attach(&services[0].master, &[]);
    let attach = cpu_seconds(&sampler.process);
    for period in ["first", "second"] {
        let own_before = cpu_seconds(&sampler.process);
        let threads_before = by_thread(&sampler.process);
        let (busy, ratio) = compare(&mut services, sleep);
        let percent = |seconds: f64| 100.0 * seconds / busy;
        let own = percent(cpu_seconds(&sampler.process) - own_before);
        let inside = 100.0 * (ratio / base - 1.0);
        let threads = by_thread(&sampler.process).into_iter();
        let threads = threads.map(|(name, time)| (percent(time - threads_before.get(&name).unwrap_or(&0.0)), name));
        let threads = threads.filter(|thread| thread.0 >= 0.02).map(|(share, name)| format!("{name} {share:.2}"));
        println!(
            "| the {period} {seconds} s | {inside:.2} | {own:.2} | {:.2} | {:.0} | {} |",
            inside + own,
            megabytes(&sampler.process, "VmHWM"),
            Vec::from_iter(threads).join(", ")
        );
    }
    let report = sampler.stop().json();
    let followed = report["processes"].as_array().unwrap().len();
    println!("\nThe attach to {followed} processes took {attach:.2} s of CPU time. The verdict: {}", report["verdict"]);
}
