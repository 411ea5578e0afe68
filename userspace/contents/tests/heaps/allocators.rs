//! jemalloc, alone and beside other allocators.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use memsampler_allocators::heaps::{BlockChecker, BlockState, HeapId, HeapReader};
use memsampler_facts::contents::Root;
use memsampler_facts::heaps::{AllocatorState, setting};
use memsampler_facts::ledger::{Ledger, Owner};

use crate::support::{MIB, Program, assert_near, build, built, held_by, installed, source, sum};

/// The size of the blocks that the program counts as `marked`.
const MARKED_SIZE: u64 = 3072;
/// Nothing is given back unasked, so the program's figures stay true.
const NO_DECAY: &str = "dirty_decay_ms:-1,muzzy_decay_ms:7000,narenas:3";

static DYNAMIC: LazyLock<PathBuf> = LazyLock::new(|| compile("dynamic", &["-ljemalloc"]));

fn compile(name: &str, flags: &[&str]) -> PathBuf {
    let program = built(&format!("jemalloc-{name}"));
    let mut command = Command::new("cc");
    build(command.args(["-O1", "-pthread"]).arg(source("jemalloc.c")).args(flags).arg("-o").arg(&program));
    program
}

fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env("MALLOC_CONF", NO_DECAY);
    command
}

fn jemalloc(ledger: &Ledger) -> &AllocatorState {
    assert_eq!(ledger.unread_heaps, [""; 0]);
    let heaps = ledger.allocators.iter().filter(|heap| heap.name == "jemalloc");
    heaps.max_by_key(|heap| heap.in_use).unwrap()
}

fn assert_little_is_unknown(ledger: &Ledger) {
    let unknown = ledger.holding(Owner::Unknown).resident;
    assert!(unknown * 20 <= ledger.rss, "{unknown} of {}", ledger.rss);
    assert_near(ledger.holdings.iter().map(|holding| holding.resident).sum(), ledger.rss, 1, "all owners");
}

fn check_figures(program: &mut Program) {
    let ledger = program.ledger();
    let heap = jemalloc(&ledger);
    println!("{heap:?}\n{:?}", program.figures);
    assert_near(heap.in_use + heap.cached.unwrap(), program.figures["allocated"], 1, "allocated");
    assert_near(heap.in_use, program.figures["allocated"] - program.figures["cached"], 5, "in use");
    assert_near(ledger.holding(Owner::MallocInUse).resident, heap.in_use, 5, "malloc-in-use");
    assert_eq!(setting(&heap.settings, "dirty_decay_ms"), Some("-1"));
    assert_eq!(setting(&heap.settings, "muzzy_decay_ms"), Some("7000"));
    assert_eq!(setting(&heap.settings, "background_thread"), Some("false"));
    assert_eq!(setting(&heap.settings, "variable"), Some("MALLOC_CONF"));
    assert_little_is_unknown(&ledger);

    program.ask("purge");
    let purged = program.ledger();
    assert!(heap.trimmable > 10 * MIB && jemalloc(&purged).trimmable == 0);
    assert_near(ledger.rss - purged.rss, heap.trimmable, 5, "what a purge gave back");
}

fn check_blocks(program: &Program) {
    let mut reader = HeapReader::default();
    let mut marked = 0;
    let (heaps, listings) = program.with_view(|view| {
        let heaps = reader.read(view);
        let listings = reader.blocks(view, &mut |block| {
            marked += u64::from(block.end - block.start == MARKED_SIZE);
            true
        });
        (heaps, listings)
    });
    assert!(listings.iter().all(|listing| listing.knows_caches && listing.unread.is_empty()), "{listings:?}");
    assert_eq!(marked, program.figures["marked"]);

    let holds_blocks = |range: &std::ops::Range<u64>| range.contains(&program.figures["live_small"]);
    let heap = heaps.iter().find(|heap| heap.ranges.iter().any(holds_blocks)).unwrap();
    let checker = BlockChecker::open(&program.process, HeapId::of(heap)).unwrap();
    let state = |name: &str| checker.state(program.figures[name], 1500);
    assert_eq!(["live_small", "live_large"].map(state), [BlockState::MaybeLive; 2]);
    assert_eq!(["freed_small", "freed_large"].map(state), [BlockState::Freed; 2]);
}

