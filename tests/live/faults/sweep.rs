//! A fault at one step of the attach after another, which `stepper.c` counts by memsampler's system calls.
//!
//! Each run loads the eBPF programs, so only a few steps are taken unless `MEMSAMPLER_SWEEP` gives the stride. 1 takes all.

use std::fs::File;
use std::process::{Child, Stdio};

use memsampler_process::Process;
use serde_json::Value;
use tempfile::TempDir;

use super::*;

const SHIM: &[&str] = &["--malloc", "shim", "--sample-interval", "0"];
const EXPLAIN: &[&str] = &["explain"];
const GONE: &[&str] = &["exited", "no process has", "cannot read the memory map"];
const FAULTS: [&str; 6] = ["kill", "exit", "stop", "exec", "die", "reuse"];
/// Free in a new pid namespace.
const REUSED_PID: &str = "500";

static STEPPER: LazyLock<PathBuf> = LazyLock::new(|| compile("stepper", "stepper", &[]));
static SUCCESSOR: LazyLock<PathBuf> = LazyLock::new(|| compile("victim", "successor", &["-pthread", "-O2"]));

struct Stepped {
    child: Child,
    folder: TempDir,
    label: String,
}

impl Stepped {
    /// Returns once memsampler has attached or ended.
    fn start(mode: &[&str], fault: &str, step: usize, pid: &str) -> Self {
        let mut command = Command::new(if fault == "reuse" { Path::new("unshare") } else { &STEPPER });
        if fault == "reuse" {
            command.args(["--pid", "--fork", "--kill-child", "--mount-proc"]).arg(&*STEPPER);
        }
        command.args([&step.to_string(), fault, pid]).arg(&*VICTIM).arg(MEMSAMPLER).args(mode);
        let folder = tempfile::tempdir().unwrap();
        command.args(["--pid", pid, "--format", "json"]).current_dir(&folder);
        command.args(if mode == EXPLAIN { &[][..] } else { &["-o", "test.msrec"] });
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(folder.path().join(name)).unwrap());
        let child = command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().unwrap();
        let mut run = Self { child, folder, label: format!("{mode:?}, {fault} at step {step}") };
        wait_until(&run.label.clone(), || run.has_ended() || run.read("stderr").contains("attached to"));
        run
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// The number of steps, if the attach had fewer than the one for the fault.
    fn steps(&self) -> Option<usize> {
        self.read("stderr").lines().find_map(|line| line.strip_prefix("steps ")?.parse().ok())
    }

    fn interrupt(&self) {
        if self.read("stderr").contains("attached to") {
            let _ = Process::open(self.child.id()).and_then(|process| process.signal(Signal::INT));
        }
    }

    /// The report, unless there is an error instead, which must have one of `causes`.
    fn outcome(&mut self, causes: &[&str]) -> Option<Value> {
        wait_until(&self.label.clone(), || self.has_ended());
        let stderr = self.read("stderr");
        let code = self.child.wait().unwrap().code();
        let last = stderr.lines().last().unwrap_or_default();
        let is_explained = last.starts_with("error: ") && causes.iter().any(|cause| last.contains(cause));
        assert!(!stderr.contains("panicked") && (code == Some(0) || code == Some(1) && is_explained), "{code:?}");
        (code == Some(0)).then(|| serde_json::from_str(&self.read("stdout")).unwrap())
    }

    fn folded(&self, options: &[&str]) -> Folded {
        Folded::of(&self.folder.path().join("test.msrec"), options)
    }
}

impl Drop for Stepped {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        println!("{}: {}", self.label, self.read("stderr").replace('\n', " | "));
    }
}

fn try_reuse(mode: &[&str], step: usize) {
    let mut run = Stepped::start(mode, "reuse", step, REUSED_PID);
    if let Some(report) = run.steps().is_none().then(|| run.outcome(GONE)).flatten() {
        assert_eq!(report["process"]["comm"], "victim");
        for metric in ["reserved", "resident", "malloc-total"].into_iter().filter(|_| mode != EXPLAIN) {
            assert_eq!(run.folded(&["--metric", metric, "--where", "thread=stranger"]).total(), 0);
        }
    }
}

fn try_fault(mode: &[&str], fault: &str, step: usize) {
    let mut target = Target::start(Command::new(&*VICTIM).arg(&*SUCCESSOR));
    target.request();
    let mut run = Stepped::start(mode, fault, step, &target.pid());
    match fault {
        // The number of steps varies a little with how long the shim has to wait.
        _ if run.steps().is_some() => run.interrupt(),
        "kill" | "exit" => {
            let report = run.outcome(GONE).filter(|_| mode != EXPLAIN);
            assert!(report.is_none_or(|report| !report["process"]["exited"].is_null()));
            return assert_eq!(target.finish().code(), (fault == "exit").then_some(3));
        }
        "stop" => {
            run.interrupt();
            assert!(run.outcome(&["stopped", "try again"]).is_some() || mode == SHIM);
            wait_until("the target is still stopped", || target.process.status().unwrap().stopped);
            target.process.signal(Signal::CONT).unwrap();
        }
        "exec" => {
            target.expect("ready");
            target.request();
            run.interrupt();
            let report = run.outcome(if mode == EXACT { &[] } else { &["try again"] });
            if let Some(report) = report.filter(|_| mode != EXPLAIN) {
                let mapped = run.folded(&["--metric", "reserved"]);
                assert_eq!((&report["process"]["comm"], mapped.total()), (&"successor".into(), reserved(&target)));
                assert_eq!(mapped.through(&["main", "serve", "leaks", "reserves"]).total(), MIB);
                // After an exec that came last of all, the shim takes a moment to follow.
                assert!(run.folded(&["--metric", "malloc-live"]).sum("leaks") == LEAK || mode == SHIM);
            }
        }
        _ => {}
    }
    // A shim that was being loaded leaves its trampoline in the spare bytes after the C library's code.
    let may_leave_bytes = mode == SHIM && fault == "die";
    wait_until("memsampler and its probes are gone", || run.has_ended() && (may_leave_bytes || !target.is_probed()));
    assert_unharmed(target);
}

/// `quick` gives the faults for a short run, each with how far into the attach it comes, in percent.
fn sweep(mode: &[&str], quick: &[(&str, usize)]) {
    let Some(_machine) = shared() else { return };
    let target = victim();
    let steps = Stepped::start(mode, "kill", 0, &target.pid()).steps().unwrap();
    assert!(steps > 15, "{steps}");
    let points: Vec<(&str, usize)> = match std::env::var("MEMSAMPLER_SWEEP").map(|stride| stride.parse().unwrap()) {
        Ok(stride) => {
            let steps_of = |(first, fault)| (1 + first % stride..=steps).step_by(stride).map(move |step| (fault, step));
            FAULTS.into_iter().enumerate().flat_map(steps_of).collect()
        }
        Err(_) => quick.iter().map(|&(fault, percent)| (fault, steps * percent / 100)).collect(),
    };
    for (fault, step) in points {
        if fault == "reuse" { try_reuse(mode, step) } else { try_fault(mode, fault, step) }
    }
}

#[test]
fn during_the_attach_of_probes() {
    sweep(EXACT, &[("exec", 40), ("reuse", 40)]);
}

#[test]
fn during_the_attach_of_the_shim() {
    sweep(SHIM, &[("kill", 45), ("stop", 35), ("exec", 40), ("die", 45)]);
}

#[test]
fn during_explain() {
    sweep(EXPLAIN, &[("kill", 40), ("exit", 20), ("stop", 30), ("exec", 10), ("exec", 40), ("reuse", 30)]);
}
