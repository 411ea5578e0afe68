//! What a look at the heaps costs, how it scales, and how right it is.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use memsampler_census::Census;
use memsampler_contents::{Request, look_at_process};
use memsampler_facts::contents::{Content, Root};
use memsampler_process::Process;

use crate::heap::{forget_peak, objects};
use crate::measure::{cpu_seconds, megabytes, spread};
use crate::support::*;

const RUNS: usize = 2;

fn program() -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("many");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/heaps/many.cc");
    assert!(Command::new("c++").args(["-O1", source, "-o"]).arg(&program).status().unwrap().success());
    program
}

/// One look's seconds, CPU seconds and megabytes, the target's growth in megabytes, and the rows.
fn measure(target: &Target) -> ([f64; 4], Vec<Content>) {
    let myself = Process::open(std::process::id()).unwrap();
    forget_peak(&myself);
    let own_before = megabytes(&myself, "VmRSS");
    let target_before = megabytes(&target.process, "VmRSS");
    let cpu_before = cpu_seconds(&myself);
    let start = Instant::now();
    let found = look_at_process(&target.process, &Request::default()).unwrap();
    let costs = [
        start.elapsed().as_secs_f64(),
        cpu_seconds(&myself) - cpu_before,
        megabytes(&myself, "VmHWM") - own_before,
        megabytes(&target.process, "VmRSS") - target_before,
    ];
    (costs, found.contents.rows)
}

fn ledger_seconds(target: &Target) -> f64 {
    let start = Instant::now();
    Census::new(Arc::new(target.process.clone())).take().unwrap();
    start.elapsed().as_secs_f64()
}

/// Each of these programs keeps `count` objects of the type `Item`, of about 100 bytes each, in a global variable.
fn managed(count: u64) -> Vec<(&'static str, Command)> {
    let source = |name: &str| format!("{}/tests/programs/heaps/{name}", env!("CARGO_MANIFEST_DIR"));
    let runtimes = [
        ("Python", installed("python").map(|home| home.join("bin/python3")), vec![source("many.py")]),
        ("Node", Some("node".into()), vec!["--max-old-space-size=4096".to_owned(), source("many.js")]),
        (
            "Java",
            installed("java25").map(|home| home.join("bin/java")),
            vec!["-Xmx1400m".to_owned(), source("Many.java")],
        ),
    ];
    let commands = runtimes.into_iter().filter_map(|(name, program, arguments)| {
        let mut command = Command::new(program?);
        command.args(arguments).arg(count.to_string());
        Some((name, command))
    });
    commands.collect()
}

/// `held` and `lost` give the share of the known answer that was found.
fn report(name: &str, target: &Target, held: impl Fn(&Content) -> f64, lost: impl Fn(&Content) -> f64) {
    let runs: Vec<_> = (0..RUNS).map(|_| measure(target)).collect();
    let column = |(column, decimals): (usize, usize)| spread(runs.iter().map(|run| run.0[column]), decimals);
    let costs = [(0, 2), (1, 2), (2, 0), (3, 1)].map(column).join(" | ");
    let ledger = spread((0..3).map(|_| ledger_seconds(target)), 2);
    let rows = &runs[0].1;
    let held = 100.0 * rows.iter().filter(|row| row.root() == Root::Global).map(held).sum::<f64>();
    let lost = 100.0 * rows.iter().filter(|row| row.root() == Root::Lost).map(lost).sum::<f64>();
    println!("| {name} | {:.0} | {ledger} | {costs} | {held:.1}% | {lost:.1}% |", megabytes(&target.process, "VmRSS"));
}

pub fn run() {
    println!(
        "| target | its MB | first ledger, s | look, s | CPU s | memsampler's MB | target's growth, MB | held, found | lost, found |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    let program = program();
    for count in [objects() / 10, objects()] {
        let target = Target::start(Command::new(&program).arg(count.to_string()));
        let share =
            |row: &Content, name: &str| if row.type_name == name { row.blocks as f64 / count as f64 } else { 0.0 };
        let name = format!("{count} C++ blocks in a random tree");
        report(&name, &target, |row| share(row, "Branch"), |row| 100.0 * share(row, "Stray"));
    }
    let count = objects();
    let share = |row: &Content| if row.type_name.ends_with("Item") { row.blocks as f64 / count as f64 } else { 0.0 };
    for (name, mut command) in managed(count) {
        report(&format!("{count} objects of {name}"), &Target::start(&mut command), share, |_| 0.0);
    }
}
