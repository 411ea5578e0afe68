//! Judges the corpus's recordings with today's rules. It needs no root.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::path::Path;

use memsampler_corpus::{Report, case, judge, recordings};

/// Says how the recording does worse than `answers.toml` notes, if it does.
fn regression(recording: &Path) -> Option<String> {
    let case = case(recording.file_stem().unwrap().to_str().unwrap()).unwrap();
    let report = Report::replay(Path::new(env!("CARGO_BIN_EXE_memsampler")), recording).unwrap();
    let judgement = judge(&case, &report);
    let notes = judgement.notes.join("; ");
    let is_worse = judgement.grade < case.replayed;
    is_worse.then(|| format!("{} was {} and is {}: {notes}", case.name, case.replayed, judgement.grade))
}

#[test]
fn no_recording_is_judged_worse_than_noted() {
    let paths: Vec<_> = std::fs::read_dir(recordings()).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    let regressions: Vec<_> = paths.iter().filter_map(|path| regression(path)).collect();
    assert!(regressions.is_empty(), "{}", regressions.join("\n"));
}

#[test]
fn the_stacks_in_json_blame_a_wrappers_caller_as_the_finding_does() {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_memsampler"));
    command.arg("report").arg(recordings().join("c-wrapper.msrec")).args(["--format", "json"]);
    let report: serde_json::Value = serde_json::from_slice(&command.output().unwrap().stdout).unwrap();
    let culprit = report["stacks"][0]["culprit"].as_str().unwrap();
    assert_eq!(report["findings"][0]["culprit"], culprit);
    assert!(case("c-wrapper").unwrap().functions.iter().any(|function| function == culprit), "{culprit}");
}
