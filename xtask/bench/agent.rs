//! What the agent costs with 2,000 processes, quiet and beside churn.
//!
//! `AGENT_SCALE=10` makes a trial run with a tenth of the processes and of the time. `AGENT_MINUTES=60` lets the churn
//! go on for an hour.

use std::process::{Child, Command};
use std::time::{Duration, Instant};

use memsampler_process::{Process, keyed_number};

use crate::measure::{by_thread, cpu_seconds, megabytes};
use crate::support::*;

const PROCESSES: usize = 2000;
/// This many of them are a mix of runtimes and allocators, and the rest are small native programs.
const MIXED: usize = 200;
const LEAKERS: usize = 4;
const SCRAPE_PERIOD: Duration = Duration::from_secs(30);
/// The churn is measured in this many parts, to show whether the agent's memory stays flat.
const ROUNDS: u32 = 3;

struct Agent {
    sampler: Sampler,
    url: String,
    _folder: tempfile::TempDir,
}

impl Agent {
    fn start(group: &TestCgroup, options: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(MEMSAMPLER);
        command.args(["agent", "--max-processes", "4000", "--listen", "0", "--cgroup"]).arg(group.path());
        let mut sampler = Sampler::start(command.arg("--output-dir").arg(folder.path()).args(options));
        let line = sampler.wait_for_lines("the address", 1, |line| line.starts_with("listening on "));
        Self { sampler, url: line.rsplit(' ').next().unwrap().to_owned(), _folder: folder }
    }

    /// Fetches all metrics, and returns the agent's own of this name.
    fn scrape(&self, name: &str) -> usize {
        let url = format!("{}/metrics", self.url);
        let page = Command::new("curl").args(["-fsS", "--noproxy", "*", &url]).output().unwrap().stdout;
        keyed_number(&String::from_utf8_lossy(&page), &format!("memsampler_agent_{name}")).unwrap() as usize
    }

    /// Lets `time` pass, and scrapes meanwhile as Prometheus would.
    fn serve_for(&self, time: Duration) {
        let end = Instant::now() + time;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.scrape("processes");
            std::thread::sleep(left.min(SCRAPE_PERIOD));
        }
    }

    /// Prints the agent's cost during `work`.
    fn measure(&self, what: &str, work: impl FnOnce()) {
        let agent: &Process = &self.sampler.process;
        let start = Instant::now();
        let before = cpu_seconds(agent);
        let threads = by_thread(agent);
        work();
        let elapsed = start.elapsed().as_secs_f64();
        let percent = |seconds: f64| 100.0 * seconds / elapsed;
        let cpu = percent(cpu_seconds(agent) - before);
        let shares =
            by_thread(agent).into_iter().map(|(name, time)| (percent(time - threads.get(&name).unwrap_or(&0.0)), name));
        let shares: Vec<_> =
            shares.filter(|share| share.0 >= 0.01).map(|(share, name)| format!("{name} {share:.2}")).collect();
        let [rss, peak] = ["VmRSS", "VmHWM"].map(|key| megabytes(agent, key));
        let threads = keyed_number(&agent.read_proc("status").unwrap(), "Threads").unwrap();
        let files = std::fs::read_dir(agent.proc_path("fd")).unwrap().count();
        println!(
            "| {what} | {elapsed:.0} | {cpu:.2} | {rss:.1} | {peak:.1} | {threads} | {files} | {} |",
            shares.join(", ")
        );
    }

    fn measure_churn(&self, what: &str, group: &TestCgroup, life: u32, time: Duration) {
        let per_second = 50.0 / f64::from(life);
        let _churn =
            Script::start(group, &format!("while :; do for i in $(seq 50); do sleep {life} & done; wait; done"));
        for round in 1..=ROUNDS {
            let what = format!("{what}, {per_second} exits a second, part {round}");
            self.measure(&what, || self.serve_for(time / ROUNDS));
        }
    }

    fn stop(self) {
        let start = Instant::now();
        let log = self.sampler.stop().stderr;
        let totals = log.lines().rfind(|line| line.starts_with("finished")).unwrap();
        let findings = log.lines().filter(|line| line.starts_with("finding")).count();
        println!("| {totals}; logged {findings} findings | {:.0} | | | | | | |", start.elapsed().as_secs_f64());
    }
}

/// A shell script in a process group of its own, all of which ends when this is dropped.
struct Script(Child);

impl Script {
    fn start(group: &TestCgroup, script: &str) -> Self {
        use std::os::unix::process::CommandExt;
        Self(group.wrap(Command::new("sh").args(["-c", script])).process_group(0).spawn().unwrap())
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process_group(
            rustix::process::Pid::from_child(&self.0),
            rustix::process::Signal::TERM,
        );
        let _ = self.0.wait();
    }
}

fn mixed_command(group: &TestCgroup, index: usize) -> Command {
    let source = |name: &str| format!("{}/tests/programs/heaps/{name}", env!("CARGO_MANIFEST_DIR"));
    match index % 10 {
        0 => group.wrap(&dotnet_command(RUNTIMES[index / 10 % 2], "Oom.Run")),
        1 => group.wrap(Command::new("python3").args([&source("many.py"), "10000"])),
        2 if index % 20 == 2 => group.wrap(Command::new("node").args([&source("many.js"), "10000"])),
        2 if index % 40 == 12 => group.wrap(Command::new("java").args(["-Xmx64m", &source("Many.java"), "10000"])),
        3 => group.wrap(Command::new("env").arg("LD_PRELOAD=libjemalloc.so.2").arg(Target::program()).arg("peak")),
        _ => group.wrap(Command::new(Target::program()).arg("peak")),
    }
}

pub fn run() {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse::<u32>().unwrap());
    let scale = setting("AGENT_SCALE", 1);
    let minutes = |count: u32| Duration::from_secs(60) * count / scale;
    let count = PROCESSES / scale as usize;
    println!("| agent | s | % of a core | RSS, MB | peak RSS, MB | threads | files | % by thread |");
    println!("|---|---|---|---|---|---|---|---|");

    let group = TestCgroup::with_limit(16_384 * MIB);
    let mixed: Vec<_> =
        (0..MIXED / scale as usize).map(|index| Target::start(&mut mixed_command(&group, index))).collect();
    let leaker = compile("steady", "steady", &["-DBLOCK=500"]);
    let mut leakers: Vec<_> = (0..LEAKERS).map(|_| Target::start(&mut group.wrap(&Command::new(&leaker)))).collect();
    let sleepers = count - mixed.len() - LEAKERS - 1;
    let sleepers = Script::start(&group, &format!("for i in $(seq {sleepers}); do sleep 100000 & done; wait"));
    let agent = Agent::start(&group, &[]);
    agent.measure("attaching, and the first minute", || {
        while agent.scrape("attaches_total") + agent.scrape("attach_failures_total") < count {
            std::thread::sleep(Duration::from_secs(10));
        }
        agent.serve_for(minutes(1) + Duration::from_secs(5));
    });
    let followed = agent.scrape("processes");
    agent.measure(&format!("{followed} quiet processes"), || agent.serve_for(minutes(2)));
    leakers.iter_mut().for_each(|leaker| leaker.send(""));
    // These live long enough to be attached to.
    agent.measure_churn(&format!("and {LEAKERS} leaks"), &group, 20, minutes(setting("AGENT_MINUTES", 6)));
    agent.stop();
    drop((mixed, leakers, sleepers));

    let agent = Agent::start(&group, &["--min-age", "0"]);
    agent.measure_churn("`--min-age 0` alone", &group, 2, minutes(2));
    agent.stop();
}
