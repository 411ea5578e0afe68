//! One budget covers every hook, and children and filtered processes pay nothing.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::faults::LEAK;
use crate::ledger::owner;
use crate::support::*;

static BUSY: LazyLock<PathBuf> = LazyLock::new(|| compile("busy", "busy", &["-pthread"]));

/// Records the busy program until memsampler has said `words`, and for `seconds` more. It is idle at the end.
fn record_overrun(kind: &str, words: &str, seconds: u64) -> (Target, Run) {
    let mut target = Target::start(Command::new(&*BUSY).arg(kind));
    let mut sampler = Sampler::attach(&target, &[]);
    sampler.wait_for_lines(words, 1, |line| line.contains(words));
    std::thread::sleep(std::time::Duration::from_secs(seconds));
    target.request();
    (target, sampler.stop())
}

fn mapped_bytes(target: &Target) -> i64 {
    target.process.maps().unwrap().iter().map(|mapping| mapping.size() as i64).sum()
}

#[test]
fn a_loop_of_mapping_calls_is_sampled_and_the_totals_stay_right() {
    let Some(_machine) = alone() else { return };
    let (target, run) = record_overrun("mappings", "mapping calls are now watched in short bursts", 6);
    let report = run.json();
    assert!(report["quality"]["mappings_unwatched_seconds"].as_f64().unwrap() > 3.0, "{}", report["quality"]);
    assert!(run.stdout.contains("mapping calls were not watched"), "{}", run.stdout);
    assert_eq!(run.folded("reserved").total(), mapped_bytes(&target));
    assert_near(run.folded("resident").total(), report["ledger"]["rss"].as_i64().unwrap(), 1, "resident");
    assert!(owner(&report, "other-mmap", "resident") > 10 * MIB);
    let finding = &report["findings"][0];
    assert!(finding["kind"] == "native-leak" && finding["summary"].as_str().unwrap().contains("protects"), "{finding}");
}

#[test]
fn a_loop_of_page_faults_is_sampled_too() {
    let Some(_machine) = alone() else { return };
    let (_target, run) = record_overrun("faults", "page faults come too fast", 1);
    assert!(run.json()["quality"]["faults_unwatched_seconds"].as_f64().unwrap() > 0.0);
    assert_near(run.folded("resident").total(), run.json()["ledger"]["rss"].as_i64().unwrap(), 1, "resident");
}

#[test]
fn a_hook_on_every_system_call_keeps_to_the_budget_for_the_target_and_for_bystanders() {
    let Some(_machine) = alone() else { return };
    let busy = Target::start(Command::new(&*BUSY).arg("syscalls"));
    for target in [&busy, &Target::native(&["peak"])] {
        let mut command = Command::new(MEMSAMPLER);
        let mut sampler = Sampler::record(command.env("MEMSAMPLER_DISABLE", "lock-hook"), &["--pid", &target.pid()]);
        sampler.wait_for_message("warning: the hooks on system calls cost more");
        std::thread::sleep(std::time::Duration::from_millis(400));
        assert!(sampler.stop().json()["quality"]["mappings_unwatched_seconds"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn no_thread_of_the_target_gets_a_perf_event() {
    let Some(_machine) = shared() else { return };
    let sampler = |threads: &str| {
        let mut command = Command::new("python3");
        let script = "import sys, threading
for _ in range(int(sys.argv[1])): threading.Thread(target=threading.Event().wait, daemon=True).start()
print('ready', flush=True); sys.stdin.read()";
        let target = Target::start(command.args(["-c", script, threads]));
        let sampler = Sampler::attach(&target, &["--cpu", "--malloc", "off"]);
        let files = std::fs::read_dir(sampler.process.proc_path("fd")).unwrap();
        let links = files.filter_map(|file| std::fs::read_link(file.ok()?.path()).ok());
        links.filter(|link| link.to_string_lossy().contains("perf_event")).count()
    };
    let events = sampler("0");
    assert!(events > 0 && sampler("20") == events);
}

#[test]
fn each_forked_child_is_rid_of_the_breakpoints() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::native(&["fork"]);
    let sampler = Sampler::attach(&target, EXACT);
    // Each child waits until its malloc is clean. The sweep that comes once a second would be too slow for so many.
    let mut children = 0;
    wait_until("200 children have been cleared", || {
        assert_eq!(target.request()[0], 0, "the child's status");
        children += 1;
        children == 200
    });
    assert!(target.is_probed());
    sampler.stop();
}

fn without_return_probes() -> Command {
    let mut command = Command::new(MEMSAMPLER);
    command.env("MEMSAMPLER_DISABLE", "return-probes");
    command
}

#[test]
fn a_filter_that_comes_after_the_attach_meets_no_return_probe() {
    let Some(_machine) = shared() else { return };
    let program = compile("returns", "returns", &[]);
    let hijacked_under = |command: &mut Command| {
        let mut target = Target::start(&mut Command::new(&program));
        let sampler = Sampler::record(command, &[&["--pid", &target.pid()], EXACT].concat());
        let hijacked = target.request()[0];
        assert_eq!(sampler.stop().folded("malloc-live").sum("leaks"), LEAK);
        assert!(target.finish().success());
        hijacked
    };
    assert_eq!(hijacked_under(&mut without_return_probes()), 0);
    // Whichever way this kernel needs, the process lives.
    assert!(hijacked_under(&mut Command::new(MEMSAMPLER)) <= 1);
}

#[test]
fn every_entry_point_is_exact_without_return_probes() {
    // Another test's probes on the C library would put return probes into this target too.
    let Some(_machine) = alone() else { return };
    let mut target = Target::native(&["family"]);
    let sampler = Sampler::record(&mut without_return_probes(), &[&["--pid", &target.pid()], EXACT].concat());
    target.request();
    let run = sampler.stop();
    assert!(!run.stderr.contains("warning"), "{}", run.stderr);
    crate::malloc::assert_family_is_exact(&run);
}
