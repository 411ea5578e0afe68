//! Types, holders and lost blocks of native programs.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use memsampler_contents::{Progress, Request, look};
use memsampler_facts::contents::{Contents, Root};
use memsampler_process::TargetView;

use crate::support::*;

fn compile(name: &str, flags: &[&str]) -> PathBuf {
    let program = built(name);
    build(Command::new("c++").args(["-O1", "-pthread", "-o"]).arg(&program).arg(source("native.cc")).args(flags));
    program
}

fn program() -> &'static Path {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| compile("native", &[]));
    &PROGRAM
}

fn start() -> Program {
    Program::start(&mut Command::new(program()))
}

fn lost(contents: &Contents) -> Sum {
    sum(contents, |row| row.root() == Root::Lost)
}

fn blocks_at(contents: &Contents, path: &[&str]) -> u64 {
    sum(contents, |row| row.holder == path).blocks
}

#[test]
fn blocks_have_their_classes_and_their_holders() {
    let program = start();
    // After its answer the program runs a little further, and may touch more of its code.
    let is_running = |tid| program.process.thread_status(tid).unwrap().running;
    while program.process.threads().unwrap().into_iter().any(is_running) {
        std::thread::yield_now();
    }
    let before = program.ledger().rss;
    let contents = program.look();
    assert_near(of_type(&contents, "Route").bytes, program.figures["route_bytes"], 1, "routes");
    assert_eq!(blocks_at(&contents, &["routes", "Route"]), 2000);
    assert_eq!(blocks_at(&contents, &["shop::carts", "shop::Cart", "Session"]), 1000);
    assert_eq!(blocks_at(&contents, &["[thread]", "Job"]), 100);
    assert_eq!(blocks_at(&contents, &["[thread]", "Draft"]), 100);
    assert_eq!(blocks_at(&contents, &["routes", "pointers, 56 B each"]), 2000);
    assert_eq!(program.ledger().rss, before);
}

#[test]
fn the_lost_bytes_are_leak_sanitizers_and_no_hidden_pointer_is_missed() {
    let contents = start().look();
    assert!(contents.knows_lost);
    let mut types: Vec<_> =
        contents.rows.iter().filter(|row| row.root() == Root::Lost).map(|row| &row.type_name).collect();
    types.sort();
    assert_eq!(types, ["Reply", "Ring"]);

    let sanitized = compile("native-lsan", &["-fsanitize=leak", "-DSANITIZED"]);
    let report = String::from_utf8(Command::new(sanitized).stdin(Stdio::null()).output().unwrap().stderr).unwrap();
    let summary = report.lines().find(|line| line.starts_with("SUMMARY")).expect(&report);
    let numbers: Vec<u64> = summary.split(' ').filter_map(|word| word.parse().ok()).collect();
    assert_near(lost(&contents).bytes, numbers[0], 3, "lost bytes");
    assert_near(lost(&contents).blocks, numbers[1], 1, "lost blocks");
}

#[test]
fn a_stripped_program_keeps_its_classes() {
    let stripped = built("native-stripped");
    build(Command::new("strip").arg("-o").arg(&stripped).arg(program()));
    let contents = Program::start(&mut Command::new(stripped)).look();
    assert_eq!(blocks_at(&contents, &["heaps-native-stripped data", "Route"]), 2000);
}

#[test]
fn a_target_that_is_not_running_gives_the_same() {
    let found = start().with_view(|target| look(&TargetView { running: None, ..*target }, &Request::default()));
    assert_eq!(blocks_at(&found.contents, &["routes", "Route"]), 2000);
    assert_near(
        sum(&found.contents, |row| row.type_name == "Reply" && row.unreachable() > 0).blocks,
        2000,
        1,
        "replies",
    );
}

#[test]
fn past_the_memory_limit_types_are_sampled_and_nothing_is_lost() {
    let mut program = start();
    (0..4).for_each(|_| program.ask(""));
    let contents = program.look_with(&Request { max_bytes: Some(200_000), ..Request::default() }).contents;
    assert_near(of_type(&contents, "Route").bytes, program.figures["route_bytes"], 10, "routes");
    assert!(contents.notes[0].contains("from a sample") && !contents.knows_lost && lost(&contents).blocks == 0);
}

#[test]
fn a_look_that_is_stopped_says_so_and_calls_nothing_lost() {
    let progress = Progress::default();
    progress.stop();
    let contents = start().look_with(&Request { progress: Some(&progress), ..Request::default() }).contents;
    assert!(of_type(&contents, "Route").blocks > 0);
    assert!(contents.is_cut_short && !contents.knows_lost && lost(&contents).blocks == 0);
}
