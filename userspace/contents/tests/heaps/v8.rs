//! V8.

use std::path::{Path, PathBuf};
use std::process::Command;

use memsampler_facts::contents::{Contents, Root};
use memsampler_facts::heaps::{GcState, setting};
use memsampler_facts::ledger::Owner;

use crate::support::{MIB, Program, assert_near, installed, source, sum};

/// The machine's Node, and the oldest and the newest that is supported. `MEMSAMPLER_NODES` lists others to try.
fn nodes() -> Vec<PathBuf> {
    if let Some(paths) = std::env::var_os("MEMSAMPLER_NODES") {
        return std::env::split_paths(&paths).collect();
    }
    let others = ["node18", "node24"].into_iter().filter_map(installed).map(|folder| folder.join("bin/node"));
    others.chain([PathBuf::from("node")]).collect()
}

fn start(node: &Path) -> Program {
    println!("{}", node.display());
    // Without these, V8 collects and compiles on its own while the program is idle.
    let quiet = ["--no-memory-reducer", "--single-threaded"];
    let sizes = ["--max-old-space-size=300", "--max-semi-space-size=8"];
    let mut program =
        Program::start(Command::new(node).args(quiet).args(sizes).arg("--expose-gc").arg(source("orders.js")));
    // The first answers load the modules that print.
    program.ask("figures");
    program
}

fn state(program: &Program) -> GcState {
    let mut ledger = program.ledger();
    assert_eq!(ledger.unread_heaps, [""; 0]);
    ledger.gc_heaps.pop().unwrap()
}

#[test]
fn a_census_agrees_with_the_statistics_of_v8() {
    for node in nodes() {
        let mut program = start(&node);
        program.ask("collect");
        let collected = state(&program);
        assert_near(collected.live.unwrap(), program.figures["used"], 5, "live");
        assert_near(collected.old.unwrap(), program.figures["used"], 5, "old");
        assert_eq!(collected.limit, Some(300 * MIB));
        assert_eq!(setting(&collected.settings, "--max-semi-space-size"), Some("8"));

        program.ask("scavenge");
        (0..40).for_each(|_| program.ask("order"));
        let grown = state(&program);
        assert_eq!(grown.live, collected.live);
        assert_eq!(grown.full_collections, collected.full_collections);
        assert!(grown.collections > collected.collections);
        assert_near(grown.used, program.figures["used"], 5, "used");
        let pooled: u64 = grown.spaces.iter().filter(|space| space.name == "pool").map(|space| space.free).sum();
        assert_near(grown.committed - pooled, program.figures["committed"], 2, "committed");
        assert_near(grown.external.unwrap(), program.figures["buffers"], 5, "external");
        assert_near(grown.handles.unwrap(), program.figures["handles"], 5, "handles");
        // Node 20 counts the rest of the area from which it allocates code as used.
        for space in grown.spaces.iter().filter(|space| !["pool", "code_space"].contains(&space.name.as_str())) {
            let expected = program.figures[&space.name];
            // The program allocates a little after it has taken its figures.
            assert!(space.used.abs_diff(expected) <= expected / 20 + MIB / 16, "{space:?}: {expected}");
        }

        program.ask("collect");
        assert_eq!(state(&program).full_collections, grown.full_collections.map(|count| count + 1));

        program.ask("worker");
        assert_near(state(&program).used, program.figures["used"] + program.figures["worker"], 5, "with a worker");
        let ledger = program.ledger();
        let unknown = ledger.holdings.iter().filter(|holding| holding.owner() == Owner::Unknown);
        assert!(unknown.map(|holding| holding.resident).sum::<u64>() <= ledger.rss / 20, "{:?}", ledger.holdings);
    }
}

/// The number of objects of a type whose path starts at this variable.
fn held(contents: &Contents, variable: &str, type_name: &str) -> u64 {
    sum(contents, |row| row.type_name == type_name && row.holder.first().is_some_and(|root| root == variable)).blocks
}

#[test]
fn a_look_finds_the_holders_through_strong_references_alone() {
    for node in nodes() {
        let mut program = start(&node);
        program.ask("worker");
        program.ask("collect");
        // These stay in the new space.
        (0..4).for_each(|_| program.ask("order"));
        program.ask("abandon");
        let contents = program.look();
        assert!(contents.knows_garbage);
        assert_eq!(held(&contents, "broker", "Line"), 42000);
        assert_eq!(held(&contents, "sessions", "Session"), 20000);
        assert_eq!(held(&contents, "kept", "Parcel"), 5000);
        assert_eq!(held(&contents, "kept", "Coupon"), 5000);
        assert_eq!(held(&contents, "kept", "Invoice"), 30000);
        assert_eq!(held(&contents, "broker", "Note"), 5000);
        assert_eq!(held(&contents, "uploads", "ArrayBuffer contents"), 40);
        for weakly_held in ["Draft", "Scrap"] {
            assert_eq!(sum(&contents, |row| row.type_name == weakly_held && row.root() == Root::Garbage).blocks, 5000);
        }
        assert_eq!(
            held(&contents, "node:timerListMap", "Reminder") + held(&contents, "node:timerListQueue", "Reminder"),
            5000
        );
        assert!(!format!("{contents:?}").contains("planted_secret"));
    }
}

#[test]
fn the_live_objects_are_those_of_a_heap_snapshot() {
    // A snapshot is slow, and the other tests check exact counts on every release.
    if let Some(node) = nodes().pop() {
        let mut program = start(&node);
        program.ask("collect");
        let contents = program.look();
        let live = sum(&contents, |row| row.owner() == Owner::GcHeap && row.root() != Root::Garbage);
        assert_near(live.bytes, program.figures["used"], 5, "all that is alive");
        program.ask("snapshot");
        for name in ["Line", "Session", "Parcel", "Coupon", "Note"] {
            let found = sum(&contents, |row| row.type_name == name && row.root() != Root::Garbage);
            assert_near(found.blocks, program.figures[&format!("count_{name}")], 1, name);
            assert_near(found.bytes, program.figures[&format!("bytes_{name}")], 1, name);
        }
    }
}

#[test]
fn the_variables_of_an_es_module_are_roots() {
    for node in nodes() {
        let contents = Program::start(Command::new(node).arg(source("tickets.mjs"))).look();
        assert_eq!(held(&contents, "tickets", "Ticket"), 30000);
        assert_eq!(held(&contents, "stubs", "Stub"), 20000);
    }
}

#[test]
fn a_running_function_holds_its_local_variables() {
    for node in nodes() {
        let contents = Program::start(Command::new(node).arg(source("batch.js"))).look();
        let held = sum(&contents, |row| row.type_name == "Row" && row.root() == Root::Thread);
        // One that the stack also points to has a path of its own, which is too small for a row.
        assert_near(held.blocks, 20000, 1, "rows");
    }
}
