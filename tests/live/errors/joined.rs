//! Files that were joined with `cat` are never read in part without a word.

use std::process::Output;

use super::assert_fails;
use crate::support::*;

const RECORDING: &[u8] = include_bytes!("../../recordings/version-1.msrec");

fn report_on(parts: &[&[u8]], options: &[&str]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, parts.concat()).unwrap();
    memsampler(&[&["report", file.path().to_str().unwrap()], options].concat())
}

#[track_caller]
fn assert_split_after(first: &[u8], second: &[u8]) {
    let remedy = format!("`head -c {}` and `tail -c +{}`", first.len(), first.len() + 1);
    assert_fails(&report_on(&[first, second], &[]), 1, &remedy);
}

#[test]
fn recordings_are_refused_with_the_place_to_split_them_also_if_the_first_was_cut_short() {
    for missing in [0, 1, 17, 30, RECORDING.len() / 2] {
        assert_split_after(&RECORDING[..RECORDING.len() - missing], RECORDING);
    }
    assert_split_after(RECORDING, &report_on(&[RECORDING], &["--format", "pprof"]).stdout);
}

#[test]
fn traces_are_refused_in_the_same_way() {
    let Some(version) = runtimes().last() else { return };
    let (_folder, path) = nettrace(version, "Managed.Raising", "Shop-Legacy:0x1:5", |target| drop(target.request()));
    let trace = std::fs::read(path).unwrap();
    assert_split_after(&trace, &trace);
    assert_split_after(&trace[..trace.len() / 2], &trace);
    assert_split_after(&trace, RECORDING);
    assert_split_after(RECORDING, &trace);
}

#[test]
fn profiles_are_refused_with_the_way_to_merge_them() {
    let profile = report_on(&[RECORDING], &["--format", "pprof"]).stdout;
    assert_fails(&report_on(&[&profile, &profile], &[]), 1, "several pprof files joined together");
}

#[test]
fn text_after_a_recording_is_pointed_out_and_hides_no_second_one() {
    let text = report_on(&[RECORDING], &[]).stdout;
    let output = report_on(&[RECORDING, &text], &["--format", "folded"]);
    assert_eq!(output.stdout, report_on(&[RECORDING], &["--format", "folded"]).stdout);
    assert!(String::from_utf8_lossy(&output.stderr).contains(&format!("ends at byte {}", RECORDING.len())));
    assert_split_after(&[RECORDING, &text].concat(), RECORDING);
}
