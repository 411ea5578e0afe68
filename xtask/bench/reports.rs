//! How reports scale with the recording.

mod synthetic;

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use memsampler_render::Format;

use crate::measure::{interleave, ratios, spread};
use crate::support::MEMSAMPLER;
pub use synthetic::synthetic;

/// Distinct stacks and seconds.
const SIZES: [(usize, u64); 2] = [(10_000, 360), (100_000, 3600)];
const ROUNDS: usize = 5;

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

    let of_format = |command: &str, name: &str| format!("{command} --format {name}");
    let reports = Format::ALL.iter().map(|(_, name, _)| of_format("report", name));
    let queries = ["--metric gc-alloc", "--focus Shop --ignore Type1\\b", "--group-by module", "--from 2m --to 5m"];
    let diffs =
        Format::ALL.iter().filter(|row| row.0.lack_of_diff().is_none()).map(|(_, name, _)| of_format("diff", name));
    println!("| command | 6 min, 10,000 stacks, s | 1 h, 100,000 stacks, s | ratio |\n|---|---|---|---|");
    for command in reports.chain(queries.map(|query| format!("report {query}"))).chain(diffs) {
        let times = interleave(ROUNDS, &inputs, |files| {
            let files = &files[..if command.starts_with("diff") { 2 } else { 1 }];
            let start = Instant::now();
            let output =
                Command::new(MEMSAMPLER).args(command.split(' ')).args(files).stdout(Stdio::null()).output().unwrap();
            assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
            start.elapsed().as_secs_f64()
        });
        let ratio = spread(ratios(&times[1], &times[0], |time| *time), 1);
        println!("| `{command}` | {} | {} | {ratio} |", spread(times[0].clone(), 2), spread(times[1].clone(), 2));
    }
}