fn check(command: &mut Command) -> Program {
    let mut program = Program::start(command);
    check_blocks(&program);
    check_figures(&mut program);
    program
}

#[test]
fn the_oldest_and_the_newest_jemalloc_agree_with_their_statistics() {
    for libraries in ["jemalloc5.2", "jemalloc5.3"].into_iter().filter_map(installed) {
        check(command(&DYNAMIC).env("LD_PRELOAD", libraries.join("libjemalloc.so.2")));
    }
}

#[test]
fn a_stripped_jemalloc_in_the_program_is_read() {
    check(&mut command(&compile("stripped", &["-s", "-l:libjemalloc_pic.a", "-lm"])));
}

#[test]
fn a_heap_of_nothing_but_free_slabs_is_read() {
    let mut program = Program::start(&mut command(&DYNAMIC));
    program.ask("empty");
    let ledger = program.ledger();
    let heap = jemalloc(&ledger);
    assert_near(heap.in_use + heap.cached.unwrap(), program.figures["allocated"], 1, "allocated");
    assert!(heap.trimmable > 10 * heap.in_use);
}

#[test]
fn two_jemallocs_and_glibc_are_told_apart() {
    let Some(libraries) = installed("jemalloc5.2") else { return };
    let preloaded = format!("libc.so.6 libjemalloc.so.2 {}", libraries.join("libjemalloc.so.2").display());
    let ledger = check(command(&DYNAMIC).env("LD_PRELOAD", preloaded)).ledger();
    let names: Vec<&str> = ledger.allocators.iter().map(|heap| heap.name.as_str()).collect();
    assert_eq!(names, ["jemalloc", "jemalloc", "glibc"]);
}

#[test]
fn only_forgotten_blocks_are_lost_while_threads_allocate() {
    let mut program = Program::start(&mut command(&DYNAMIC));
    program.ask("churn");
    let contents = program.look();
    assert_near(held_by(&contents, &["marked"]).blocks, program.figures["marked"], 1, "marked blocks");
    assert_eq!(sum(&contents, |row| row.root() == Root::Lost).blocks, 0);
    program.ask("lose");
    let lost = sum(&program.look(), |row| row.root() == Root::Lost);
    assert_near(lost.bytes, program.figures["marked"] / 4 * MARKED_SIZE, 5, "lost bytes");
}

/// Valkey builds jemalloc as Redis does: with a prefix, more size classes, and no extra page for large blocks.
#[test]
fn what_valkey_keeps_after_most_keys_are_deleted_is_free_but_not_trimmable() {
    let Some(programs) = installed("valkey") else { return };
    let folder = tempfile::tempdir().unwrap();
    let options = "--port 0 --unixsocket socket --logfile log --save '' --enable-debug-command yes";
    let start = format!("echo; exec \"$0\" {options}");
    let mut shell = Command::new("sh");
    let server = Program::start(shell.args(["-c", &start]).arg(programs.join("valkey-server")).current_dir(&folder));
    let ask = |words: &[&str]| {
        let mut client = Command::new(programs.join("valkey-cli"));
        String::from_utf8(client.args(["-s", "socket"]).args(words).current_dir(&folder).output().unwrap().stdout)
            .unwrap()
    };
    while !ask(&["ping"]).contains("PONG") {
        assert!(!server.process.wait_for_exit(Duration::from_millis(20)), "the server starts");
    }
    ask(&["debug", "populate", "160000", "k", "300"]);
    ask(&["eval", "for i = 0, 159999 do if i % 8 > 0 then redis.call('del', 'k:' .. i) end end", "0"]);
    let info = ask(&["info", "memory"]);
    let figure = |name: &str| info.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok()).unwrap();

    let ledger = server.ledger();
    let heap = jemalloc(&ledger);
    println!("{heap:?}\n{info}");
    assert_near(heap.in_use, figure("used_memory:"), 5, "in use");
    assert!(heap.free_resident - heap.trimmable > 3 * heap.in_use);
    assert_eq!(setting(&heap.settings, "dirty_decay_ms"), Some("10000"));
    assert_eq!(setting(&heap.settings, "background_thread"), Some("true"));
    assert_eq!(setting(&heap.settings, "variable"), Some("JE_MALLOC_CONF"));
    assert_little_is_unknown(&ledger);
    assert_eq!(sum(&server.look(), |row| row.root() == Root::Lost).blocks, 0);
}
