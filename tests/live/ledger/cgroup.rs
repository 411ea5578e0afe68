//! The ledger closes on the cgroup's usage and working set, in the version that this machine has.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use memsampler_process::keyed_number;
use serde_json::Value;

use super::programs::compiled;
use crate::support::*;

const LIMIT: i64 = 600 * MIB;

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| compiled("charges"));

fn start(group: &TestCgroup, arguments: &[&str]) -> Target {
    Target::start(&mut group.wrap(Command::new(&*PROGRAM).args(arguments)))
}

/// The usage and the working set, computed as the kubelet does.
fn as_kubernetes_sees(group: &TestCgroup) -> [i64; 2] {
    let read = |name| std::fs::read_to_string(group.path().join(name));
    let usage: i64 = read("memory.current").or(read("memory.usage_in_bytes")).unwrap().trim().parse().unwrap();
    let stat = read("memory.stat").unwrap();
    let inactive = keyed_number(&stat, "total_inactive_file").or(keyed_number(&stat, "inactive_file")).unwrap();
    [usage, usage - inactive as i64]
}

fn charge(report: &Value, owner: &str, field: &str) -> i64 {
    let owners = report["ledger"]["cgroup"]["owners"].as_array().unwrap();
    owners.iter().find(|one| one["owner"] == owner).unwrap()[field].as_i64().unwrap()
}

/// Explains a program that has made a charge, and checks that both columns close. Gives the charge's bytes too.
fn explained(arguments: &[&str]) -> (Value, i64) {
    let group = TestCgroup::with_limit(LIMIT);
    let target = start(&group, arguments);
    let mut report = Value::Null;
    // The kernel's statistics may lag by two seconds.
    wait_until("the report agrees with the kernel", || {
        report = explain(&target);
        let found = ["usage", "working_set"].map(|field| report["ledger"]["cgroup"][field].as_i64().unwrap());
        let agrees = found.iter().zip(as_kubernetes_sees(&group)).all(|(found, kernel)| (found - kernel).abs() < MIB);
        agrees && charge(&report, "other", "usage").abs() < 4 * MIB
    });
    let cgroup = &report["ledger"]["cgroup"];
    for field in ["usage", "working_set"] {
        let owners = cgroup["owners"].as_array().unwrap();
        assert_eq!(owners.iter().map(|owner| owner[field].as_i64().unwrap()).sum::<i64>(), cgroup[field], "{cgroup}");
    }
    (report, target.greeting[0])
}

fn summary_of<'a>(report: &'a Value, kind: &str) -> &'a str {
    assert_eq!(report["findings"][0]["kind"], kind, "{}", report["ledger"]["cgroup"]);
    report["findings"][0]["summary"].as_str().unwrap()
}

#[test]
fn tmpfs_and_pipes_are_in_the_working_set() {
    let Some(_machine) = shared() else { return };
    for (program, owner, kind) in [("tmpfs", "tmpfs", "page-cache"), ("pipes", "kernel", "kernel-memory")] {
        let (report, bytes) = explained(&[program]);
        assert_near(charge(&report, owner, "working_set"), bytes, 5, owner);
        assert!(summary_of(&report, kind).contains("in the working set"));
    }
}

#[test]
fn cached_files_enter_the_working_set_when_they_are_read_again() {
    let Some(_machine) = shared() else { return };
    for program in ["written", "reread"] {
        let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (report, bytes) = explained(&[program, file.path().to_str().unwrap()]);
        let cached = charge(&report, "page-cache", "usage");
        assert!(cached <= bytes + 4 * MIB && report["ledger"]["cgroup"]["undroppable"].as_i64().unwrap() < 12 * MIB);
        // A machine that is short of memory may have dropped some, and with multi-generational LRU a read activates none.
        if cached >= bytes {
            let is_active = charge(&report, "page-cache", "working_set") > bytes / 2;
            assert_eq!(summary_of(&report, "page-cache").contains("evicts"), is_active);
            assert!(program == "reread" || !is_active);
        }
    }
}

#[test]
fn sockets_are_an_owner_in_version_2() {
    let Some(_machine) = shared() else { return };
    let (report, bytes) = explained(&["sockets"]);
    let expected = if report["ledger"]["cgroup"]["version"] == 2 { bytes..2 * bytes } else { 0..1 };
    assert!(expected.contains(&charge(&report, "sockets", "usage")), "{bytes}: {}", report["ledger"]["cgroup"]);
}

#[test]
fn growth_outside_the_process_has_a_rate_and_a_time_left() {
    let Some(_machine) = shared() else { return };
    let group = TestCgroup::with_limit(LIMIT);
    let target = start(&group, &["growing-tmpfs"]);
    let run = Sampler::attach(&target, &["--duration", "12s", "--malloc", "off"]).wait();
    let report = run.json();
    let number = |field: &str| report["ledger"]["cgroup"][field].as_f64().unwrap() as i64;
    assert!(summary_of(&report, "page-cache").contains("tmpfs"));
    assert_near(number("bytes_per_second"), 4 * MIB, 25, "the rate");
    assert_near(number("seconds_to_limit"), (LIMIT - number("tmpfs")) / (4 * MIB), 35, "the time left");
    let text = run.report(&[]);
    assert!(
        ["its cgroup ", "  tmpfs ", "  time left "].iter().all(|start| text.contains(&format!("\n{start}"))),
        "{text}"
    );
}

#[test]
fn a_group_without_a_limit_is_shown_beneath_the_one_that_has_it() {
    let Some(_machine) = shared() else { return };
    let pod = TestCgroup::with_limit(LIMIT);
    // In version 2 a group's children have no accounts of their own until it says so.
    let _ = std::fs::write(pod.path().join("cgroup.subtree_control"), "+memory");
    let [container, sidecar] = ["container", "sidecar"].map(|name| pod.child(name));
    let _neighbour = start(&sidecar, &["tmpfs"]);
    let target = start(&container, &["sockets"]);
    let report = explain(&target);
    let cgroup = &report["ledger"]["cgroup"];
    assert!(cgroup["own"]["path"].as_str().unwrap().ends_with("/container") && cgroup["limit"] == LIMIT, "{cgroup}");
    assert_eq!(cgroup["own"]["processes"], 1);
    assert_near(
        cgroup["usage"].as_i64().unwrap() - cgroup["own"]["usage"].as_i64().unwrap(),
        80 * MIB,
        8,
        "the sidecar",
    );
    assert_eq!(report["findings"], serde_json::json!([]));
}
