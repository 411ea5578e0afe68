//! Recordings that are made up, in every format and before its real reader.

use std::path::{Path, PathBuf};
use std::process::Command;

use memsampler_analysis::printable;
use memsampler_recording::schema::{Event, Label, Metric};
use memsampler_render::Format;
use serde_json::{Value, json};

use super::{pprof, stdout_of};
use crate::queries::made::{Made, Saved, assert_says, json, text};

/// Markup, quotes, a semicolon, a newline, and three ways to drive a terminal.
const HOSTILE: &str = "a.</script><script>b()</script>]]>&'\";\n\x1b[2J\u{9b}2J\u{202e}";
const BYTES: [Metric; 3] = [Metric::MallocLive, Metric::GcAlloc, Metric::GcLive];

fn read(reader: &str, file: &Path) -> Value {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/formats/readers.cjs");
    let mut node = Command::new("node");
    serde_json::from_str(&stdout_of(
        node.env("NODE_PATH", crate::html::node_modules()).args([script, reader]).arg(file),
    ))
    .unwrap()
}

fn write(saved: &Saved, file: PathBuf, options: &[&str]) -> PathBuf {
    text(saved.report(&[&["-o", file.to_str().unwrap()], options].concat()));
    file
}

/// Two stacks with these values in each metric.
fn two_stacks(first: i64, second: i64) -> Saved {
    let mut made = Made::new();
    made.snapshot(1);
    for metric in BYTES.into_iter().chain([Metric::Events]) {
        made.add(metric, &["Shop.Cart.Main()", "Shop.Cart.First()", "=string"], &[("thread", "one")], first);
        made.add(metric, &["Shop.Cart.Main()", "Shop.Cart.Second()", "=string"], &[("thread", "two")], second);
    }
    made.save()
}

#[test]
fn pprof_reads_the_managed_metrics_and_diffs_with_the_same_totals() {
    let before = two_stacks(1000, 500);
    let after = two_stacks(3000, 200);
    let folder = tempfile::tempdir().unwrap();
    for (metric, sample_type, unit) in
        [("gc-alloc", "alloc_space", "B"), ("gc-live", "inuse_space", "B"), ("events", "events", "")]
    {
        let file = write(&after, folder.path().join("a.pb.gz"), &["--metric", metric, "--group-by", "thread"]);
        let top = || pprof(&file, &["-top", if unit.is_empty() { "-unit=minimum" } else { "-unit=B" }]);
        let pieces =
            [format!("Type: {sample_type}"), format!("of 3200{unit} total"), format!("3000{unit} 93.75% [thread=one]")];
        assert_says(&top(), &pieces.each_ref().map(String::as_str));
        text(before.diff(&after, &["--metric", metric, "-o", file.to_str().unwrap()]));
        // pprof's own total is of the changes' sizes, and what it accounts for is their sum.
        let pieces = [
            format!("accounting for 1700{unit},"),
            format!("2000{unit} 86.96% Shop.Cart.First"),
            format!("-300{unit} 13.04% Shop.Cart.Second"),
        ];
        assert_says(&top(), &pieces.each_ref().map(String::as_str));
    }
}

#[test]
fn speedscope_accepts_its_file() {
    let saved = two_stacks(3000, 200);
    let folder = tempfile::tempdir().unwrap();
    let stack = |method: &str| json!(["Shop.Cart.Main()", method, "string"]);
    let stacks = json!([[stack("Shop.Cart.First()"), 3000], [stack("Shop.Cart.Second()"), 200]]);
    for (metric, unit) in [("malloc-live", "bytes"), ("events", "none")] {
        let file = write(&saved, folder.path().join("a.speedscope.json"), &["--metric", metric]);
        assert_eq!(read("speedscope", &file), json!({"unit": unit, "stacks": stacks}));
    }
}

/// Every name that a target or a user chooses is the hostile one.
fn hostile(value: i64) -> Saved {
    let mut made = Made::new();
    let data = format!("={HOSTILE}");
    let native = format!("{}!{HOSTILE}", HOSTILE.replace('/', ""));
    made.record().process.comm = HOSTILE.into();
    made.snapshot(1);
    made.record().heap_snapshots[0].trigger = HOSTILE.into();
    let labels = ["thread", "type", "heap", "generation", HOSTILE].map(|key| (key, HOSTILE));
    made.add(Metric::MallocLive, &[&native], &labels, value);
    made.add(Metric::MallocLive, &[HOSTILE, "z.Last()"], &labels, value);
    made.add(
        Metric::GcLive,
        &["[static]", &data, &data, &data],
        &[&labels[..], &[("finalizable", "yes")]].concat(),
        value,
    );
    made.add(Metric::GcAlloc, &[HOSTILE, &data], &labels, value).add(Metric::Events, &[HOSTILE, &data], &labels, value);
    let provider = HOSTILE.into();
    let fields = vec![Label::new(HOSTILE, HOSTILE)];
    made.record().timeline.events.push(Event { provider, fields, ..Event::default() });
    made.save()
}

#[test]
fn hostile_names_stay_text_in_every_format() {
    let before = hostile(1 << 20);
    let after = hostile(10 << 20);
    let folder = tempfile::tempdir().unwrap();
    let spelled = printable(HOSTILE);
    let grouped = ["--group-by", HOSTILE];
    let queries: [&[&str]; 5] = [&[], &grouped, &["-m", "gc-alloc"], &["-m", "gc-live"], &["-m", "events"]];
    for (format, name, _) in Format::ALL.into_iter().filter(|row| !matches!(row.0, Format::Pprof | Format::Jfr)) {
        for query in queries {
            let options = [&["--format", name], query].concat();
            let diff = (format != Format::Speedscope).then(|| before.diff(&after, &options));
            for output in diff.into_iter().chain([after.report(&options)]) {
                let printed = String::from_utf8_lossy(&output.stderr).into_owned() + &text(output);
                assert!(
                    !printed.contains(['\x1b', '\u{9b}', '\u{202e}']) && !printed.contains("\";\n\\"),
                    "{options:?}"
                );
                assert!(
                    !matches!(format, Format::Html | Format::Svg) || !printed.contains("<script>b()"),
                    "{options:?}"
                );
            }
        }
    }

    let report = json(after.report(&["--format", "json"]));
    assert_eq!([&report["process"]["comm"], &report["events"][0]["fields"][HOSTILE]], [HOSTILE; 2]);
    let step = spelled.replace(';', ":");
    assert_eq!(text(after.report(&["--format", "folded"])), format!("{step} 10485760\n{step};z.Last() 10485760\n"));
    let raw = pprof(&write(&after, folder.path().join("a.pb.gz"), &grouped), &["-raw"]);
    assert!(raw.contains(&format!("thread:[{spelled}]")) && !raw.contains('\x1b'), "{raw}");
    let seen = read("speedscope", &write(&after, folder.path().join("a.speedscope.json"), &[]));
    assert_eq!(seen["stacks"][1][0], json!([spelled, "z.Last()"]));
    let boxes = |width: i64| json!([["all", 100], [spelled, 100], ["z.Last()", width]]);
    let seen = read("svg", &write(&after, folder.path().join("a.svg"), &[]));
    assert_eq!(seen, json!({"before": boxes(50), "after": boxes(100), "scripts": 1, "errors": 0}));
}
