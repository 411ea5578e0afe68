//! How reports scale with the recording.

mod synthetic;

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use memsampler_render::Format;

use crate::measure::{interleave, median, ratios, spread};
use crate::support::MEMSAMPLER;
pub use synthetic::synthetic;

/// Distinct stacks and seconds.
const SIZES: [(usize, u64); 2] = [(10_000, 360), (100_000, 3600)];
const ROUNDS: usize = 5;
/// The goals for the larger size: its seconds, and their ratio to those of the smaller.
const MOST_SECONDS: f64 = 1.5;
const HIGHEST_RATIO: f64 = 12.0;

pub fn run() {
    let folder = tempfile::tempdir().unwrap();
    let inputs = SIZES.map(|(stacks, seconds)| {
        [1, 2].map(|seed| {
            let path = folder.path().join(format!("{stacks}-{seed}.msrec"));
            std::fs::write(&path, synthetic(stacks, seconds, seed)).unwrap();
            path
        })
    });
    let megabytes = |path: &Path| path.metadata().unwrap().len() as f64 / 1e6;
    println!("The recordings take {:.1} MB and {:.1} MB.\n", megabytes(&inputs[0][0]), megabytes(&inputs[1][0]));

    println!("| command | 6 min, 10,000 stacks, s | 1 h, 100,000 stacks, s | ratio | misses |\n|---|---|---|---|---|");
    for command in commands() {
        let times = interleave(ROUNDS, &inputs, |files| {
            let files = &files[..if command.starts_with("diff") { 2 } else { 1 }];
            let start = Instant::now();
            let output =
                Command::new(MEMSAMPLER).args(command.split(' ')).args(files).stdout(Stdio::null()).output().unwrap();
            assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
            start.elapsed().as_secs_f64()
        });
        let ratios = ratios(&times[1], &times[0], |time| *time);
        let goals =
            [("time", median(times[1].clone()), MOST_SECONDS), ("ratio", median(ratios.clone()), HIGHEST_RATIO)];
        let misses = Vec::from_iter(goals.iter().filter(|(_, value, most)| value > most).map(|goal| goal.0)).join(", ");
        let [small, large] = [0, 1].map(|size| spread(times[size].clone(), 2));
        println!("| `{command}` | {small} | {large} | {} | {misses} |", spread(ratios, 1));
    }
}

/// Each format of a report and a diff, plain and by module, which is the dearest grouping. Then the other options.
fn commands() -> Vec<String> {
    let mut commands = Vec::new();
    for grouping in ["", " --group-by module"] {
        let reports = Format::ALL.iter().map(|(_, name, _)| format!("report --format {name}{grouping}"));
        let with_diff = Format::ALL.iter().filter(|row| row.0.lack_of_diff().is_none());
        commands.extend(reports.chain(with_diff.map(|(_, name, _)| format!("diff --format {name}{grouping}"))));
    }
    let others = [
        "report --group-by thread",
        "report --metric gc-alloc",
        "report --metric gc-alloc --group-by type",
        "report --focus Shop --ignore Type1\\b",
        "report --from 2m --to 5m",
        "diff --group-by thread",
    ];
    commands.extend(others.map(str::to_owned));
    commands
}
