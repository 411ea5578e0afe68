//! Files and lines of managed frames.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use memsampler_recording::Recording;
use memsampler_recording::schema::Metric;

use crate::support::*;

const SOURCE: &str = include_str!("../../programs/dotnet/Lines.cs");

/// Runs `Lines.Run` from copies of these built files.
fn record(version: u32, files: &[&str]) -> Run {
    let folder = tempfile::tempdir().unwrap();
    for file in ["app/Shop.runtimeconfig.json"].iter().chain(files) {
        std::fs::copy(samples(version).join(file), folder.path().join(Path::new(file).file_name().unwrap())).unwrap();
    }
    let mut command = Command::new(samples(version).join("root/dotnet"));
    Run::of_request(&mut Target::start(command.arg(folder.path().join("Shop.dll")).arg("Lines.Run")), EXACT)
}

/// For each call of `Mark`: the line that the program says it is on, and the caller's name, file and line.
fn calls(run: &Run) -> BTreeSet<(u32, String, String, u32)> {
    let recording = Recording::read(std::fs::File::open(run.path()).unwrap()).unwrap();
    let changes =
        recording.processes.values().flat_map(|process| &process.intervals).flat_map(|interval| &interval.changes);
    let mut calls = BTreeSet::new();
    for changes in changes.filter(|changes| changes.metric() == Metric::MallocTotal) {
        for ((&stack, bytes), samples) in changes.stacks.iter().zip(&changes.values).zip(&changes.samples) {
            let frames: Vec<_> = recording.tables.stack(stack).collect();
            // The runtime allocates too while it prepares a call, but from frames of its own.
            let Some(depth) = frames.iter().position(|frame| frame.name == "Shop.Lines.Mark(int)") else { continue };
            let is_runtime = |frame: &&_| {
                recording.tables.module_of(frame).is_some_and(|module| module.path.ends_with("libcoreclr.so"))
            };
            if !frames[..depth].iter().any(is_runtime) && bytes % (samples * 1000) == 0 {
                let caller = frames[depth + 1];
                calls.insert(((bytes / samples / 1000) as u32, caller.name.clone(), caller.file.clone(), caller.line));
            }
        }
    }
    calls
}

#[track_caller]
fn assert_true_lines(run: &Run) {
    let mut visits = BTreeMap::new();
    for (truth, name, file, line) in calls(run) {
        let may_be_lost = SOURCE.lines().nth(truth as usize - 1).unwrap().ends_with("// May be lost.");
        let is_true = line == truth && file.ends_with("/Lines.cs");
        assert!(is_true || (may_be_lost && line == 0), "line {truth} of {name} is given as {file}:{line}");
        *visits.entry(truth).or_insert(0) += 1;
    }
    let marks = (1..).zip(SOURCE.lines()).filter(|(_, line)| line.contains("Lines.Mark()"));
    assert_eq!(visits, marks.map(|(number, _)| (number, 2)).collect(), "each is compiled before and after the attach");
}

#[test]
fn a_pdb_beside_the_assembly_gives_the_true_lines() {
    on_each_runtime(|version| {
        let run = record(version, &["app/Shop.dll", "app/Shop.pdb"]);
        assert_true_lines(&run);
        assert!(run.report(&["--metric", "malloc-total"]).contains("Shop.Lines.Mark(int)  Lines.cs:"));
        assert!(!run.report(&["--metric", "malloc-total", "--format", "folded"]).contains("Lines.cs"));
    });
}

#[test]
fn so_does_an_embedded_one_even_beside_a_stale_file() {
    on_each_runtime(|version| assert_true_lines(&record(version, &["embedded/Shop.dll", "stale/Shop.pdb"])));
}

#[test]
fn a_pdb_from_another_build_gives_a_warning_and_no_lines() {
    on_each_runtime(|version| {
        let run = record(version, &["app/Shop.dll", "stale/Shop.pdb"]);
        let calls = calls(&run);
        assert!(calls.len() > 30 && calls.iter().all(|(_, _, file, line)| file.is_empty() && *line == 0), "{calls:?}");
        assert_eq!(run.stderr.matches("Shop.pdb is from another build").count(), 1, "{}", run.stderr);
    });
}

#[test]
fn a_single_file_program_has_its_pdb_beside_it() {
    on_each_runtime(|version| {
        // A link, since the program is large, and a file that was just written may be busy.
        let folder = tempfile::tempdir_in(samples(version)).unwrap();
        std::fs::hard_link(samples(version).join("single/Shop"), folder.path().join("Shop")).unwrap();
        std::fs::hard_link(samples(version).join("app/Shop.pdb"), folder.path().join("Shop.pdb")).unwrap();
        let mut target = Target::start(Command::new(folder.path().join("Shop")).arg("Lines.Run"));
        assert_true_lines(&Run::of_request(&mut target, EXACT));
    });
}
