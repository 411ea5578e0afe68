//! What the command starts is judged too.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use super::*;

static LEAKY: LazyLock<PathBuf> = LazyLock::new(|| compile("leaky", "leaky", &[]));

/// `$0` in `script` is the program that leaks.
fn judge(script: &str, program: &std::path::Path) -> Output {
    memsampler(&[LIMIT, &["--", "sh", "-c", script, program.to_str().unwrap()]].concat())
}

/// On a stalled machine a process can leak some or all before it is held. That gives no verdict, and is tried again.
#[track_caller]
fn assert_judged(script: &str, program: &std::path::Path, status: i32, reason: &str) -> String {
    let output = (0..7).map(|_| judge(script, program)).find(|output| output.status.code() != Some(CANNOT_TELL));
    let output = output.unwrap_or_else(|| judge(script, program));
    let report = String::from_utf8_lossy(&output.stdout).into_owned();
    assert_verdict(output, status, reason);
    report
}

#[test]
fn a_leak_fails_however_its_process_was_started() {
    let Some(_machine) = alone() else { return };
    let scripts = [
        "$0 3000000; true",
        "timeout 60 $0 3000000; true",
        "$0 3000000 fork",
        "$0 3000000 spawn",
        "for i in 1 2 3; do $0 10000 & done; ($0 3000000 | cat) & wait",
    ];
    for script in scripts {
        let report = assert_judged(script, &LEAKY, LEAKED, "by drops_receipts");
        assert!(report.starts_with("leaky (pid") && report.contains("> drops_receipts"), "{script}: {report}");
    }
    let linked_in = compile("leaky", "leaky-static", &["-static"]);
    assert_judged("$0 3000000; true", &linked_in, LEAKED, "by drops_receipts");
    assert_judged("exec $0 3000000", &linked_in, LEAKED, "by drops_receipts");
    assert_judged("LD_PRELOAD=libjemalloc.so.2 $0 3000000; true", &LEAKY, LEAKED, "by drops_receipts");
}

#[test]
fn healthy_descendants_pass_and_unseen_ones_do_not() {
    let Some(_machine) = alone() else { return };
    assert_judged("$0 10000 fork; $0 10000 spawn | cat; (true)", &LEAKY, PASSED, "descendants passed too");
    let stripped = compile("leaky", "leaky-stripped", &["-static", "-s"]);
    // The reason depends on whether the program gets ahead of the attach, and either is right.
    assert_verdict(judge("$0 3000000; true", &stripped), CANNOT_TELL, "");
    assert_verdict(judge("sleep 4 >/dev/null 2>&1 &", &LEAKY), CANNOT_TELL, "still runs");
}

#[test]
fn a_saved_recording_never_passes_for_its_children() {
    let Some(_machine) = alone() else { return };
    let command = [LIMIT, &["--", "sh", "-c", "sleep 0.1; $0 3000000 fork; true", LEAKY.to_str().unwrap()]].concat();
    let record = || Sampler::record(&mut Command::new(MEMSAMPLER), &command).wait();
    let run = (0..5).map(|_| record()).find(|run| run.status.code() != Some(CANNOT_TELL)).unwrap();
    assert_eq!(run.status.code(), Some(LEAKED), "{}", run.stderr);
    let report = |path: &str| memsampler(&[&["report", path], LIMIT].concat());
    assert_verdict(report(run.path().to_str().unwrap()), CANNOT_TELL, "2 children");
    let line = run.stderr.lines().find(|line| line.contains(", the recording of pid")).unwrap();
    assert_verdict(report(line.strip_prefix("saved ").unwrap().split_once(',').unwrap().0), LEAKED, "drops_receipts");
}

#[test]
fn a_running_process_never_passes_for_children_that_are_left_out() {
    let Some(_machine) = shared() else { return };
    let target = Target::start(Command::new("sh").args(["-c", "(echo ready; cat); true"]));
    let options = ["--pid", &target.pid(), "--duration", "0.2", "--malloc", "probe", "--no-children"];
    let output = memsampler(&[LIMIT, &options].concat());
    assert_verdict(output, CANNOT_TELL, "had a child");
}
