//! Managed allocations and events, live and from `.nettrace` files.

mod native_frames;

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const RECEIPTS: [&str; 2] = ["Shop.Managed.PrintReceipts(int)", "Shop.Receipt"];
const OLD_FORMAT: &str = "Shop.Managed.OldFormat(int)";
const DEPRECATED: &str = "Shop-Legacy/Deprecated";

#[track_caller]
pub fn assert_allocations(folded: impl Fn(&[&str]) -> Folded, counted: i64) {
    let all = folded(&["--metric", "gc-alloc"]);
    assert_near(all.total(), counted, 10, "all bytes");
    all.assert_whole_and_named(99);
    for (heap, method, kind, bytes) in [
        ("small", RECEIPTS[0], RECEIPTS[1], 10_000_000 * 32),
        ("large", "Shop.Managed.ScanPages()", "int[]", 200 * 1_000_024),
        ("pinned", "Shop.Managed.PinBuffers()", "byte[]", 20_000 * 10_024),
    ] {
        let on_heap = folded(&["--metric", "gc-alloc", "--where", &format!("heap={heap}")]);
        let by_method = on_heap.through(&["Shop.Program.Main(string[])", "Shop.Managed.Allocating()", method]);
        assert_near(by_method.sum_where(|stack| stack.last().unwrap() == kind), bytes, 10, heap);
    }
}

#[test]
fn allocations_add_up_to_what_the_runtime_counts() {
    on_each_runtime(|version| {
        let mut target = Target::dotnet(version, "Managed.Allocating");
        let sampler = Sampler::attach(&target, &["--gc-alloc", "--malloc", "off"]);
        let counted = target.request()[0];
        let run = sampler.stop();
        assert_allocations(|options| run.folded_with(options), counted);
        let on_main = run.folded_with(&["--metric", "gc-alloc", "--where", "thread=dotnet"]);
        assert_near(on_main.total(), counted, 10, "the main thread");
        assert!(run.stdout.contains("gc-alloc") && run.stdout.contains(RECEIPTS[0]), "{}", run.stdout);
    });
}

#[test]
fn every_object_is_counted_from_the_start_and_children_do_not_wait() {
    on_each_runtime(|version| {
        let root = samples(version).join("root/dotnet");
        let app = samples(version).join("app/Shop.dll");
        let command = [root.to_str().unwrap(), app.to_str().unwrap(), "Managed.Counted"];
        let options = [&["--gc-alloc=every", "--malloc", "off", "--"], &command[..]].concat();
        let run = Sampler::record(&mut Command::new(MEMSAMPLER), &options).wait();
        assert_eq!(run.status.code(), Some(7), "{}", run.stderr);
        assert_eq!(run.folded("gc-alloc").through(&RECEIPTS).total(), 12_345 * 32);
    });
}

#[test]
fn every_object_needs_a_dotnet_command() {
    let Some(_machine) = shared() else { return };
    for (options, remedy) in [(&["--pid", "1"][..], "give -- COMMAND"), (&["--", "sh", "-c", "exit 9"], "not a script")]
    {
        let output = memsampler(&[&["--gc-alloc=every"], options].concat());
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(remedy));
    }
}

fn payload(report: &Value, name: &str) -> Value {
    let events = report["events"].as_array().unwrap();
    events.iter().rfind(|event| event["name"] == name).unwrap_or_else(|| panic!("no {name}"))["fields"].clone()
}

#[test]
fn events_have_their_payloads_and_stacks_with_everything_else_on() {
    on_each_runtime(|version| {
        let mut target = Target::dotnet(version, "Managed.Raising");
        let sources = ["Shop-Legacy", "Shop-Modern", "Microsoft-Windows-DotNETRuntime:0x8000", "Shop-Misspelt"];
        let options = sources.into_iter().flat_map(|source| ["--event", source]).chain(["--gc-alloc", "--cpu"]);
        let sampler = Sampler::attach(&target, &options.collect::<Vec<_>>());
        target.request();
        let run = sampler.stop();
        let calls = run.folded("events").through(&[DEPRECATED]);
        assert_eq!(calls.through(&["Shop.Managed.Raise()", "Shop.Managed.ExportOrders(int)", OLD_FORMAT]).total(), 30);
        assert_eq!(calls.through(&["Shop.Managed.Raise()", "Shop.Managed.PrintLabels()", OLD_FORMAT]).total(), 1);
        calls.assert_whole_and_named(100);
        assert!(run.folded("gc-alloc").sum(RECEIPTS[0]) > 0);

        let report = run.json();
        assert_eq!(payload(&report, "Deprecated"), json!({"function": "OldFormat", "order": -1}));
        let customer = "01234567-89ab-cdef-0123-456789abcdef";
        let when = "2024-02-29T12:30:15Z";
        let paid = json!({"late": "true", "amount": "2.5", "balance": -7, "customer": customer, "when": when});
        assert_eq!(payload(&report, "Paid"), paid);
        // The runtime does not describe this kind of event.
        assert_eq!(payload(&report, "Signed"), json!({"payload": "02000000cafe"}));
        assert_eq!(payload(&report, "Packed"), json!({"fragile": "true", "box.width": 3, "note": "a\n\u{1b}[2J"}));
        assert_eq!(payload(&report, "Measured"), json!({"sizes": "[3, 4]", "fits": "true"}));
        let thrown = json!({"type": "System.InvalidOperationException", "message": "out of boxes"});
        assert_eq!(payload(&report, "ExceptionThrown"), thrown);
        let silent: Vec<&str> = run.stderr.lines().filter(|line| line.contains("no event has come")).collect();
        assert!(matches!(silent[..], [line] if line.contains("Shop-Misspelt")), "{}", run.stderr);
    });
}

#[test]
fn a_flood_of_events_keeps_its_count() {
    on_each_runtime(|version| {
        let mut target = Target::dotnet(version, "Managed.Flooding");
        let sampler = Sampler::attach(&target, &["--event", "Shop-Legacy", "--malloc", "off"]);
        target.request();
        let run = sampler.stop();
        let report = run.json();
        let counted = run.folded("events").sum(DEPRECATED);
        let quality = |name: &str| report["quality"][name].as_i64().unwrap();
        assert_eq!(counted + quality("lost_runtime_events"), 50_000);
        let stored = report["events"].as_array().unwrap().len() as i64 + report["events_omitted"].as_i64().unwrap();
        assert_eq!(stored + quality("unstored_events"), counted);
    });
}

#[test]
fn trace_prints_the_events_that_pass_the_filter_and_no_calls() {
    on_each_runtime(|version| {
        let mut target = Target::dotnet(version, "Managed.Raising");
        let options = ["trace", "--pid", &target.pid(), "--event", "Shop-Legacy:0x1:warning", "--event", "Shop-Modern"];
        let sampler = Sampler::start(Command::new(MEMSAMPLER).args(options));
        target.request();
        let text = sampler.stop().stdout;
        let entries: Vec<&str> = text.split_terminator("\n\n").collect();
        assert_eq!(entries.len(), 33, "{text}");
        let thread = format!("{DEPRECATED} function=\"OldFormat\" order=-1 by thread {} (dotnet)", target.pid());
        assert!(entries[30].contains(&thread) && entries[30].contains("Shop.Managed.PrintLabels()"), "{}", entries[30]);
        assert!(entries[31].contains("Packed") && !text.contains('\u{1b}'), "{}", entries[31]);
    });
}
