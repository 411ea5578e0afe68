//! The agent, on a cgroup that the test makes.

mod findings;
mod hung;
mod recorder;
mod settings;

use std::path::{Path, PathBuf};
use std::process::Command;

use memsampler_recording::Recording;

use crate::support::*;

/// The size of each of the hundred blocks that a request to the workload `peak` leaks.
const AFTER_PEAK: i64 = 10000;

/// Adds the arguments for an agent that follows `group`. It is quick about it, unless `options` say otherwise.
pub fn on_group<'a>(command: &'a mut Command, group: &TestCgroup, options: &[&str]) -> &'a mut Command {
    let quick = [["--min-age", "0"], ["--interval", "1s"]].into_iter().filter(|pair| !options.contains(&pair[0]));
    command.args(["agent", "--cgroup"]).arg(group.path()).args(quick.flatten()).args(options)
}

/// An agent that follows `group`, with windows of a second.
pub fn start_agent(group: &TestCgroup, options: &[&str]) -> Sampler {
    Sampler::start(on_group(&mut Command::new(MEMSAMPLER), group, options))
}

/// Waits for a line of the log that is about `target`, and has `words` in it.
fn wait_for_news(agent: &mut Sampler, target: &Target, words: &str) {
    let pid = format!("(pid {})", target.pid());
    agent.wait_for_lines(words, 1, |line| line.contains(&pid) && line.contains(words));
}

/// Waits until the probes on `target` are live.
pub fn wait_for_following(agent: &mut Sampler, target: &Target) {
    let end = format!("(pid {})", target.pid());
    agent.wait_for_lines(&end, 1, |line| line.starts_with("following ") && line.ends_with(&end));
}

fn roomy_group() -> TestCgroup {
    TestCgroup::with_limit(4096 * MIB)
}

fn native_in(group: &TestCgroup, arguments: &[&str]) -> Target {
    Target::start(&mut group.wrap(Command::new(Target::program()).args(arguments)))
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// The ordinary recordings of `target`, oldest first.
pub fn files_of(folder: &Path, target: &Target) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| text(path).ends_with(&format!("-{}.msrec", target.pid()))).collect();
    paths.sort();
    paths
}

fn label(path: &Path, key: &str) -> String {
    let recording = Recording::read(std::fs::File::open(path).unwrap()).unwrap();
    assert_eq!(recording.damage, None);
    recording.header.labels.into_iter().find(|label| label.key == key).map(|label| label.text).unwrap_or_default()
}

#[test]
fn follows_a_start_an_exec_and_an_exit_and_its_files_add_up() {
    let Some(_machine) = shared() else { return };
    let group = roomy_group();
    let folder = tempfile::tempdir().unwrap();
    let inner = group.child("inner");
    let outsider = Target::native(&["peak"]);
    let mut agent = start_agent(&group, &[EXACT, &["--output-dir", text(folder.path()), "--label", "zone=b"]].concat());
    let mut target = native_in(&inner, &["exec"]);
    wait_for_following(&mut agent, &target);
    let latest = |target: &Target| files_of(folder.path(), target).pop();
    wait_until("a first file", || latest(&target).is_some_and(|path| label(&path, "service") == "workloads"));
    target.send("");
    target.expect("ready");
    let sum = |path: &Path, metric| Folded::of(path, &["--metric", metric]).sum("holds_after_peak");
    // The program has executed /proc/self/exe. Its probes take a moment to find their place, so they may miss a request.
    wait_until("a file under the new name", || {
        latest(&target).is_some_and(|path| label(&path, "service") == "exe") || {
            target.request();
            std::thread::sleep(std::time::Duration::from_millis(200));
            false
        }
    });
    target.request();
    target.finish();
    wait_for_news(&mut agent, &target, "exited");
    let run = agent.stop();
    assert!(!run.stderr.contains(&format!("(pid {})", outsider.pid())), "{}", run.stderr);

    let files = files_of(folder.path(), &target);
    let last = latest(&target).unwrap();
    let allocated: i64 = files.iter().map(|path| sum(path, "malloc-total")).sum();
    assert!(allocated >= 100 * AFTER_PEAK && files.len() >= 2, "{allocated} in {files:?}");
    assert_eq!(sum(&last, "malloc-live"), allocated);
    assert!(inner.path().ends_with(label(&last, "cgroup").trim_start_matches('/')));
    let host = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    assert_eq!(["zone", "runtime", "host"].map(|key| label(&last, key)), ["b", "native", &host]);
}

#[test]
fn a_noisy_process_does_not_crowd_out_a_quiet_leaker() {
    let Some(_machine) = alone() else { return };
    let group = roomy_group();
    let folder = tempfile::tempdir().unwrap();
    let mut noisy = native_in(&group, &["busy", "1000", "600"]);
    let mut quiet = native_in(&group, &["peak"]);
    let mut agent = start_agent(&group, &["--output-dir", text(folder.path()), "--sample-interval", "0"]);
    [&noisy, &quiet].into_iter().for_each(|target| wait_for_following(&mut agent, target));
    noisy.send("");
    wait_for_news(&mut agent, &noisy, "bursts");
    quiet.request();
    let run = agent.stop();
    let live = Folded::of(&files_of(folder.path(), &quiet).pop().unwrap(), &["--metric", "malloc-live"]);
    assert_eq!(live.sum("holds_after_peak"), 100 * AFTER_PEAK, "{}", run.stderr);
}

#[test]
fn the_probes_return_once_a_process_is_quiet_again() {
    let Some(_machine) = alone() else { return };
    let group = roomy_group();
    let folder = tempfile::tempdir().unwrap();
    let mut target = native_in(&group, &["churn"]);
    let mut agent = start_agent(&group, &["--output-dir", text(folder.path()), "--max-overhead", "10"]);
    wait_for_following(&mut agent, &target);
    (0..6).for_each(|_| target.send(""));
    wait_for_news(&mut agent, &target, "bursts");
    wait_until("the probes are off", || !target.is_probed());
    (0..6).for_each(|_| drop(target.expect("done")));
    wait_until("the probes are on again", || target.is_probed());
    agent.stop();
}
