//! Node, Python, Go, and the runtimes that give names only in a file.

mod dotnet;
mod files;
mod holders;
mod node;
mod others;
mod python;
mod tracebacks;

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{EXACT, Folded, MIB, Run, Target};

/// What each program leaks for one request, in 64 blocks.
const LEAKED: i64 = 4 * MIB;

fn program(name: &str) -> String {
    format!("{}/tests/programs/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Runs a compiler, and returns the path of its output.
fn build(name: &str, compile: impl FnOnce(&Path) -> Command) -> PathBuf {
    let output = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    assert!(compile(&output).status().unwrap().success(), "{name} does not build");
    output
}

/// Records one request, sees the program exit well, and removes the files that its runtime leaves in `/tmp`.
fn record(mut target: Target, options: &[&str]) -> (Run, Vec<i64>) {
    let sampler = crate::support::Sampler::attach(&target, options);
    let answer = target.request();
    let run = sampler.stop();
    assert!(target.finish().success());
    tidy(&target.pid());
    (run, answer)
}

fn tidy(pid: &str) {
    let _ = [format!("/tmp/perf-{pid}.map"), format!("/tmp/jit-{pid}.dump")].map(std::fs::remove_file);
}

fn record_exactly(command: &mut Command) -> Run {
    record(Target::start(command), EXACT).0
}

/// The bytes of the stacks in which `frames` come in this order, perhaps with the runtime's own between them.
fn sum_in_order(folded: &Folded, frames: &[&str]) -> i64 {
    folded.sum_where(|stack| {
        let mut rest = stack.iter();
        frames.iter().all(|frame| rest.any(|found| found == frame)) && !stack[0].starts_with('[')
    })
}

fn warnings(run: &Run) -> Vec<&str> {
    run.stderr.lines().filter(|line| line.starts_with("warning")).collect()
}

#[track_caller]
fn assert_warns_once(run: &Run, words: &str) {
    assert!(matches!(warnings(run)[..], [line] if line.contains(words)), "no {words:?} in:\n{}", run.stderr);
}

/// The text report must put this first among the places that hold memory from malloc.
#[track_caller]
fn assert_culprit(run: &Run, place: &str) {
    let first = run.stdout.lines().skip_while(|line| !line.starts_with("malloc-live")).nth(1);
    assert!(first.is_some_and(|line| line.contains(&format!("> {place}  ("))), "{}", run.stdout);
}

fn runtime(run: &Run) -> String {
    run.json()["process"]["runtime"].as_str().unwrap().to_owned()
}

fn stdout_of(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stdout).unwrap().trim().to_owned()
}
