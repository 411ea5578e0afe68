//! `gc-alloc`, `gc-live` and `events`, and recordings that have only collections.

use memsampler_facts::SECOND;
use memsampler_recording::Chunk;
use memsampler_recording::schema::{Collection, Event, Holding, Label, Ledger, Metric, Owner};
use serde_json::json;

use super::made::{Made, assert_says, json, text};
use crate::errors::assert_fails;
use crate::support::MIB;

const JSON: &[&str] = &["--format", "json"];

#[test]
fn allocations_go_by_method_with_their_types_and_heaps() {
    let mut made = Made::new();
    for (name, heap, megabytes) in [("byte[]", "large", 30), ("string", "small", 10)] {
        let stack =
            ["Shop.Program.Main()", "Shop.Cart.Print()", "System.Text.StringBuilder.Grow()", &format!("={name}")];
        made.add(Metric::GcAlloc, &stack, &[("type", name), ("heap", heap)], megabytes * MIB);
    }
    let saved = made.save();
    let section = [
        "gc-alloc 40.0 MiB",
        "4.0 MiB/s",
        "> Shop.Cart.Print() Cart.cs:12 (20 objects)",
        "byte[] 75%, string 25%",
        "large 75%",
    ];
    assert_says(&text(saved.report(&[])), &section);
    assert_says(&text(saved.report(&["--metric", "gc-alloc"])), &section);
    let first = &json(saved.report(&["-m", "gc-alloc", "-f", "json", "--from", "5s"]))["stacks"][0];
    assert_eq!([&first["line"], &first["heaps"]], [&json!(12), &json!({"large": 15 * MIB, "small": 5 * MIB})]);
}

#[test]
fn a_method_that_allocates_on_two_lines_shows_both() {
    let mut made = Made::new();
    let before = made.add(Metric::MallocLive, &["Shop.Cart.Buy()"], &[], 3000).save();
    made.shift = 8;
    let after = made.add(Metric::MallocLive, &["Shop.Cart.Buy()"], &[], 1000).save();
    assert_says(&text(after.report(&[])), &["Buy() Cart.cs:12 75%, Cart.cs:20 25%"]);
    assert_eq!(json(after.report(JSON))["stacks"][0]["lines"], json!({"Cart.cs:12": 3000, "Cart.cs:20": 1000}));
    assert_says(&text(before.diff(&after, &[])), &["> Shop.Cart.Buy() (from"]);
}

#[test]
fn a_snapshot_opens_on_its_holders_and_says_what_it_lacks() {
    let mut made = Made::heap();
    let path = ["[static]", "=Shop.Cache.orders", "=List<Shop.Order>", "=Shop.Order"];
    made.add(Metric::GcLive, &path, &[("type", "Shop.Order"), ("generation", "2")], 30 * MIB);
    made.add(Metric::GcLive, &path, &[("type", "Shop.Order"), ("generation", "0")], 10 * MIB);
    made.add(
        Metric::GcLive,
        &["[stack]", "=object[]", "=Shop.File"],
        &[("type", "Shop.File"), ("finalizable", "yes")],
        10 * MIB,
    );
    made.record().heap_snapshots[0].incomplete = true;
    let saved = made.save();
    let holder = ["40.0 MiB 80% > Shop.Cache.orders [static]", "Shop.Order (20 objects; gen0 25%, gen2 75%)"];
    let pieces = [
        &["gc-live 50.0 MiB", "incomplete"][..],
        &holder,
        &["> Shop.File [stack]", "Shop.File (10 objects)", "finalizable 10 objects: 10 Shop.File", "memsampler diff"],
    ];
    assert_says(&text(saved.report(&[])), &pieces.concat());
    let report = json(saved.report(JSON));
    assert_eq!((&report["heap"]["incomplete"], &report["heap"]["finalizable_objects"]), (&json!(true), &json!(10)));
    let folded = saved.report(&["--format", "folded"]);
    assert_says(&String::from_utf8_lossy(&folded.stderr), &["warning:", "incomplete"]);
    assert_eq!(
        text(folded),
        "[stack];object[];Shop.File 10485760\n[static];Shop.Cache.orders;List<Shop.Order>;Shop.Order 41943040\n"
    );
    assert_fails(&saved.report(&["--metric", "malloc-live"]), 1, "--pid");
}

#[test]
fn the_snapshot_is_the_last_one_up_to_the_end_of_the_range() {
    let mut made = Made::new();
    for second in [3, 6] {
        made.snapshot(second);
        made.add(Metric::GcLive, &["[stack]", "=string"], &[], 100 * second as i64);
    }
    let saved = made.save();
    let live = |range: &[&str]| json(saved.report(&[JSON, range].concat()))["totals"]["gc-live"].clone();
    assert_eq!([live(&[]), live(&["--to", "5s"]), live(&["--from", "8s"])], [600, 300, 600]);
    assert_fails(&saved.report(&["--metric", "gc-live", "--to", "2s"]), 1, "--to");
}

