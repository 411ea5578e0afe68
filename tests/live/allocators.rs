//! Allocators other than glibc's.

mod custom;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::*;

const JEMALLOC: &str = "libjemalloc.so.2";
const MIMALLOC: &str = "libmimalloc.so.2";
const TCMALLOC: &str = "libtcmalloc_minimal.so.4";
const SHIM: &[&str] = &["--malloc", "shim", "--sample-interval", "0"];
/// Of each request.
const ROUNDS: i64 = 20;

/// A function, and the bytes that it leaks and frees in one round.
type Known = (&'static str, i64, i64);

const FUNCTIONS: &[Known] = &[
    ("by_malloc", 1001, 300_000),
    ("by_calloc", 1002, 0),
    ("by_realloc", 1003, 10),
    ("by_aligned", 2124, 0),
    ("by_own_interface", 2000, 150),
    ("by_strdup", 9, 0),
];
const OPERATORS: &[Known] =
    &[("by_new", 301_300, 0), ("by_aligned_new", 1408, 0), ("deletes_all", 0, 1384), ("after_a_catch", 77, 0)];

static DYNAMIC: LazyLock<PathBuf> = LazyLock::new(|| build("c++", "operators.cc", "operators", ""));

fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("allocators-{name}"))
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn build(compiler: &str, source: &str, name: &str, flags: &str) -> PathBuf {
    let source = format!("{}/tests/programs/allocators/{source}", env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new(compiler);
    command.args(["-O2", "-Wall", "-Werror", "-pthread", &source, "-o"]).arg(scratch(name));
    run(command.args(flags.split_whitespace()));
    scratch(name)
}

fn preloading(library: &str) -> Target {
    Target::start(Command::new(&*DYNAMIC).env("LD_PRELOAD", library))
}

fn record(program: &Path, options: &[&str]) -> Run {
    Run::of_request(&mut Target::start(&mut Command::new(program)), options)
}

fn launch(program: &Path, options: &[&str]) -> Run {
    let run =
        Sampler::record(&mut Command::new(MEMSAMPLER), &[options, &["--", program.to_str().unwrap(), "now"]].concat());
    let run = run.wait();
    assert_eq!(run.status.code(), Some(7), "{}", run.stderr);
    run
}

#[track_caller]
fn assert_exact(run: &Run, known: &[&[Known]]) {
    let live = run.folded("malloc-live");
    let total = run.folded("malloc-total");
    for &(function, kept, freed) in known.iter().copied().flatten() {
        let found = [&live, &total].map(|folded| folded.through(&["work", "round_of_work", function]).total());
        assert_eq!(found, [ROUNDS * kept, ROUNDS * (kept + freed)], "{function}: {}{live:?}", run.stderr);
    }
    assert_eq!(live.sum("runs_out"), 0, "{live:?}");
}

/// The program aborts unless every exception and handler works, and then its request fails.
#[track_caller]
fn assert_preloaded_is_exact(library: &str, name: &str) {
    let Some(_machine) = shared() else { return };
    let mut target = preloading(library);
    for options in [EXACT, SHIM] {
        let run = Run::of_request(&mut target, options);
        assert_exact(&run, &[FUNCTIONS, OPERATORS]);
        assert!(!run.stderr.contains("warning"), "{}", run.stderr);
        assert_eq!(run.folded("malloc-live").through(&["after_a_catch", "operator new"]).total(), ROUNDS * 77);
        assert!(
            !run.stdout.contains(&format!("the heap of {name}")) && !run.stdout.contains("MALLOC_ARENA_MAX"),
            "{}",
            run.stdout
        );
    }
    target.request();
}

#[test]
fn a_preloaded_jemalloc_is_exact() {
    assert_preloaded_is_exact(JEMALLOC, "jemalloc");
}

#[test]
fn a_preloaded_mimalloc_is_exact() {
    assert_preloaded_is_exact(MIMALLOC, "mimalloc");
}

#[test]
fn a_preloaded_tcmalloc_is_exact() {
    assert_preloaded_is_exact(TCMALLOC, "tcmalloc");
}

#[test]
fn exceptions_pass_while_another_process_is_probed_in_the_same_file() {
    let Some(_machine) = shared() else { return };
    let other = preloading(TCMALLOC);
    let _others_sampler = Sampler::attach(&other, EXACT);
    assert_exact(&Run::of_request(&mut preloading(TCMALLOC), EXACT), &[FUNCTIONS, OPERATORS]);
}

#[test]
fn exceptions_pass_through_glibc_too() {
    let Some(_machine) = shared() else { return };
    let mut target = preloading("");
    [EXACT, SHIM]
        .into_iter()
        .for_each(|options| assert_exact(&Run::of_request(&mut target, options), &[FUNCTIONS, OPERATORS]));
}

#[test]
fn a_command_is_exact_from_its_first_call() {
    let Some(_machine) = shared() else { return };
    let program = build("c++", "operators.cc", "needs-jemalloc", "-ljemalloc");
    [EXACT, SHIM].into_iter().for_each(|options| assert_exact(&launch(&program, options), &[FUNCTIONS, OPERATORS]));
}

#[test]
fn a_static_tcmalloc_is_exact_without_sessions() {
    let Some(_machine) = shared() else { return };
    let program = build("c++", "operators.cc", "static-tcmalloc", "-static -ltcmalloc_minimal");
    let mut target = Target::start(&mut Command::new(program));
    let mut command = Command::new(MEMSAMPLER);
    command.env("MEMSAMPLER_DISABLE", "uprobe-sessions,moved-probes");
    let sampler = Sampler::record(&mut command, &[&["--pid", &target.pid()], EXACT].concat());
    target.request();
    assert_exact(&sampler.stop(), &[FUNCTIONS, OPERATORS]);
}

#[test]
fn a_jemalloc_in_the_program_is_exact_and_the_shim_refuses_it() {
    let Some(_machine) = shared() else { return };
    let program = build("c++", "operators.cc", "has-jemalloc", "-l:libjemalloc_pic.a");
    assert_exact(&launch(&program, EXACT), &[FUNCTIONS, OPERATORS]);
    let refusal = memsampler(&["--malloc", "shim", "--", program.to_str().unwrap(), "now"]);
    let message = String::from_utf8_lossy(&refusal.stderr);
    assert!(message.contains("has jemalloc linked in") && message.contains("--malloc probe"), "{message}");
    assert_eq!(refusal.status.code(), Some(1));
}

/// As Rust's crate builds it.
#[test]
fn a_prefixed_jemalloc_beside_glibc_is_exact() {
    let Some(_machine) = shared() else { return };
    let names = "malloc calloc realloc free aligned_alloc memalign posix_memalign valloc malloc_usable_size mallocx \
                 rallocx dallocx sdallocx mallctl";
    let renames = names.split_whitespace().map(|name| format!("--redefine-sym={name}=_rjem_{name}"));
    let archive = run(Command::new("cc").arg("-print-file-name=libjemalloc_pic.a"));
    run(Command::new("objcopy").args(renames).arg(archive.trim()).arg(scratch("rjem.a")));
    let program = build("cc", "plain.c", "prefixed", &format!("-u _rjem_malloc {} -lm", scratch("rjem.a").display()));
    assert_exact(&record(&program, EXACT), &[FUNCTIONS]);

    let warning = record(&program, SHIM).stderr;
    assert!(warning.contains("has jemalloc linked in, where the shim cannot wrap it"), "{warning}");
    run(Command::new("strip").arg(&program));
    let warning = record(&program, EXACT).stderr;
    assert!(warning.contains("has jemalloc linked in and is stripped, so none of it is watched"), "{warning}");
}

#[test]
fn musl_is_exact() {
    let Some(_machine) = shared() else { return };
    let dynamic = build("musl-gcc", "plain.c", "musl", "");
    [EXACT, SHIM].into_iter().for_each(|options| assert_exact(&record(&dynamic, options), &[FUNCTIONS]));
    let whole = build("musl-gcc", "plain.c", "static-musl", "-static -Wl,--eh-frame-hdr");
    assert_exact(&launch(&whole, EXACT), &[FUNCTIONS]);
}

#[test]
fn a_stripped_static_program_is_told_what_it_lacks() {
    let Some(_machine) = shared() else { return };
    let run = launch(&build("musl-gcc", "plain.c", "stripped", "-static -s"), &[]);
    assert!(run.stderr.contains("allocators-stripped is static and stripped"), "{}", run.stderr);
}

#[test]
fn nested_calls_give_no_second_chance_at_a_sample() {
    let Some(_machine) = shared() else { return };
    const REQUESTS: i64 = 25;
    // jemalloc's aligned `new` calls its aligned_alloc.
    let mut target = preloading(JEMALLOC);
    for mode in ["probe", "shim"] {
        let sampler = Sampler::attach(&target, &["--malloc", mode, "--sample-interval", "4096"]);
        (0..REQUESTS).for_each(|_| drop(target.request()));
        // That is about six standard deviations, and two chances would give 70% more.
        let found = sampler.stop().folded("malloc-total").sum("by_aligned_new");
        assert_near(found, REQUESTS * ROUNDS * 1408, 42, mode);
    }
}
