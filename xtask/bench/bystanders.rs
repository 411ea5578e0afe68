//! What the hooks cost a process that nobody follows.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use memsampler_process::Process;
use rustix::process::Signal;

use crate::measure::{interleave, ratios, spread};
use crate::support::*;
use crate::twins::on_core;

/// A script that is running.
pub struct Bpftrace(Child, BufReader<ChildStdout>);

impl Bpftrace {
    pub fn start(script: &str) -> Self {
        let script = format!("{script} interval:ms:50 /!@up/ {{ @up = 1; printf(\"running\\n\"); }}");
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", "mount -t debugfs none /sys/kernel/debug; mount -t tracefs none /sys/kernel/tracing; exec bpftrace -B line \"$@\"", "sh"]);
        let mut child = command.args(["-e", &script]).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        assert!(output.by_ref().lines().any(|line| line.unwrap() == "running"), "bpftrace did not start");
        Self(child, output)
    }

    /// Ends it, and returns the maps that it prints.
    fn finish(&mut self) -> String {
        let _ = Process::open(self.0.id()).and_then(|process| process.signal(Signal::INT));
        let mut maps = String::new();
        let _ = (self.1.read_to_string(&mut maps), self.0.wait());
        maps
    }
}

impl Drop for Bpftrace {
    fn drop(&mut self) {
        self.finish();
    }
}

/// What `MEMSAMPLER_DISABLE` must say for each set of hooks.
const HOOKS: [(&str, &str); 2] = [("`mmap_lock`", ""), ("`sys_enter` and `sys_exit`", "lock-hook")];
const ROUNDS: usize = 15;
const SLICE: Duration = Duration::from_millis(200);
/// A hook on every system call has this long to use up its savings.
const SETTLING: Duration = Duration::from_millis(1500);

/// The rounds of work that a new copy of the busy program does in that time.
fn rounds_in(program: &Path, kind: &str, time: Duration) -> f64 {
    let mut bystander = Target::start(&mut on_core(0, Command::new(program).arg(kind)));
    let start = Instant::now();
    std::thread::sleep(time);
    bystander.request()[0] as f64 / start.elapsed().as_secs_f64()
}

/// A twin would pay as much as a bystander does, so here short slices with and without the hooks take turns. Stopping
/// memsampler as Ctrl-Z does takes off all hooks but those on fork, exec and exit.
pub fn run() {
    let program = compile("busy", "busy", &["-pthread"]);
    let followed = Target::native(&["peak"]);
    let kinds = ["syscalls", "switches", "mappings", "faults"];
    println!("| hooks | {} |\n|---|---|---|---|---|", kinds.join(" | "));
    for (name, disabled) in HOOKS {
        let mut command = Command::new(MEMSAMPLER);
        let sampler = Sampler::start(command.env("MEMSAMPLER_DISABLE", disabled).args(["--pid", &followed.pid()]));
        rounds_in(&program, "syscalls", SETTLING);
        let cells = kinds.map(|kind| {
            let results = interleave(ROUNDS, &[Signal::TSTP, Signal::CONT], |&signal| {
                sampler.process.signal(signal).unwrap();
                let is_stopped = || sampler.process.read_proc("stat").unwrap().contains(") T ");
                wait_until("memsampler has heard", || is_stopped() == (signal == Signal::TSTP));
                std::thread::sleep(SLICE / 4);
                rounds_in(&program, kind, SLICE)
            });
            spread(ratios(&results[0], &results[1], |rounds| *rounds), 3)
        });
        sampler.process.signal(Signal::CONT).unwrap();
        println!("| {name} | {} |", cells.join(" | "));
    }
}
