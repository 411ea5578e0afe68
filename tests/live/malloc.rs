//! The malloc metrics and modes.

use std::process::Command;

use crate::support::*;

#[track_caller]
pub fn assert_family_is_exact(run: &Run) {
    let live = run.folded("malloc-live");
    let total = run.folded("malloc-total");
    let expected = [
        ("by_malloc", 1001, 0),
        ("by_calloc", 1002, 0),
        ("by_realloc", 1003, 10),
        ("by_reallocarray", 1004, 1),
        ("by_aligned_alloc", 1024, 0),
        ("by_memalign", 1006, 0),
        ("by_posix_memalign", 1007, 0),
        ("by_valloc", 1008, 0),
        ("by_strdup", 9, 0),
        ("by_mmap_threshold", 2 * MIB, MIB),
        ("survives_failure", 1011, 0),
        ("frees_all", 0, 1000),
    ];
    for (function, kept, freed) in expected {
        let found = [&live, &total].map(|folded| folded.through(&["main", "family", function]).total());
        assert_eq!(found, [100 * kept, 100 * (kept + freed)], "{function}");
    }
    assert_eq!(live.sum("_start"), live.total());
}

#[test]
fn every_entry_point_is_exact() {
    let Some(_machine) = alone() else { return };
    let run = Run::of_request(&mut Target::native(&["family"]), EXACT);
    assert_family_is_exact(&run);
    // The return probe has replaced a return address on this stack.
    assert!(run.folded("committed").through(&["main", "family", "by_mmap_threshold"]).total() >= 200 * MIB);
    assert_eq!(run.json()["quality"]["lost_events"], 0);
}

#[test]
fn the_fallback_for_kernels_without_sessions_is_exact() {
    let Some(_machine) = alone() else { return };
    let mut target = Target::native(&["family"]);
    let mut command = Command::new(MEMSAMPLER);
    command.env("MEMSAMPLER_DISABLE", "uprobe-sessions,moved-probes,lock-hook");
    let sampler = Sampler::record(&mut command, &[&["--pid", &target.pid()], EXACT].concat());
    target.request();
    assert_family_is_exact(&sampler.stop());
}

#[test]
fn a_static_program_is_exact() {
    let Some(_machine) = alone() else { return };
    let mut target = Target::start(Command::new(workloads("static", &["-static"])).arg("family"));
    assert_family_is_exact(&Run::of_request(&mut target, EXACT));
}

#[track_caller]
pub fn assert_unbiased(options: &[&str]) {
    let run = Run::of_request(&mut Target::native(&["mixed"]), options);
    let live = run.folded("malloc-live");
    let json = run.json();
    for (function, size) in [("small_blocks", 96), ("large_blocks", 4000), ("nested_blocks", 1000)] {
        let group = json["stacks"].as_array().unwrap().iter().find(|group| group["culprit"] == function).unwrap();
        // Three margins are six standard deviations.
        let allowed = 3 * group["margin"].as_i64().unwrap();
        assert!((live.sum(function) - 50_000 * size).abs() <= allowed, "{function}: {group}");
        assert!(size == 96 || allowed < 40_000 * size, "{function} is too vague to prove anything: {group}");
    }
    assert!(json["quality"]["samples"].as_i64().unwrap() < 60_000);
}

#[test]
fn estimates_are_unbiased_at_a_fixed_interval() {
    let Some(_machine) = alone() else { return };
    assert_unbiased(&["--malloc", "probe", "--sample-interval", "16k"]);
}

#[test]
fn estimates_are_unbiased_while_the_interval_adapts() {
    let Some(_machine) = alone() else { return };
    assert_unbiased(&["--malloc", "probe"]);
}

#[test]
fn the_peak_names_who_held_memory_then() {
    let Some(_machine) = shared() else { return };
    let run = Run::of_request(&mut Target::native(&["peak"]), EXACT);
    let holders = |metric| ["by_malloc", "holds_at_peak", "holds_after_peak"].map(|name| run.folded(metric).sum(name));
    assert_eq!(holders("malloc-peak"), [1001, 3_000_000, 0]);
    assert_eq!(holders("malloc-live"), [1001, 0, 1_000_000]);
}

#[test]
fn min_size_leaves_small_calls_without_a_stack() {
    let Some(_machine) = shared() else { return };
    let run = Run::of_request(&mut Target::native(&["peak"]), &[EXACT, &["--min-size", "20 KB"]].concat());
    assert_eq!(run.folded("malloc-total").total(), 3_000_000);
    let reserved = Run::of_request(&mut Target::native(&["layers"]), &["--min-size", "10MiB"]).folded("reserved");
    assert_eq!((reserved.sum("reserves"), reserved.sum("maps_over")), (244 * MIB, 0));
    assert_eq!(reserved.sum("[below --min-size]"), (2 + 5 + 2 + 6) * MIB);
}

#[test]
fn off_touches_no_code() {
    let Some(_machine) = shared() else { return };
    let mut target = Target::native(&["family"]);
    let sampler = Sampler::attach(&target, &["--malloc", "off"]);
    assert!(!target.is_probed());
    target.request();
    let run = sampler.stop();
    assert_eq!((run.folded("malloc-total").total(), &run.json()["quality"]["malloc_mode"]), (0, &"off".into()));
    assert!(run.folded("committed").sum("by_mmap_threshold") >= 200 * MIB);
}

#[test]
fn auto_stays_on_for_a_quiet_program() {
    let Some(_machine) = alone() else { return };
    let run = Run::of_request(&mut Target::native(&["peak"]), &["--sample-interval", "0"]);
    assert_eq!(run.folded("malloc-live").sum("holds_after_peak"), 1_000_000);
    assert!(!run.stdout.contains("candidates"), "{}", run.stdout);
}

#[test]
fn auto_falls_back_to_bursts_and_blames_the_leak_and_not_the_churn() {
    let Some(_machine) = alone() else { return };
    let mut target = Target::native(&["churn"]);
    let mut sampler = Sampler::attach(&target, &[]);
    (0..6).for_each(|_| target.send(""));
    sampler.wait_for_message("warning: malloc is too busy");
    wait_until("the probes are off", || !target.is_probed());
    (0..6).for_each(|_| drop(target.expect("done")));
    let run = sampler.stop();
    let live = run.folded("malloc-live");
    assert!(live.sum("leaking") > 0 && live.sum("churning") == 0, "{live:?}");
    assert!(run.stdout.contains("in candidates") && run.stdout.contains("leaking has lost"), "{}", run.stdout);
    assert_eq!(run.json()["quality"]["malloc_bursts"], true);
}

#[test]
fn bursts_never_blame_churn_whose_frees_fall_in_the_gaps() {
    let Some(_machine) = alone() else { return };
    for entries in ["1000", "300000"] {
        // Five times the usual budget gives a minute's bursts in twelve seconds.
        let run = Run::of_request(&mut Target::native(&["busy", entries, "12"]), &["--max-overhead", "10"]);
        let live = run.folded("malloc-live");
        assert!(live.sum("leaking") > 0 && live.sum("replacing") == 0, "{entries} entries: {live:?}");
        assert!(run.stdout.contains("leaking has lost") && !run.stdout.contains("replacing"), "{}", run.stdout);
    }
}
