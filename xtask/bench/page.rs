//! How large the HTML report is, and how soon it can be used.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use crate::measure::{interleave, spread};
use crate::reports::synthetic;
use crate::support::{MEMSAMPLER, memsampler};

const WEB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/web");
/// Distinct stacks and seconds.
const SIZES: [(usize, u64); 2] = [(10_000, 360), (100_000, 3600)];
const ROUNDS: usize = 5;

/// Each figure by its name.
fn measure(recording: &Path) -> Value {
    let page = recording.with_extension("html");
    let start = Instant::now();
    assert!(memsampler(&["report", recording.to_str().unwrap(), "-o", page.to_str().unwrap()]).status.success());
    let mut figures = json!({
        "writing it, s": start.elapsed().as_secs_f64(),
        "its size, MB": page.metadata().unwrap().len() as f64 / 1e6,
    });
    let mut node = Command::new("node");
    let output = node.arg(format!("{WEB}/test/timing.js")).arg(page).env("MEMSAMPLER", MEMSAMPLER).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    figures.as_object_mut().unwrap().append(&mut serde_json::from_slice(&output.stdout).unwrap());
    figures
}

pub fn run() {
    assert!(Command::new(format!("{WEB}/install")).status().unwrap().success());
    let folder = tempfile::tempdir().unwrap();
    let recordings = SIZES.map(|(stacks, seconds)| {
        let path = folder.path().join(format!("{stacks}.msrec"));
        std::fs::write(&path, synthetic(stacks, seconds, 1)).unwrap();
        path
    });
    let results = interleave(ROUNDS, &recordings, |path| measure(path));
    println!("| the page | 6 min, 10,000 stacks | 1 h, 100,000 stacks |\n|---|---|---|");
    for name in results[0][0].as_object().unwrap().keys() {
        let [small, large] = [0, 1].map(|size| spread(results[size].iter().map(|one| one[name].as_f64().unwrap()), 2));
        println!("| {name} | {small} | {large} |");
    }
}
