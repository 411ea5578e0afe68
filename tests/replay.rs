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
