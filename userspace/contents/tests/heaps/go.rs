//! Go.

use std::path::{Path, PathBuf};
use std::process::Command;

use memsampler_contents::Request;
use memsampler_facts::contents::{Content, Root};
use memsampler_facts::heaps::{GcState, setting};
use memsampler_facts::ledger::Owner;

use crate::support::{MIB, Program, assert_near, build, built, held_by, installed, of_type, source, sum};

/// How the program is built.
#[derive(Clone, Copy)]
enum Build {
    /// Without cgo, with symbols and with the heap profile.
    Plain,
    /// With cgo, position-independent, without symbols and without the heap profile.
    Stripped,
}

fn start(go: &Path, name: &str, how: Build) -> Program {
    let program = built(&format!("go-{name}"));
    let (cgo, flags): (_, &[_]) = match how {
        Build::Plain => ("0", &["-tags=profile"]),
        Build::Stripped => ("1", &["-buildmode=pie", "-ldflags=-s -w"]),
    };
    let mut compiler = Command::new(go);
    compiler.current_dir(source("go")).env_remove("GOROOT").envs([("CGO_ENABLED", cgo), ("CC", "cc")]);
    build(compiler.args(["build", "-buildvcs=false", "-o"]).arg(&program).args(flags));
    Program::start(Command::new(program).env("GOGC", "150"))
}

fn newest() -> PathBuf {
    std::env::var_os("HEAPS_GO").unwrap_or("go".into()).into()
}

fn oldest() -> Option<PathBuf> {
    Some(installed("go1.19")?.join("bin/go"))
}

/// Holds the ledger against `runtime.ReadMemStats`.
fn checked_state(program: &Program) -> GcState {
    let figures = &program.figures;
    let ledger = program.ledger();
    let [state] = &ledger.gc_heaps[..] else { panic!("{ledger:?}") };
    let space = |name| state.spaces.iter().find(|space| space.name == name).unwrap();
    let whole = |name| space(name).used + space(name).free;
    assert_near(state.used, figures["used"], 2, "used");
    assert_near(state.live.unwrap(), figures["used"], 2, "live");
    assert_near(whole("in use"), figures["in_use"], 2, "spans in use");
    assert_near(whole("stacks"), figures["stacks"], 5, "stacks");
    // The scavenger turns idle pages into released ones at any time.
    let mapped = figures["in_use"] + figures["idle"] + figures["released"];
    assert_near(state.committed + whole("released"), mapped, 2, "mapped");
    assert!(whole("released") + MIB >= figures["released"], "{state:?}");
    assert_eq!(state.collections, Some(figures["collections"]));
    // The runtime leaves its own goroutines out of its count.
    assert_near(state.tasks.unwrap(), figures["goroutines"], 5, "goroutines");
    assert!(ledger.holding(Owner::ThreadStacks).committed >= figures["stacks"] * 95 / 100);
    assert!(ledger.holding(Owner::Unknown).resident <= ledger.rss / 20, "{:?}", ledger.holdings);
    state.clone()
}

fn check_figures(program: &mut Program) {
    let state = checked_state(program);
    assert_near(state.live.unwrap() + state.budget.unwrap(), program.figures["goal"], 1, "goal");
    assert_eq!(setting(&state.settings, "GOGC"), Some("150"));
    assert_eq!(state.limit, None);
    assert!(program.ledger().holding(Owner::GcHeap).resident > 30 * MIB);

    program.ask("release");
    assert!(checked_state(program).committed + 20 * MIB < state.committed);

    program.ask("tune");
    let state = checked_state(program);
    assert_eq!(setting(&state.settings, "GOGC"), Some("off"));
    assert_eq!(state.limit, Some(300 * MIB));
}

const WORKERS: &str = "main.worker (started by main.serve)";
const HEADERS_BYTES: u64 = 600 * 40_960;

fn check_contents(program: &Program, how: Build) {
    let look = program.look_with(&Request::default());
    let contents = &look.contents;
    assert!(contents.knows_garbage);
    let objects = sum(contents, |row| row.owner() == Owner::GcHeap && !row.type_name.starts_with("goroutine "));
    assert_near(objects.bytes, program.figures["used"], 2, "all objects");
    // It has just collected.
    assert!(sum(contents, |row| row.root() == Root::Garbage).bytes < objects.bytes / 100);
    assert_eq!(of_type(contents, &format!("goroutine {WORKERS}")).blocks, 2000);
    assert_eq!(held_by(contents, &[WORKERS, "3.0 KiB, no pointers"]).blocks, 2000);

    let is_header = |row: &Content| row.type_name == "40.0 KiB, no pointers" && row.root() == Root::Global;
    assert_eq!(sum(contents, is_header).bytes, HEADERS_BYTES);
    let births: Vec<_> = contents.rows.iter().filter(|row| is_header(row)).flat_map(|row| &row.births).collect();
    let says_off = contents.notes.iter().any(|note| note.contains("heap profile is off"));
    match how {
        Build::Plain => {
            assert_eq!(held_by(contents, &["main.headers", "40.0 KiB"]).bytes, HEADERS_BYTES);
            assert_eq!(held_by(contents, &["main.orders"]).blocks, 10_000);
            // About 280 of the 600 are sampled, so this allows for six standard deviations.
            assert_near(births.iter().map(|birth| birth.bytes).sum(), HEADERS_BYTES, 27, "sampled bytes");
            assert!(births.iter().all(|birth| look.runtime_stack(birth).unwrap().len() >= 3));
            assert!(!says_off);
        }
        Build::Stripped => assert!(births.is_empty() && says_off, "{births:?}"),
    }
}

#[test]
fn the_newest_release_is_read() {
    let mut program = start(&newest(), "newest", Build::Plain);
    check_contents(&program, Build::Plain);
    check_figures(&mut program);
    assert_eq!(of_type(&program.look(), "main.Order").blocks, 10_000);

    // The list's head is always newer than the look's list of spans.
    program.ask("grow");
    assert!(held_by(&program.look(), &["main.orders", "main.Order"]).blocks >= 10_000);
}

#[test]
fn a_stripped_program_with_cgo_is_read() {
    let mut program = start(&newest(), "stripped", Build::Stripped);
    check_contents(&program, Build::Stripped);
    check_figures(&mut program);
}

#[test]
fn the_oldest_release_is_read() {
    let Some(go) = oldest() else { return };
    let mut program = start(&go, "oldest", Build::Plain);
    check_contents(&program, Build::Plain);
    check_figures(&mut program);
}
