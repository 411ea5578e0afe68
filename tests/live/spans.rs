//! Events and spans from application code, in each language.

mod programs;
mod troubles;

use std::path::{Path, PathBuf};
use std::process::Command;

use memsampler_recording::Recording;
use serde_json::json;

use crate::support::*;
use programs::*;

fn known_c() -> PathBuf {
    c_program("known-c", "known.c", &["spans/c/memsampler.c", "-ldl"])
}

fn known_rust() -> PathBuf {
    rust_program("known-rust", "known.rs", "bin")
}

/// What the stacks through `frame` hold of `metric`, among the samples with these labels.
fn sum(path: &Path, metric: &str, frame: &str, labels: &[&str]) -> i64 {
    let filters = labels.iter().flat_map(|label| ["--where", label]);
    Folded::of(path, &["--metric", metric].into_iter().chain(filters).collect::<Vec<_>>()).sum(frame)
}

fn with_cpu() -> Vec<&'static str> {
    [EXACT, &["--cpu"]].concat()
}

/// One request to `known.c` or `known.rs`.
fn assert_known(run: &Run) {
    let path = &run.path();
    let leaked = |labels: &[&str]| sum(path, "malloc-live", "leak", labels);
    assert_eq!(leaked(&["span=session"]), 150_000);
    assert_eq!(leaked(&["span=resize"]), 133_000);
    assert_eq!(leaked(&["span=decode", "tenant=acme", "width=7"]), 30_000);
    assert_eq!(leaked(&["width=640"]), 100_000);
    assert_eq!(leaked(&["tenant=brief"]), 3000);
    assert_eq!(sum(path, "reserved", "fill_pages", &["span=decode"]), 4 * MIB);
    for (metric, frame) in [("resident", "fill_pages"), ("cpu", "spin")] {
        let all = sum(path, metric, frame, &[]);
        assert!(all > 0 && sum(path, metric, frame, &["span=decode"]) == all, "{metric}");
    }
    assert_eq!(sum(path, "events", "shop/paid", &["span=resize"]), 100);
    assert_eq!(sum(path, "resident", "[diagnostics]", &["span=session"]), 0);

    let report = run.json();
    let events = report["events"].as_array().unwrap();
    let spans = report["spans"].as_array().unwrap();
    let payloads = (0..100).map(|order| json!({"order": order, "amount": "9.5", "note": "caf\u{e9}"}));
    assert!(events.iter().map(|event| event["fields"].clone()).eq(payloads), "{events:?}");
    let named = |name: &str| spans.iter().filter(|span| span["name"] == name).collect::<Vec<_>>();
    assert_eq!(["session", "resize", "decode"].map(|name| named(name).len()), [1, 4, 1]);
    let decode = named("decode")[0];
    assert_eq!((&decode["inside"], &decode["fields"]), (&json!(["resize", "session"]), &json!({"width": 7})));
    assert!(decode["duration_seconds"].as_f64().unwrap() >= 0.09 && decode["partial"] == false);
    assert_eq!((&decode["tid"], &named("session")[0]["partial"]), (&report["process"]["pid"], &json!(true)));
    for loss in ["lost_span_records", "unstored_spans", "dropped_labels"] {
        assert_eq!(report["quality"][loss], 0, "{loss}");
    }
}

#[test]
fn c_with_two_copies_of_the_library_and_its_own_pids_and_clock() {
    let Some(_machine) = shared() else { return };
    let mut command = Command::new("unshare");
    command.args(["--pid", "--time", "--monotonic=100000", "--fork"]).arg(known_c()).arg(shared_library());
    assert_known(&Run::of_request(&mut Target::start(&mut command).inner(), &with_cpu()));
}

