//! `memsampler diff`.

use memsampler_analysis::{Diff, Query};
use memsampler_recording::Chunk;
use memsampler_recording::schema::{Frame, FrameKind, Metric, Profile};
use memsampler_render::{Format, Style};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::made::{Made, assert_says, json, text};
use crate::errors::assert_fails;
use crate::support::*;

#[test]
fn two_builds_compare_by_name() {
    let Some(_machine) = shared() else { return };
    let once = Run::of_request(&mut Target::native(&["family"]), EXACT);
    let other_build = workloads("workloads-elsewhere", &["-no-pie", "-falign-functions=256"]);
    let mut target = Target::start(std::process::Command::new(other_build).arg("family"));
    let sampler = Sampler::attach(&target, EXACT);
    target.request();
    target.request();
    let twice = sampler.stop();
    let paths = [&once, &twice].map(|run| run.path().into_os_string().into_string().unwrap());
    let report = json(memsampler(&["diff", &paths[0], &paths[1], "--format", "json", "--focus", "^by_"]));
    let changes = report["changes"].as_array().unwrap();
    let by_calloc = changes.iter().find(|change| change["culprit"] == "by_calloc").unwrap();
    assert_eq!([&by_calloc["before"], &by_calloc["change"], &by_calloc["objects_change"]], [100_200, 100_200, 100]);
    assert!(changes.iter().all(|change| change["change"] == change["before"]), "{report}");
}

#[test]
fn addresses_lines_and_library_versions_are_no_change() {
    let [before, after] = [(0, "libz.so.1.2!", 10), (5, "libz.so.1.3!", 30)].map(|(shift, nameless, megabytes)| {
        let mut made = Made::new();
        made.shift = shift;
        let same = [&["Shop.Cart.Zip()"][..], &vec![nameless; 1 + shift as usize]].concat();
        made.add(Metric::MallocLive, &same, &[], 100 * MIB);
        made.add(Metric::MallocLive, &["Shop.Cart.Buy()"], &[("thread", nameless)], megabytes * MIB);
        made.add(Metric::MallocLive, &["Shop.Cart.Gone()"], &[], if shift == 0 { 5 * MIB } else { 0 }).save()
    });
    assert_eq!(text(before.diff(&after, &["-f", "folded"])), "Shop.Cart.Buy() 20971520\nShop.Cart.Gone() -5242880\n");
    let pieces = [
        "grew most in Shop.Cart.Buy(), by 20.0 MiB",
        "malloc-live +15.0 MiB",
        "Buy() Cart.cs:17",
        "-5.0 MiB > Shop.Cart.Gone()",
    ];
    assert_says(&text(before.diff(&after, &[])), &pieces);
    assert_says(
        &text(before.diff(&after, &["-f", "svg"])),
        &["Buy()&#10;+20.0 MiB", "hsl(4,", "Gone()&#10;-5.0 MiB", "hsl(214,", "Zip()&#10;unchanged"],
    );
    assert_eq!(
        json(before.diff(&after, &["-f", "json", "--to", "5s", "--ignore", "Gone"]))["total"]["change"],
        10 * MIB
    );
    assert_fails(&before.diff(&after, &["--format", "speedscope"]), 2, "cannot carry a diff");
    assert_fails(&before.diff(&after, &["-f", "json", "-o", after.path()]), 2, "itself");
}

#[test]
fn two_snapshots_lead_with_the_type_and_the_field() {
    let [before, after] = [("0", 10), ("2", 30)].map(|(generation, megabytes)| {
        let mut made = Made::heap();
        let labels = [("type", "byte[]"), ("generation", generation)];
        made.add(Metric::GcLive, &["[static]", "=Shop.Heaps.Slots", "=byte[][]", "=byte[]"], &labels, 100 * MIB);
        made.add(
            Metric::GcLive,
            &["[static]", "=Shop.Heaps.Kept", "=List<byte[]>", "=byte[]"],
            &labels,
            megabytes * MIB,
        )
        .save()
    });
    let report = text(before.diff(&after, &[]));
    assert!(report.starts_with("byte[] grew by 20.0 MiB, held by the static field Shop.Heaps.Kept.\n"), "{report}");
    assert!(!report.contains("Slots"), "{report}");
    let groups = &json(before.diff(&after, &["-f", "json", "--group-by", "generation"]))["groups"];
    assert_eq!(
        json!([groups[0]["name"], groups[0]["change"], groups[1]["change"]]),
        json!(["2", 130 * MIB, -110 * MIB])
    );
}

#[test]
fn a_field_is_the_same_with_and_without_its_type() {
    let heap = |fields: &[&str]| {
        let mut made = Made::heap();
        for field in fields {
            made.add(Metric::GcLive, &["[static]", field, "=string"], &[], 100);
        }
        made.save()
    };
    let before = heap(&["=Kept", "=Shop.A.Slots", "=Cache"]);
    let after = heap(&["=Shop.A.Kept", "=Slots", "=Shop.A.Cache", "=Shop.B.Cache"]);
    let ambiguous = "[static];Cache;string -100\n[static];Shop.A.Cache;string 100\n[static];Shop.B.Cache;string 100\n";
    assert_eq!(text(before.diff(&after, &["--format", "folded"])), ambiguous);
}

