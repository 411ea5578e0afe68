//! CPython.

use std::path::{Path, PathBuf};
use std::process::Command;

use memsampler_facts::contents::Root;
use memsampler_facts::heaps::GcState;
use memsampler_facts::ledger::Owner;

use crate::support::{MIB, Program, assert_near, held_by, installed, of_type, source, sum};

/// Debian's is stripped, static and not position-independent.
fn system_python() -> PathBuf {
    std::env::var_os("HEAPS_PYTHON").unwrap_or("/usr/bin/python3".into()).into()
}

fn start(python: &Path, allocator: Option<&str>) -> Program {
    Program::start(Command::new(python).arg(source("objects.py")).envs(allocator.map(|name| ("PYTHONMALLOC", name))))
}

/// Holds the ledger against `sys._debugmallocstats` and `gc.get_stats`.
fn checked_state(program: &Program) -> GcState {
    let figures = &program.figures;
    let ledger = program.ledger();
    let [state] = &ledger.gc_heaps[..] else { panic!("{ledger:?}") };
    assert_near(state.used, figures["used"], 1, "used");
    assert_eq!(state.live, Some(state.used));
    assert_eq!(state.committed, figures["committed"]);
    assert_eq!(ledger.holding(Owner::GcHeap).committed, figures["committed"]);
    assert!(ledger.holding(Owner::Unknown).resident <= ledger.rss / 20, "{:?}", ledger.holdings);
    assert_eq!(state.collections, Some(figures["collections"]));
    assert_eq!(state.full_collections, Some(figures["full_collections"]));
    state.clone()
}

/// Holds the types against `gc.get_objects`, and the holders against the program's source.
fn check_contents(program: &Program) {
    let contents = program.look();
    for name in ["Session", "Catalogue", "Job"] {
        assert_eq!(of_type(&contents, name).blocks, program.figures[name], "{name}");
    }
    // Counting them makes a few more.
    assert_near(of_type(&contents, "list").blocks, program.figures["list"], 2, "lists");
    let held = |root: &str, name: &str| {
        sum(&contents, |row| {
            row.type_name == name && row.is_managed && row.holder.first().is_some_and(|one| one == root)
        })
    };
    // A stale pointer may take a few objects from their holder.
    assert_near(held("sessions", "Session").blocks, 30_000, 1, "sessions");
    assert_near(held("sessions", "list (items)").blocks, 30_000, 1, "items of the carts");
    assert_near(held("Catalogue.size", "Catalogue").blocks, 200, 2, "catalogues");
    assert_near(held("Catalogue.size", "float").blocks, 20_000, 2, "prices");
    assert!(held_by(&contents, &["Catalogue.size", "_lru_cache_wrapper", "Catalogue"]).bytes > 5 * MIB);
    assert_near(held("locals of work", "bytearray (bytes)").bytes, 200 * 20_000, 3, "bytes of the jobs");
    assert_eq!(sum(&contents, |row| matches!(row.root(), Root::Garbage | Root::Lost) && row.is_managed).bytes, 0);
    let all = sum(&contents, |_| true).bytes;
    assert!(sum(&contents, |row| row.root() == Root::Unknown).bytes < all / 20);
    assert!(!format!("{contents:?}").contains("planted_secret"));
    if let Some(&used) = program.figures.get("used") {
        assert_near(sum(&contents, |row| row.owner() == Owner::GcHeap).bytes, used, 1, "bytes in pools");
    }
}

fn check(program: &mut Program) {
    check_contents(program);
    let full = checked_state(program);
    assert!(full.gaps.unwrap() < full.used / 5, "{full:?}");
    program.ask("thin");
    let thinned = checked_state(program);
    assert!(thinned.gaps.unwrap() > 5 * MIB, "{thinned:?}");
}

#[test]
fn the_systems_python_is_read() {
    check(&mut start(&system_python(), None));
}

#[test]
fn the_oldest_release_is_read() {
    let Some(folder) = installed("python3.9") else { return };
    check(&mut start(&folder.join("bin/python3"), None));
}

#[test]
fn the_newest_release_is_read() {
    let Some(folder) = installed("python3.14") else { return };
    check(&mut start(&folder.join("bin/python3"), None));
}

#[test]
fn without_pymalloc_the_objects_are_mallocs() {
    let program = start(&system_python(), Some("malloc"));
    let ledger = program.ledger();
    assert_eq!(ledger.gc_heaps, []);
    assert_eq!(ledger.holding(Owner::GcHeap).resident, 0);
    assert!(ledger.holding(Owner::MallocInUse).resident > 20 * MIB);
    check_contents(&program);
}

#[test]
fn objects_are_found_behind_the_debugging_hooks() {
    check_contents(&start(&system_python(), Some("debug")));
}
