//! CPython.

use std::path::{Path, PathBuf};
use std::process::Command;

use memsampler_facts::heaps::GcState;
use memsampler_facts::ledger::Owner;

use crate::support::{MIB, Program, assert_near, installed, source};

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

fn check_figures(program: &mut Program) {
    let full = checked_state(program);
    assert!(full.gaps.unwrap() < full.used / 5, "{full:?}");
    program.ask("thin");
    let thinned = checked_state(program);
    assert!(thinned.gaps.unwrap() > 5 * MIB, "{thinned:?}");
}

#[test]
fn the_systems_python_is_read() {
    check_figures(&mut start(&system_python(), None));
}

#[test]
fn the_oldest_release_is_read() {
    let Some(folder) = installed("python3.9") else { return };
    check_figures(&mut start(&folder.join("bin/python3"), None));
}

#[test]
fn the_newest_release_is_read() {
    let Some(folder) = installed("python3.14") else { return };
    check_figures(&mut start(&folder.join("bin/python3"), None));
}

#[test]
fn without_pymalloc_the_objects_are_mallocs() {
    let program = start(&system_python(), Some("malloc"));
    let ledger = program.ledger();
    assert_eq!(ledger.gc_heaps, []);
    assert_eq!(ledger.holding(Owner::GcHeap).resident, 0);
    assert!(ledger.holding(Owner::MallocInUse).resident > 20 * MIB);
}