#[test]
fn a_launched_program_loses_not_even_its_first_span() {
    let Some(_machine) = shared() else { return };
    let program = known_c();
    let arguments = [&with_cpu()[..], &["--", program.to_str().unwrap(), "once"]].concat();
    let run = Sampler::record(&mut Command::new(MEMSAMPLER), &arguments).wait();
    assert_known(&run);
    assert_eq!(sum(&run.path(), "malloc-live", "leak", &["user=ada"]), 150_000);
}

#[test]
fn a_forked_child_has_its_own_ring_in_c_and_rust() {
    let Some(_machine) = shared() else { return };
    for program in [known_c(), known_rust()] {
        assert_known(&Run::of_request(&mut Target::start(Command::new(program).arg("forked")).inner(), &with_cpu()));
    }
}

#[test]
fn the_agent_and_a_recording_both_get_every_span() {
    let Some(_machine) = shared() else { return };
    let group = TestCgroup::with_limit(4096 * MIB);
    let folder = tempfile::tempdir().unwrap();
    let mut target = Target::start(&mut group.wrap(&Command::new(known_rust())));
    let options = ["--malloc", "off", "--interval", "1h", "--output-dir", folder.path().to_str().unwrap()];
    let mut agent = crate::agent::start_agent(&group, &options);
    crate::agent::wait_for_following(&mut agent, &target);
    assert_known(&Run::of_request(&mut target, &with_cpu()));
    agent.stop();
    let files = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<PathBuf> = files.filter(|path| path.extension().is_some_and(|end| end == "msrec")).collect();
    let [file] = &files[..] else { panic!("{files:?}") };
    assert_eq!(sum(file, "reserved", "fill_pages", &["span=decode", "tenant=acme"]), 4 * MIB);
    assert_eq!(sum(file, "events", "shop/paid", &[]), 100);
    let recording = Recording::read(std::fs::File::open(file).unwrap()).unwrap();
    assert_eq!(recording.processes[&1].timeline.events.iter().filter(|event| event.duration.is_some()).count(), 6);
}

#[test]
fn csharp_labels_native_and_managed_allocations() {
    on_each_runtime(|version| {
        let run = Run::lossless(|| {
            let mut command = dotnet_command(version, "Spans.Known");
            let mut target = Target::start(command.env("LD_LIBRARY_PATH", shared_library().parent().unwrap()));
            // So that the JIT's own allocations are over.
            target.request();
            Run::of_request(&mut target, &[EXACT, &["--gc-alloc"]].concat())
        });
        for (labels, parts) in [(&["span=preview"][..], 1), (&["span=resize", "tenant=caf\u{e9}", "width=640"], 3)] {
            let of = |metric| sum(&run.path(), metric, "Shop.Spans.Work(int)", labels);
            assert_near(of("malloc-live"), 100_000 * parts, 5, "malloc");
            assert_near(of("gc-alloc"), 102_400_000 * parts, 20, "managed");
        }
        let report = run.json();
        assert_eq!(report["quality"]["spans"], 200);
        assert_eq!(report["events"][0]["fields"], json!({"amount": "9.5", "note": "x".repeat(600) + "..."}));
    });
}

#[test]
fn a_leak_from_java_through_jni_into_rust_has_both_frames_and_the_label() {
    let Some(_machine) = shared() else { return };
    let Some(mut java) = crate::jvm::java(crate::jvm::JDKS[0], "spans/Thumbnails.java") else { return };
    java.arg("shop.Thumbnails").arg(rust_program("libthumbnails.so", "thumbnails.rs", "cdylib"));
    let run = Run::of_request(&mut Target::start(&mut java), EXACT);
    for width in [64, 640] {
        let label = format!("width={width}");
        let leaks = run.folded_with(&["--metric", "malloc-live", "--where", "span=resize", "--where", &label]);
        let in_rust = leaks.through(&["Java_shop_Thumbnails_resize", "thumbnails::leak_pixels"]);
        assert_eq!(in_rust.sum("shop.Thumbnails.serve(int)"), 50 * 100 * width, "{leaks:?}");
    }
}
