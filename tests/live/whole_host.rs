//! What only the test VM may do or is sure to have: a whole host, version 2 cgroups, and huge pages everywhere.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use memsampler_process::keyed_number;

use crate::agent::wait_for_following;
use crate::support::*;

pub fn is_in_vm() -> bool {
    std::env::var_os("MEMSAMPLER_TEST_VM").is_some() || skip::<()>("it is for `cargo xtask vm`").is_some()
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn the_agent_finds_a_leak_anywhere_on_the_host_and_keeps_its_oom_kill() {
    let Some(_machine) = alone().filter(|_| is_in_vm()) else { return };
    let group = TestCgroup::with_limit(32 * MIB);
    let folder = tempfile::tempdir().unwrap();
    assert!(group.path().join("memory.max").exists());
    let mut target = Target::start(&mut group.wrap(Command::new(Target::program()).arg("peak")));
    let bystander = Target::native(&["peak"]);
    let mut command = Command::new(MEMSAMPLER);
    let mut agent =
        Sampler::start(command.args(["agent", "--min-age", "0", "--output-dir"]).arg(folder.path()).args(EXACT));
    [&target, &bystander].into_iter().for_each(|target| wait_for_following(&mut agent, target));
    (0..3).for_each(|_| drop(target.request()));
    std::fs::write(group.path().join("memory.max"), "0").unwrap();
    assert_eq!(target.finish().signal(), Some(libc::SIGKILL));
    let line = agent.wait_for_lines("the recording's path", 1, |line| line.starts_with("kept "));
    let path = Path::new(line.split_once("memsampler report ").unwrap().1);
    agent.stop();
    assert_eq!(Folded::of(path, &["--metric", "malloc-live"]).sum("holds_after_peak"), 3 * 100 * 10_000);
    assert!(report(path, &[]).contains("OOM"));
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn the_ledger_closes_with_huge_pages_and_knows_a_version_2_limit() {
    let Some(_machine) = shared().filter(|_| is_in_vm()) else { return };
    let group = TestCgroup::with_limit(512 * MIB);
    let mut target = Target::start(&mut group.wrap(Command::new(Target::program()).arg("huge")));
    let run = Run::of_request(&mut target, &["--malloc", "off"]);
    let kernel = |key| keyed_number(&target.process.read_proc("smaps_rollup").unwrap(), key).unwrap() as i64;
    assert!(std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap().contains("[always]"));
    assert_near(run.folded("resident").total(), kernel("Rss"), 1, "resident");
    let report = run.json();
    assert!(kernel("AnonHugePages") >= 32 * MIB);
    let owners = report["ledger"]["owners"].as_array().unwrap();
    let huge: i64 = owners.iter().map(|owner| owner["huge_pages"].as_i64().unwrap()).sum();
    assert_eq!(huge, kernel("AnonHugePages"));
    crate::ledger::assert_closes(&report);
    assert_eq!(report["ledger"]["cgroup"]["limit"], 512 * MIB);
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn doctor_names_the_fallbacks_of_an_older_kernel() {
    let Some(_machine) = shared().filter(|_| is_in_vm()) else { return };
    let output = memsampler(&["doctor"]);
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}");
    for (verdict, subject) in [("ok", "hooks"), ("ok", "uprobes"), ("warn", "lock hook"), ("warn", "uprobe sessions")] {
        assert!(text.lines().any(|line| line.starts_with(&format!("{verdict:<5} {subject} "))), "{subject} in {text}");
    }
}
