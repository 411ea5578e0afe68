//! What the agent costs. `AGENT_SCALE=10` makes a trial run a tenth of the size.

use std::process::Command;
use std::time::{Duration, Instant};

use memsampler_process::{Process, keyed_number};

use crate::measure::{by_thread, cpu_seconds, megabytes};
use crate::support::*;

fn start(group: &TestCgroup, folder: &tempfile::TempDir, options: &[&str]) -> Sampler {
    let mut command = Command::new(MEMSAMPLER);
    command.args(["agent", "--cgroup"]).arg(group.path()).arg("--output-dir").arg(folder.path());
    Sampler::start(command.args(options))
}

/// Each process gets a file once its first window ends.
fn count_files(folder: &tempfile::TempDir) -> usize {
    std::fs::read_dir(folder.path()).unwrap().count()
}

/// Prints the agent's cost during `work`, and returns its RSS afterwards.
fn measure(what: &str, agent: &Process, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    let before = cpu_seconds(agent);
    let threads = by_thread(agent);
    work();
    let percent = |seconds: f64| 100.0 * seconds / start.elapsed().as_secs_f64();
    let shares =
        by_thread(agent).into_iter().map(|(name, time)| (percent(time - threads.get(&name).unwrap_or(&0.0)), name));
    let shares: Vec<_> =
        shares.filter(|share| share.0 >= 0.01).map(|(share, name)| format!("{name} {share:.2}")).collect();
    let rss = megabytes(agent, "VmRSS");
    let count = keyed_number(&agent.read_proc("status").unwrap(), "Threads").unwrap();
    let cpu = percent(cpu_seconds(agent) - before);
    println!("| {what} | {cpu:.2} | {rss:.1} | {:.1} | {count} | {} |", megabytes(agent, "VmHWM"), shares.join(", "));
    rss
}

fn come_and_go(group: &TestCgroup, count: usize, life: &str) {
    let script = format!("for i in $(seq {}); do for j in $(seq 50); do sleep {life} & done; wait; done", count / 50);
    assert!(group.wrap(Command::new("sh").args(["-c", &script])).status().unwrap().success());
}

pub fn run() {
    let scale: usize = std::env::var("AGENT_SCALE").map_or(1, |scale| scale.parse().unwrap());
    println!("| agent | % of a core | RSS, MB | peak RSS, MB | threads | % by thread |\n|---|---|---|---|---|---|");
    let group = TestCgroup::with_limit(16_384 * MIB);
    let folder = tempfile::tempdir().unwrap();
    let source = |name: &str| format!("{}/tests/programs/heaps/{name}", env!("CARGO_MANIFEST_DIR"));
    let command = |index: usize| match index % 10 {
        0 => group.wrap(&dotnet_command(RUNTIMES[index / 10 % 2], "Oom.Run")),
        1 => group.wrap(Command::new("python3").args([&source("many.py"), "10000"])),
        2 if index % 20 == 2 => group.wrap(Command::new("node").args([&source("many.js"), "10000"])),
        2 if index % 40 == 12 => group.wrap(Command::new("java").args(["-Xmx64m", &source("Many.java"), "10000"])),
        3 => group.wrap(Command::new("env").arg("LD_PRELOAD=libjemalloc.so.2").arg(Target::program()).arg("peak")),
        _ => group.wrap(Command::new(Target::program()).arg("peak")),
    };
    let targets: Vec<_> = (0..200 / scale).map(|index| Target::start(&mut command(index))).collect();
    let agent = start(&group, &folder, &[]);
    // The first window ends a minute after the attach, and the attaches take turns.
    measure("attaching, and the first minute", &agent.process, || {
        std::thread::sleep(Duration::from_secs(60));
        wait_until("every process has a file", || count_files(&folder) >= targets.len());
    });
    let quiet = format!("{} quiet processes of five runtimes and two allocators", targets.len());
    let before = measure(&quiet, &agent.process, || std::thread::sleep(Duration::from_secs(120 / scale.min(2) as u64)));
    let count = 10_000 / scale;
    let after = measure(&format!("and {count} short-lived ones"), &agent.process, || come_and_go(&group, count, "0.2"));
    agent.stop();
    drop(targets);

    // With no minimum age, those that a listing finds are attached to, and all that they took must be given back.
    let agent = start(&group, &folder, &["--min-age", "0"]);
    let rounds = ["first", "second"].map(|round| {
        let what = format!("`--min-age 0`, {round} {} short-lived", count / 10);
        measure(&what, &agent.process, || come_and_go(&group, count / 10, "2"))
    });
    println!(
        "\nRSS after the short-lived over before: {:.3}; second round over first: {:.3}",
        after / before,
        rounds[1] / rounds[0]
    );
    println!("{}", agent.stop().stderr.lines().rfind(|line| line.starts_with("finished")).unwrap());
}
