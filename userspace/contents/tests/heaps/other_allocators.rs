//! The heaps of mimalloc, tcmalloc and musl, against a program that knows what it holds and has lost.

use std::path::Path;
use std::process::Command;

use memsampler_allocators::heaps::{BlockChecker, BlockState, Heap, HeapId, HeapReader};
use memsampler_facts::contents::Root;
use memsampler_facts::heaps::{AllocatorState, setting};
use memsampler_facts::ledger::Owner;
use memsampler_process::Process;

use crate::support::{MIB, Program, assert_near, build, built, installed, source};

/// The bytes that the program fills its blocks with.
const HELD: u8 = b'H';
const FREED: u8 = b'F';

/// Builds the program with `flags`, and with the libraries of a folder if one is given.
fn command(name: &str, compiler: &str, libraries: Option<&Path>, flags: &str) -> Command {
    let mut compile = Command::new(compiler);
    compile.args(["-O1", "-pthread", "-Wl,--no-as-needed", "-o"]).arg(built(name)).arg(source("other_allocators.c"));
    if let Some(folder) = libraries {
        compile.arg("-L").arg(folder).arg(format!("-Wl,--allow-shlib-undefined,-rpath,{}", folder.display()));
    }
    build(compile.args(flags.split_whitespace()));
    Command::new(built(name))
}

fn heap(program: &Program, allocator: &str) -> Heap {
    let heaps = program.with_view(|target| HeapReader::default().read(target));
    heaps.into_iter().find(|heap| heap.allocator == allocator).expect("its heap is found")
}

fn state(program: &Program, allocator: &str) -> AllocatorState {
    heap(program, allocator).state().unwrap()
}

fn anonymous_bytes(process: &Process) -> u64 {
    process.smaps().unwrap().iter().map(|mapping| mapping.usage.anonymous).sum()
}

#[track_caller]
fn assert_ledger_is_right(program: &Program, allocator: &str) {
    let ledger = program.ledger();
    let found = ledger.allocators.iter().find(|state| state.name == allocator).unwrap();
    assert_near(found.in_use, program.figures["held"] + program.figures["lost"], 2, "in use");
    assert!(found.free_resident > 5 * MIB, "{found:?}");
    assert!(ledger.holding(Owner::Unknown).resident < MIB, "{ledger:?}");
    assert_eq!(ledger.unread_heaps, [""; 0]);
}

#[track_caller]
fn assert_blocks_are_right(program: &Program) {
    let mut reader = HeapReader::default();
    let mut fillings = Vec::new();
    program.with_view(|target| {
        reader.read(target);
        let listings = reader.blocks(target, &mut |block| {
            fillings.extend(target.memory.u64_at(block.start + 8).map(u64::to_ne_bytes));
            true
        });
        assert!(listings.iter().all(|listing| listing.knows_caches && listing.unread.is_empty()), "{listings:?}");
    });
    let count = |byte: u8| fillings.iter().filter(|&&filling| filling == [byte; 8]).count() as u64;
    assert_eq!((count(HELD), count(FREED)), (program.figures["count"], 0));
}

#[track_caller]
fn assert_block_states_are_right(program: &Program, allocator: &str) {
    let checker = BlockChecker::open(&program.process, HeapId::of(&heap(program, allocator))).unwrap();
    assert_eq!(checker.state(program.figures["live_block"], 1), BlockState::MaybeLive);
    assert_eq!(checker.state(program.figures["freed_block"], 1), BlockState::Freed);
}

fn lost_blocks(program: &Program) -> Option<u64> {
    let contents = program.look();
    let lost = contents.rows.iter().filter(|row| row.root() == Root::Lost).map(|row| row.blocks).sum();
    contents.knows_lost.then_some(lost)
}

