//! Files and lines of ReadyToRun code, against the runtime's own stack traces.

use std::collections::BTreeMap;

use memsampler_facts::FrameKind;
use memsampler_recording::Recording;
use memsampler_recording::schema::{Frame, Metric};

use crate::support::*;

/// One of the library's frames: its place as the runtime gives it, and as memsampler does.
#[derive(Debug)]
struct Compared {
    truth: String,
    frame: Frame,
}

impl Compared {
    fn place(&self) -> String {
        format!("{}:{}", self.frame.file, self.frame.line)
    }
}

/// Runs `Precompiled.Run` with its PDB in this place, and gives each distinct frame that is in the library's image.
fn record(version: u32, pdb: &str, rundown: &str) -> (Run, Vec<Compared>) {
    let sdks = std::fs::read_dir(samples(version).join("root/sdk")).unwrap().map(|entry| entry.unwrap());
    let mut own = sdks.filter(|sdk| sdk.file_name().to_string_lossy().starts_with(&format!("{version}.")));
    let library = own.next().unwrap().path().join("FSharp/FSharp.Core.dll");
    let folder = tempfile::tempdir().unwrap();
    let mut target = Target::start(dotnet_command(version, "Precompiled.Run").arg(library).arg(folder.path()).arg(pdb));
    let run = Run::of_request(
        &mut target,
        &[EXACT, &["--no-contents", "--min-size", "1000000", "--rundown", rundown]].concat(),
    );

    let truth = std::fs::read_to_string(folder.path().join("truth")).unwrap();
    let truth: BTreeMap<i64, Vec<&str>> =
        (1_000_000..).zip(truth.lines().map(|line| line.split_terminator('\t').collect())).collect();
    let recording = Recording::read(std::fs::File::open(run.path()).unwrap()).unwrap();
    let intervals = recording.processes.values().flat_map(|process| &process.intervals);
    let changes = intervals.flat_map(|interval| &interval.changes);
    let mut compared = BTreeMap::new();
    for changes in changes.filter(|changes| changes.metric() == Metric::MallocTotal) {
        for ((&stack, bytes), samples) in changes.stacks.iter().zip(&changes.values).zip(&changes.samples) {
            let frames: Vec<&Frame> = recording.tables.stack(stack).collect();
            let Some(places) = truth.get(&(bytes / samples)) else { continue };
            let own: Vec<&Frame> = frames.into_iter().filter(|frame| is_of_library(frame)).collect();
            // The runtime leaves out the method's own frame below that of its exception handler.
            assert!(own.len() >= places.len(), "{own:#?} are not at {places:#?}");
            for (frame, truth) in own.into_iter().zip(places) {
                if recording.tables.module_of(frame).is_some_and(|module| module.path.ends_with("FSharp.Core.dll")) {
                    compared.insert(frame.offset, Compared { truth: (*truth).to_owned(), frame: frame.clone() });
                }
            }
        }
    }
    (run, compared.into_values().collect())
}

fn is_of_library(frame: &Frame) -> bool {
    frame.kind() == FrameKind::Managed && !["Shop.", "System."].iter().any(|start| frame.name.starts_with(start))
}

#[track_caller]
fn assert_true_lines(frames: &[Compared]) {
    let with_line: Vec<&Compared> = frames.iter().filter(|one| one.frame.line > 0).collect();
    for one in &with_line {
        assert_eq!(one.place(), one.truth, "{}", one.frame.name);
    }
    // The code is optimized, so some statements are not in its map.
    println!("{} of {} frames have a line", with_line.len(), frames.len());
    assert!(with_line.len() >= 10, "{frames:#?}");
}

#[test]
fn an_embedded_pdb_gives_the_runtime_s_own_lines_with_a_rundown() {
    on_each_runtime(|version| assert_true_lines(&record(version, "embedded", "on").1));
}

#[test]
fn so_does_one_beside_the_image_without_a_rundown() {
    on_each_runtime(|version| assert_true_lines(&record(version, "beside", "off").1));
}

#[test]
fn a_pdb_from_another_build_gives_a_warning_and_no_lines() {
    on_each_runtime(|version| {
        let (run, frames) = record(version, "stale", "off");
        assert!(frames.len() >= 10 && frames.iter().all(|one| one.place() == ":0"), "{frames:#?}");
        assert_eq!(run.stderr.matches("FSharp.Core.pdb is from another build").count(), 1, "{}", run.stderr);
    });
}
