//! The reports, read by their real readers.

mod made;

use std::path::Path;
use std::process::Command;

use crate::support::*;

fn stdout_of(command: &mut Command) -> String {
    let output = command.output().expect("the program is installed; run scripts/test");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn pprof(file: &Path, options: &[&str]) -> String {
    stdout_of(Command::new(PPROF).arg("-symbolize=none").args(options).arg(file))
}

#[test]
fn pprof_reads_the_same_totals_and_the_build_id() {
    let Some(_machine) = alone() else { return };
    let run = Run::of_request(&mut Target::native(&["family"]), EXACT);
    let file = run.path().with_extension("pb.gz");
    let pprof = |options: &[&str]| pprof(&file, options);
    for (metric, sample_type) in [
        ("malloc-live", "inuse_space"),
        ("malloc-total", "alloc_space"),
        ("malloc-peak", "peak_space"),
        ("resident", "resident"),
    ] {
        run.report(&["--metric", metric, "-o", file.to_str().unwrap()]);
        let top = pprof(&["-top", "-unit=B"]);
        let total = format!("of {}B total", run.folded(metric).total());
        assert!(top.contains(&format!("Type: {sample_type}")) && top.contains(&total), "{total} in {top}");
    }
    run.report(&["-o", file.to_str().unwrap()]);
    assert!(pprof(&["-top", "-sample_index=inuse_objects", "-focus=by_calloc"]).contains("accounting for 100,"));
    let notes = stdout_of(Command::new("readelf").arg("-n").arg(Target::program()));
    let build_id = notes.split("Build ID: ").nth(1).unwrap().split_whitespace().next().unwrap();
    let raw = pprof(&["-raw"]);
    assert!(raw.contains(&format!("workloads {build_id}")) && raw.contains("thread:[workloads]"), "{raw}");
}

#[test]
fn json_has_the_promised_fields() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::native(&["peak"]);
    let run = Run::of_request(&mut target, &[EXACT, &["--label", "service=shop"]].concat());
    let json = run.json();
    let expected = serde_json::json!({
        "/version": 1,
        "/process/pid": target.process.pid(),
        "/process/comm": "workloads",
        "/recording/labels/service": "shop",
        "/findings": [],
        "/quality/lost_events": 0,
        "/quality/unnamed_managed_frames": 0,
        "/quality/malloc_mode": "probe",
        "/stacks/0/culprit": "holds_after_peak",
        "/stacks/0/value": 1_000_000,
    });
    for (path, value) in expected.as_object().unwrap() {
        assert_eq!(json.pointer(path), Some(value), "{path}");
    }
    assert!(json["quality"]["samples"].as_u64().unwrap() > 200 && json["quality"]["truncated_stacks"].is_u64());
    assert_eq!(run.folded_with(&["--where", "service=shop"]).total(), json["totals"]["malloc-live"]);
}

#[test]
fn a_time_range_holds_what_was_born_in_it() {
    let Some(_machine) = alone() else { return };
    let run = Run::of_request(&mut Target::native(&["phases"]), EXACT);
    let born = |range: &[&str]| ["early", "late"].map(|function| run.folded_with(range).sum(function));
    assert_eq!([born(&[]), born(&["--to", "2s"]), born(&["--from", "2s"])], [[7000, 9000], [7000, 0], [0, 9000]]);
    crate::errors::assert_fails(&memsampler(&["report", run.path().to_str().unwrap(), "--from", "1h"]), 1, "--from");
}

#[test]
fn a_hostile_name_stays_text() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::native(&["hostile"]);
    target.request();
    let run = Run::of_request(&mut target, EXACT);
    assert!(run.stdout.starts_with("a;b\\n\\u{1b}[2J\"<c>") && !(run.stdout.clone() + &run.stderr).contains('\x1b'));
    assert_eq!(run.json()["process"]["comm"], "a;b\n\x1b[2J\"<c>");
}

#[test]
fn a_terminal_gets_a_progress_line_and_a_pipe_does_not() {
    let Some(_machine) = shared() else { return };
    let target = Target::native(&["peak"]);
    let command = format!("stty cols 100 rows 40; '{MEMSAMPLER}' --pid {} --duration 1", target.pid());
    let screen = stdout_of(
        Command::new("script").args(["-qec", &command, "/dev/null"]).env("TERM", "xterm").env_remove("NO_COLOR"),
    );
    assert!(screen.contains("malloc not freed") && screen.contains("\x1b[1mworkloads"), "{screen:?}");
    assert_eq!(
        String::from_utf8(memsampler(&["--pid", &target.pid(), "--duration", "1"]).stderr).unwrap().lines().count(),
        1
    );
}

#[test]
fn a_recording_of_each_format_version_opens_with_its_totals() {
    let plain = (1..=memsampler_recording::FORMAT_VERSION).map(|version| version.to_string());
    // The second has a heap snapshot, raised events and spans.
    for version in plain.chain(["1-managed".to_owned()]) {
        let path = format!("{}/tests/recordings/version-{version}", env!("CARGO_MANIFEST_DIR"));
        let expected: serde_json::Value =
            serde_json::from_slice(&std::fs::read(format!("{path}.json")).unwrap()).unwrap();
        let output = memsampler(&["report", &format!("{path}.msrec"), "--format", "json"]);
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(output.stderr.is_empty());
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(report.pointer(field), Some(value), "version {version}, {field}");
        }
    }
}