#[test]
fn recordings_that_do_not_compare_say_why() {
    let watched = Made::new().save();
    let unwatched = Made::unwatched().save();
    let heap = Made::heap().save();
    assert_fails(&watched.diff(&heap, &[]), 1, "BEFORE has malloc-live, and AFTER has gc-live");
    assert_fails(&heap.diff(&watched, &["--metric", "gc-live"]), 1, "in AFTER");
    assert_fails(&unwatched.diff(&watched, &["--metric", "malloc-live"]), 1, "in BEFORE");
    let mut longer = Made::new();
    longer.recording.duration *= 2;
    assert_says(&text(watched.diff(&longer.save(), &[])), &["BEFORE lasts 10.0 s and AFTER 20.0 s", "--to"]);
}

#[test]
fn script_functions_go_by_their_file_wherever_the_release_lies() {
    let [before, after] = [("v1", [30, 10]), ("v2", [10, 30])].map(|(release, megabytes)| {
        let mut made = Made::new();
        for (id, (folder, megabytes)) in (1..).zip([("cart", megabytes[0]), ("shop", megabytes[1]), ("same", 50)]) {
            made.add(Metric::MallocLive, &["parse"], &[], megabytes * MIB);
            let file = format!("/srv/{release}/{folder}/index.js");
            let frame = Frame { kind: FrameKind::Managed.into(), name: "parse".into(), file, ..Frame::default() };
            made.recording.tables.replace_frames([(id, vec![frame])]);
        }
        made.save()
    });
    let report = json(before.diff(&after, &["-f", "json"]));
    let changes: Vec<_> =
        report["changes"].as_array().unwrap().iter().map(|one| [&one["before"], &one["after"]]).collect();
    assert_eq!(json!(changes), json!([[10 * MIB, 30 * MIB], [30 * MIB, 10 * MIB]]));
}

#[test]
fn cpu_samples_of_different_lengths_compare_by_time() {
    let [before, same, more] = [(10, 1000), (1, 10_000), (1, 20_000)].map(|(milliseconds, samples)| {
        let mut made = Made::new();
        made.recording.header.cpu_period = milliseconds * 1_000_000;
        made.add(Metric::Cpu, &["Shop.Spin()"], &[], samples).save()
    });
    let report = json(before.diff(&same, &["-f", "json", "-m", "cpu"]));
    assert_eq!([&report["total"]["before"], &report["total"]["change"]], [10_000, 0]);
    assert_says(&report["notes"].to_string(), &["10 ms in BEFORE", "samples of 1 ms"]);
    assert_eq!(text(more.diff(&before, &["-f", "folded", "-m", "cpu"])), "Shop.Spin() -10000\n");
}

#[test]
fn pprof_files_compare_by_any_common_metric_and_get_no_advice_on_times() {
    let [before, after] = [1, 2].map(|times| {
        let mut made = Made::unwatched();
        made.chunk(Chunk::Profile(Profile { process: 1, ..Profile::default() }));
        made.recording.duration *= times;
        made.add(Metric::MallocTotal, &["Shop.Cart.Buy()"], &[], times as i64 * 10 * MIB).save()
    });
    let report = text(before.diff(&after, &[]));
    assert_says(&report, &["malloc-total grew", "BEFORE lasts"]);
    assert!(!report.contains("--to"), "{report}");
}

/// Samples 100 stacks of up to 10 MiB, of which the first has `extra` bytes more.
fn sample(random: &mut impl Rng, weight: i64, extra: i64) -> Made {
    let mut made = Made::new();
    for stack in 0..100 {
        let mut left = (10 * MIB / (1 + stack) + if stack == 0 { extra } else { 0 }) as f64;
        let gaps =
            std::iter::repeat_with(|| -(1.0 - f64::from(random.next_u32()) / 2f64.powi(32)).ln() * weight as f64);
        let samples = gaps.take_while(|gap| {
            left -= gap;
            left > 0.0
        });
        made.sampled(&[&format!("Shop.Cart.Method{stack}()")], samples.count() as i64, weight);
    }
    made
}

fn written(before: &Made, after: &Made, format: Format) -> String {
    let query = Query::default();
    let mut output = Vec::new();
    let diff = Diff::new(&before.recording, &after.recording, &query).unwrap();
    format.write_diff(&diff, Style { color: false, width: 120 }, &mut output).unwrap();
    String::from_utf8(output).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_luck_of_sampling_is_no_change_and_a_real_one_is_found(
        [before, same, grown] in [13..19u32, 13..19u32].prop_perturb(|[one, other], mut random| {
            [(one, 0), (other, 0), (other, 30 * MIB)].map(|(bits, extra)| Unprinted(sample(&mut random, 1 << bits, extra)))
        })
    ) {
        for (after, expected) in [(&same.0, vec![]), (&grown.0, vec!["Shop.Cart.Method0()"])] {
            let report: Value = serde_json::from_str(&written(&before.0, after, Format::Json)).unwrap();
            let culprits = report["changes"].as_array().unwrap().iter().map(|change| change["culprit"].as_str().unwrap());
            prop_assert_eq!(&culprits.collect::<Vec<_>>(), &expected);
            let folded = written(&before.0, after, Format::Folded);
            let lines = || folded.lines().map(|line| line.rsplit_once(' ').unwrap());
            prop_assert_eq!(lines().map(|line| line.0).filter(|&stack| stack != "[within sampling noise]").collect::<Vec<_>>(), expected);
            prop_assert_eq!(&report["total"]["change"], lines().map(|line| line.1.parse::<i64>().unwrap()).sum::<i64>());
        }
    }
}

/// proptest would print a whole recording.
struct Unprinted(Made);

impl std::fmt::Debug for Unprinted {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a recording")
    }
}