#[test]
fn events_go_by_name_and_caller_and_keep_their_payloads() {
    let mut made = Made::new();
    let stack = |caller| [caller, "Shop.Old.Format()", "Shop.Events.Deprecated(int)", "=Shop/Deprecated"];
    for (caller, count) in [("Shop.Cart.Export()", 90_000), ("Shop.Cart.Print()", 10)] {
        made.add(Metric::Events, &stack(caller), &[], count);
        let stack = made.stack(&stack(caller));
        let fields = vec![Label::new("by", caller)];
        let event = Event {
            time: SECOND,
            provider: "Shop".into(),
            name: "Deprecated".into(),
            stack,
            fields,
            ..Event::default()
        };
        made.record().timeline.events.push(event);
    }
    let saved = made.save();
    let raised = "Shop/Deprecated in > Shop.Old.Format()";
    assert_says(
        &text(saved.report(&[])),
        &["90,000 100%", raised, "Shop.Cart.Export()", "10 0%", raised, "Shop.Cart.Print()"],
    );
    let events = &json(saved.report(&["-f", "json", "--focus", "Print"]))["events"];
    assert_eq!((events.as_array().unwrap().len(), &events[0]["fields"]), (1, &json!({"by": "Shop.Cart.Print()"})));
    assert_eq!(events[0]["stack"][0], "Shop.Cart.Print()");
}

#[test]
fn a_metric_that_was_not_recorded_names_what_records_it() {
    let saved = Made::new().save();
    for (metric, remedy) in
        [("gc-alloc", "--gc-alloc"), ("events", "--event"), ("gc-live", "memsampler heap"), ("cpu", "--cpu")]
    {
        assert_fails(&saved.report(&["--metric", metric]), 1, remedy);
    }
}

/// A converted trace with a full GC each second, which `adjust` gives its sizes.
fn trace(adjust: impl Fn(u64, Collection) -> Collection) -> Made {
    let mut made = Made::unwatched();
    made.recording.header.imported_from = "nettrace".into();
    made.record().process.has_gc_events = true;
    let full = |second| Collection { end: second * SECOND, generation: 2, compacting: true, ..Collection::default() };
    made.record().timeline.collections = (0..=10).map(|second| adjust(second, full(second))).collect();
    made
}

#[test]
fn collections_alone_give_the_findings_of_the_gc() {
    let old = |megabytes: u64| vec![0, 0, megabytes << 20];
    let cases = [
        ("", trace(|_, gc| Collection { sizes: old(100), ..gc })),
        ("managed-leak", trace(|second, gc| Collection { sizes: old(10 * second), ..gc })),
        ("gc-not-run", trace(|second, gc| Collection { sizes: old(10 * second), generation: 1, ..gc })),
        ("gc-fragmentation", trace(|_, gc| Collection { sizes: old(100), fragmentation: old(60), ..gc })),
        ("gc-retention", trace(|_, gc| Collection { sizes: old(10), committed: 500 << 20, ..gc })),
        ("high-memory-load", trace(|_, gc| Collection { sizes: old(10), memory_load: 95, ..gc })),
    ];
    for (kind, made) in &cases {
        let report = json(made.save().report(JSON));
        let kinds: Vec<_> =
            report["findings"].as_array().unwrap().iter().map(|one| one["kind"].as_str().unwrap()).collect();
        assert_eq!(kinds.join(" "), *kind);
    }
    let report = text(cases[1].1.save().report(&[]));
    assert_says(&report, &["memsampler heap --pid 7", "gen2 100 MiB +100 MiB", "nettrace"]);
    assert!(!report.contains("malloc"), "{report}");
}

#[test]
fn a_heap_that_grows_steadily_around_a_single_full_gc_is_not_passed_over() {
    // The heap grows from 100 to 300 MiB, and each GC leaves so many of them.
    let recorded = |collections: &[(u64, u64)]| {
        let mut made = Made::new();
        made.record().process.runtime = ".NET 8.0.15".into();
        made.record().process.has_gc_events = true;
        for second in 0..=10 {
            let rss = (100 + 20 * second) << 20;
            let holdings =
                vec![Holding { owner: Owner::GcHeap.into(), committed: rss, resident: rss, ..Holding::default() }];
            made.chunk(Chunk::Ledger(Ledger { process: 1, time: second * SECOND, rss, holdings, ..Ledger::default() }));
        }
        let full = |&(second, left): &(u64, u64)| Collection {
            end: second * SECOND,
            generation: 2,
            sizes: vec![0, 0, left << 20],
            size_before: (100 + 20 * second) << 20,
            ..Collection::default()
        };
        made.record().timeline.collections = collections.iter().map(full).collect();
        made.save()
    };
    let kind = |second, left| json(recorded(&[(second, left)]).report(JSON))["findings"][0]["kind"].clone();
    for second in 0..=10 {
        assert_eq!(kind(second, 100 + 20 * second), if second < 2 { "gc-not-run" } else { "managed-leak" }, "{second}");
    }
    let says = |collections: &[(u64, u64)], words| assert_says(&text(recorded(collections).report(&[])), &[words]);
    says(&[(8, 260)], "160 MiB in 8.0 s");
    says(&[(3, 100)], "120 MiB in 6.0 s");
    // These freed all that was new.
    says(&[(9, 100)], "Unexplained: gc-heap grew");
    says(&[(3, 100), (9, 100)], "Unexplained: gc-heap grew by 200 MiB");
}