/// Checks all that is read of any allocator, and returns the program as it started.
#[track_caller]
fn check(command: &mut Command, allocator: &str) -> Program {
    let program = Program::start(command);
    let before = anonymous_bytes(&program.process);
    assert_ledger_is_right(&program, allocator);
    assert_blocks_are_right(&program);
    assert_block_states_are_right(&program, allocator);
    assert_near(lost_blocks(&program).unwrap(), program.figures["lost_count"], 5, "lost blocks");
    assert!(anonymous_bytes(&program.process) <= before);
    program
}

/// Checks that `requests` give back about as much as was called trimmable.
#[track_caller]
fn assert_trimmable_is_returned(program: &mut Program, allocator: &str, requests: &[&str]) {
    let trimmable = state(program, allocator).trimmable;
    let before = anonymous_bytes(&program.process);
    requests.iter().for_each(|request| program.ask(request));
    assert!(trimmable > 5 * MIB);
    assert_near(before - anonymous_bytes(&program.process), trimmable, 20, "given back");
}

/// Checks that a thread which keeps allocating and freeing adds no lost block.
#[track_caller]
fn assert_churn_loses_nothing(program: &mut Program) {
    program.ask("churn");
    assert!(lost_blocks(program).unwrap_or(0) <= program.figures["lost_count"]);
}

#[test]
fn mimalloc_2_is_read() {
    let mut command = command("mimalloc2", "cc", None, "-lmimalloc");
    let mut program = check(command.env("MIMALLOC_DECOMMIT_DELAY", "0").env("MIMALLOC_PURGE_DELAY", "0"), "mimalloc");
    let found = state(&program, "mimalloc");
    // The owner is idle, so all the other thread's frees still wait for it.
    assert!(found.cached.unwrap() > 25 * MIB, "{found:?}");
    assert!(found.file.starts_with("libmimalloc.so"), "{found:?}");
    assert_trimmable_is_returned(&mut program, "mimalloc", &["collect"]);
    assert_churn_loses_nothing(&mut program);
}

#[test]
fn mimalloc_3_is_read_beside_glibc() {
    let Some(libraries) = installed("mimalloc3") else { return };
    let flags = "-Dmalloc=mi_malloc -Dcalloc=mi_calloc -Dfree=mi_free -Dmalloc_usable_size=mi_usable_size -lmimalloc";
    let mut command = command("mimalloc3", "cc", Some(&libraries), flags);
    let mut program = check(&mut command, "mimalloc");
    assert_eq!(setting(&state(&program, "mimalloc").settings, "version"), Some("3"));
    assert!(state(&program, "glibc").in_use < MIB);
    assert_trimmable_is_returned(&mut program, "mimalloc", &["purge", "collect"]);
    assert_churn_loses_nothing(&mut program);
}

#[track_caller]
fn check_tcmalloc(command: &mut Command) {
    let mut program = check(command, "tcmalloc");
    let found = state(&program, "tcmalloc");
    assert_near(found.in_use, program.figures["allocated"], 1, "in use");
    assert_near(found.cached.unwrap(), program.figures["cached"], 1, "cached");
    assert_trimmable_is_returned(&mut program, "tcmalloc", &["purge"]);
    assert_churn_loses_nothing(&mut program);
}

#[test]
fn a_static_and_stripped_tcmalloc_is_read() {
    check_tcmalloc(&mut command("tcmalloc-static", "cc", None, "-static -s -ltcmalloc_minimal -lstdc++ -lm"));
}

#[test]
fn the_newest_tcmalloc_is_read() {
    let Some(libraries) = installed("gperftools") else { return };
    check_tcmalloc(&mut command("tcmalloc-newest", "cc", Some(&libraries), "-ltcmalloc_minimal"));
}

#[test]
fn a_shared_musl_is_read() {
    assert_churn_loses_nothing(&mut check(&mut command("musl", "musl-gcc", None, ""), "musl"));
}

#[test]
fn a_static_and_stripped_musl_is_read() {
    check(&mut command("musl-static", "musl-gcc", None, "-static -s"), "musl");
}
