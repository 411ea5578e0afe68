//! `--fail-on-leak`.

mod descendants;

use std::process::Output;

use memsampler_recording::schema::{Event, Metric};

use super::filters::three_leaks;
use super::made::{Made, Saved, assert_says, text};
use crate::errors::assert_fails;
use crate::support::*;

const PASSED: i32 = 0;
const LEAKED: i32 = 3;
const CANNOT_TELL: i32 = 4;
const LIMIT: &[&str] = &["--fail-on-leak", "1MB"];

#[track_caller]
fn assert_verdict(output: Output, status: i32, reason: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert_says(&message, &["leak of more than", reason]);
    assert_eq!(output.status.code(), Some(status), "{message}");
    assert!(!output.stdout.is_empty(), "the report comes all the same");
}

#[test]
fn a_real_leak_fails_until_it_is_suppressed() {
    let Some(_machine) = shared() else { return };
    let run = Run::of_request(&mut Target::native(&["peak"]), EXACT);
    let known = Saved::with("holds_after_peak");
    let report = |options: &[&str]| memsampler(&[&["report", run.path().to_str().unwrap()], options].concat());
    assert_verdict(report(&["--fail-on-leak", "900k"]), LEAKED, "holds_after_peak");
    assert_verdict(report(LIMIT), PASSED, "not freed");
    assert_verdict(report(&["--fail-on-leak", "900k", "--suppressions", known.path()]), PASSED, "not freed");
}

#[test]
fn a_command_is_judged_unless_it_fails_by_itself() {
    let Some(_machine) = shared() else { return };
    let run = |script: &str| memsampler(&[LIMIT, &["--", "sh", "-c", script]].concat());
    assert_verdict(run("true"), PASSED, "not freed");
    assert_verdict(run("kept=$(printf %3000000s '')"), LEAKED, "not freed");
    assert_verdict(run("exit 7"), 7, "not freed");
}

#[test]
fn what_was_not_fully_watched_never_passes() {
    type Spoil = fn(&mut Made);
    let flaws: [(Spoil, &str); 8] = [
        (|made| made.record().timeline.events.clear(), "not watched"),
        (|made| made.mark(9, Event::MALLOC_UNWATCHED), "90%"),
        (|made| made.mark(5, Event::MALLOC_DRAINING), "50%"),
        (|made| made.record().quality.lost_events = 2, "2 events"),
        (|made| made.record().quality.untracked_blocks = 1, "1 event"),
        (|made| _ = made.recording.processes.insert(2, Default::default()), "2 processes"),
        (|made| made.recording.header.min_size = 4096, "--min-size"),
        (|made| made.recording.header.sample_interval = Some(512 << 10), "--sample-interval"),
    ];
    let whole = Made::new().save();
    assert_verdict(whole.report(LIMIT), PASSED, "0 B");
    assert_verdict(whole.diff(&whole, LIMIT), PASSED, "0 B");
    for (spoil, reason) in flaws {
        let mut made = Made::new();
        spoil(&mut made);
        assert_verdict(made.save().report(LIMIT), CANNOT_TELL, reason);
        assert_verdict(whole.diff(&made.save(), LIMIT), CANNOT_TELL, reason);
    }
    let bytes = std::fs::read(whole.path()).unwrap();
    assert_verdict(Saved::with(&bytes[..bytes.len() - 1]).report(LIMIT), CANNOT_TELL, "only in part");
    assert_verdict(Made::heap().save().report(LIMIT), CANNOT_TELL, "diff two");
}

#[test]
fn a_where_with_an_unknown_key_never_passes() {
    let saved = three_leaks().save();
    let empty = Made::new().save();
    for (label, hint) in [("thred=worker", "keys are thread"), ("module=libz", "--focus")] {
        let options = [LIMIT, &["--where", label]].concat();
        assert_verdict(saved.report(&options), CANNOT_TELL, hint);
        assert_verdict(saved.diff(&saved, &options), CANNOT_TELL, hint);
    }
    let idle = saved.report(&[LIMIT, &["--where", "thread=idle", "-f", "pprof"]].concat());
    assert_says(&String::from_utf8_lossy(&idle.stderr), &["selects nothing", "--group-by"]);
    assert_verdict(idle, PASSED, "0 B");
    assert_verdict(empty.diff(&saved, &[LIMIT, &["--where", "thread=worker"]].concat()), LEAKED, "10.0 MiB");
}

#[test]
fn blocks_from_before_a_window_with_gaps_are_only_candidates() {
    let mut made = Made::new();
    made.sampled(&["Shop.Cart.Buy()"], 128, 16 << 10);
    made.record().intervals[0].changes.iter_mut().for_each(|changes| changes.born.fill(0));
    // As agents have stored it.
    let warning =
        "malloc was watched with gaps before this recording began, so older blocks are candidates, not proven leaks";
    made.record().quality.warnings.push(warning.into());
    let saved = made.save();
    assert_verdict(saved.report(LIMIT), CANNOT_TELL, "unseen before the recording");
    assert_says(&text(saved.report(&[])), &["malloc-live", "in candidates"]);
    assert_verdict(saved.report(&[LIMIT, &["--from", "0s"]].concat()), PASSED, "0 B");
}

#[test]
fn an_estimate_must_clear_the_limit_by_its_margin() {
    for (samples, status) in [(32, PASSED), (64, CANNOT_TELL), (128, LEAKED)] {
        let saved = Made::new().sampled(&["Shop.Cart.Buy()"], samples, 16 << 10).save();
        assert_verdict(saved.report(LIMIT), status, "Shop.Cart.Buy()");
    }
}

#[test]
fn growth_counts_also_where_something_else_shrank() {
    let [before, after] = ["=Shop.Cache.old", "=Shop.Cache.new"]
        .map(|field| Made::heap().add(Metric::GcLive, &["[static]", field, "=string"], &[], 10 * MIB).save());
    assert_verdict(before.diff(&after, LIMIT), LEAKED, "gc-live grew by 10.0 MiB");
    assert_verdict(before.diff(&after, &[LIMIT, &["--ignore", "new"]].concat()), PASSED, "0 B");
    assert_verdict(three_leaks().save().diff(&three_leaks().save(), LIMIT), PASSED, "0 B");
    assert_fails(&before.diff(&after, &[LIMIT, &["--metric", "cpu"]].concat()), 2, "count");
}

#[test]
fn what_a_jvm_takes_for_itself_is_no_leak_but_a_direct_buffer_is() {
    let verdict = |caller: &str| {
        let mut made = Made::new();
        made.add(
            Metric::MallocLive,
            &["shop.Cart.pay()", caller, "libjvm.so!os::malloc", "libc.so.6!malloc"],
            &[],
            2 * MIB,
        );
        made.save().report(LIMIT).status.code()
    };
    assert_eq!(verdict("java.lang.ClassLoader.defineClass1()"), Some(PASSED));
    assert_eq!(verdict("jdk.internal.misc.Unsafe.allocateMemory0(long)"), Some(LEAKED));
}

#[test]
fn a_trace_without_gc_events_says_that_it_cannot_tell() {
    on_each_runtime(|version| {
        let (_folder, path) = nettrace(version, "Leaks.Known", "Microsoft-Windows-DotNETRuntime:0x10:5", |_| {});
        let output = memsampler(&[&["report", path.to_str().unwrap()], LIMIT].concat());
        let report = String::from_utf8_lossy(&output.stdout).into_owned();
        assert!(report.contains("Cannot tell") && !report.contains("No findings"), "{report}");
        assert_verdict(output, CANNOT_TELL, "no GC events");
    });
}
