//! Flight Recorder files, read by the JDK and by async-profiler.

use std::path::{Path, PathBuf};
use std::process::Command;

use memsampler_facts::{MILLISECOND, SECOND};
use memsampler_recording::schema::{Event, Label, Metric};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::queries::made::{Made, assert_says, text};
use crate::support::*;

struct Jfr {
    path: PathBuf,
    _folder: TempDir,
}

impl Jfr {
    fn of(recording: &Path, options: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.jfr");
        report(recording, &[&["-o", path.to_str().unwrap()], options].concat());
        Self { path, _folder: folder }
    }

    fn print(&self, jdk: &Path, options: &[&str]) -> String {
        let mut tool = Command::new(jdk.join("bin/jfr"));
        text(tool.args(["-J-XX:TieredStopAtLevel=1", "print"]).args(options).arg(&self.path).output().unwrap())
    }

    /// The type and the values of each event.
    fn events(&self, jdk: &Path) -> Vec<(String, Value)> {
        let all: Value = serde_json::from_str(&self.print(jdk, &["--json", "--stack-depth", "3"])).unwrap();
        let events = all["recording"]["events"].as_array().unwrap();
        events.iter().map(|event| (event["type"].as_str().unwrap().to_owned(), event["values"].clone())).collect()
    }

    fn converted(&self, options: &[&str]) -> Option<Folded> {
        let output = self.path.with_extension("collapsed");
        let mut java = Command::new(installed("java17")?.join("bin/java"));
        java.args(["-XX:TieredStopAtLevel=1", "-jar"]).arg(installed("jfr-converter.jar")?);
        text(java.args(options).arg(&self.path).arg(&output).output().unwrap());
        Some(Folded::parse(&std::fs::read_to_string(output).unwrap()))
    }
}

fn of_type<'a>(events: &'a [(String, Value)], name: &'a str) -> impl Iterator<Item = &'a Value> {
    events.iter().filter(move |event| event.0 == name).map(|event| &event.1)
}

fn sum<'a>(events: impl Iterator<Item = &'a Value>, field: &str) -> i64 {
    events.map(|event| event[field].as_i64().unwrap()).sum()
}

const LEAKS: &[&str] = &["--nativemem", "--leak", "--tail", "0", "--total"];

#[test]
fn both_readers_have_the_totals_of_a_real_recording() {
    let Some((_machine, jdk)) = shared().zip(installed("java25")) else { return };
    let mut target = Target::native(&["peak"]);
    let sampler = Sampler::attach(&target, &["--malloc", "probe", "--sample-interval", "30000"]);
    for _ in 0..3 {
        target.request();
        std::thread::sleep(std::time::Duration::from_millis(600));
    }
    let run = sampler.stop();
    let jfr = Jfr::of(&run.path(), &[]);
    let total = run.folded("malloc-total");
    let live = run.folded("malloc-live");
    assert!(0 < live.total() && live.total() < total.total());

    let events = jfr.events(&jdk);
    assert_eq!(sum(of_type(&events, "profiler.Malloc"), "size"), total.total());
    for metric in ["malloc-live", "malloc-peak", "reserved", "committed", "resident"] {
        let rows = of_type(&events, "memsampler.Memory").filter(|row| row["metric"] == metric);
        assert_eq!(sum(rows, "bytes"), run.folded(metric).total(), "{metric}");
    }
    for (options, mut ours) in [(&["--nativemem", "--total"][..], total), (LEAKS, live)] {
        let Some(mut theirs) = jfr.converted(options) else { return };
        theirs.0.sort();
        ours.0.sort();
        assert_eq!(theirs.0, ours.0);
    }
}

fn shop() -> Made {
    let mut made = Made::new();
    let checkout = "Shop.Cart.Checkout(int, string)";
    made.recording.header.cpu_period = 10 * MILLISECOND;
    made.add(Metric::Cpu, &[checkout, "libz.so!deflate"], &[("thread", "worker")], 730);
    made.add(Metric::GcAlloc, &[checkout, "=Shop.Receipt"], &[("span", "pay")], 64_000);
    made.add(Metric::GcAlloc, &[checkout, "=[unknown]"], &[], 1000).add(Metric::Events, &[checkout], &[], 10);
    let stack = made.stack(&[checkout]);
    let label_set = made.labels(&[("thread", "worker"), ("span", "pay")]);
    let number = |key: &str, number| Label { number: Some(number), ..Label::new(key, "") };
    let event = Event { time: 3 * SECOND, provider: "my-shop".into(), tid: 42, stack, label_set, ..Event::default() };
    let fields =
        vec![number("class", -7), Label::new("box.note", "é\x1b[2J"), number("class", 8), number("duration", 9)];
    made.record().timeline.events.extend([
        Event { name: "paid".into(), fields, ..event.clone() },
        Event { name: "paid".into(), ..event.clone() },
        Event { name: "pay".into(), duration: Some(5 * MILLISECOND), fields: vec![number("items", 3)], ..event },
    ]);
    made
}

#[test]
fn the_jdk_reads_samples_events_and_spans() {
    let saved = shop().save();
    let jfr = Jfr::of(saved.path().as_ref(), &[]);
    for jdk in ["java17", "java25"].into_iter().filter_map(installed) {
        let events = jfr.events(&jdk);
        assert_eq!(of_type(&events, "jdk.ExecutionSample").count(), 730);
        assert_eq!(sum(of_type(&events, "jdk.ObjectAllocationSample"), "weight"), 65_000);
        let paid = of_type(&events, "My_shop.Paid").next().unwrap();
        let payload = ["class", "box_note", "class_2", "duration_2"].map(|field| paid[field].clone());
        assert_eq!(payload, [json!(-7), json!(r"é\u{1b}[2J"), json!(8), json!(9)]);
        assert_eq!(of_type(&events, "My_shop.Paid_2").count(), 1);

        let printed = jfr.print(&jdk, &["--events", "My_shop.Paid,memsampler.Span"]);
        assert_says(&printed, &["\"worker\" (osThreadId = 42)", "Shop.Cart.Checkout(int, string) line: 12"]);
        assert_says(&printed, &["memsampler.Span", "duration = 5", " ms", "name = \"pay\"", "items=3"]);
    }
}

#[test]
fn the_converter_reads_samples_and_a_query_applies() {
    let saved = shop().save();
    let converted = |query, options| Jfr::of(saved.path().as_ref(), query).converted(options).map(|folded| folded.0);
    let line = |frames: &[&str], value| vec![(frames.iter().map(|&frame| frame.to_owned()).collect(), value)];
    let Some(cpu) = converted(&["--from", "2", "--to", "5"], &["--cpu"]) else { return };
    assert_eq!(cpu, line(&["Shop.Cart.Checkout_[j]", "deflate"], 219));
    let objects = converted(&["--where", "span=pay", "--group-by", "span"], &["--alloc", "--total"]).unwrap();
    assert_eq!(objects, line(&["[span=pay]", "Shop.Cart.Checkout_[j]", "Shop.Receipt_[k]"], 64_000));

    let refusal = saved.diff(&saved, &["--format", "jfr"]);
    assert_eq!(refusal.status.code(), Some(2));
}

#[test]
fn an_absurd_count_is_refused_at_once() {
    let mut made = shop();
    made.add(Metric::Cpu, &["Shop.Spin()"], &[], i64::MAX);
    let output = made.save().report(&["--format", "jfr"]);
    assert_says(&String::from_utf8_lossy(&output.stderr), &["too many for one JFR file", "--from and --to"]);
}
