//! pprof files as input, and labels on their way through a recording.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use memsampler_pprof::proto::{self, Function, Line, Location, Profile, Sample, ValueType};
use memsampler_recording::Recording;
use memsampler_recording::schema::{Label, Metric};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::errors::assert_fails;
use crate::queries::made::Made;
use crate::support::*;

const WORDS: [&str; 16] = [
    "",
    "host",
    "service",
    "infra.host",
    "infra2.",
    "thread",
    "a\n\x1b[2J\"é",
    "bytes",
    "count",
    "inuse_space",
    "inuse_objects",
    "alloc_space",
    "samples",
    "cpu",
    "nanoseconds",
    "delay",
];

fn stdout_of(folder: &Path, program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).current_dir(folder).args(arguments).output().unwrap();
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn report(folder: &Path, arguments: &[&str]) -> String {
    stdout_of(folder, MEMSAMPLER, &[&["report"], arguments].concat())
}

fn pprof(folder: &Path, arguments: &[&str]) -> String {
    stdout_of(folder, PPROF, &[&["-symbolize=none"], arguments].concat())
}

fn open(path: &Path) -> Recording {
    Recording::read(File::open(path).unwrap()).unwrap()
}

/// The sample types, then each sample's stack, values and labels, with strings in place of their numbers.
fn contents(path: &Path) -> Vec<String> {
    let profile = memsampler_pprof::decode(File::open(path).unwrap()).unwrap();
    let text = |index: i64| &profile.strings[index as usize];
    let names = |id: &u64| {
        let lines = &profile.locations.iter().find(|location| location.id == *id).unwrap().lines;
        let function = |line: &Line| profile.functions.iter().find(|function| function.id == line.function).unwrap();
        lines.iter().map(|line| (text(function(line).name), line.line)).collect::<Vec<_>>()
    };
    let types = profile.sample_types.iter().map(|kind| format!("{:?}", (text(kind.kind), text(kind.unit))));
    let samples = profile.samples.iter().map(|sample| {
        let label = |label: &proto::Label| (text(label.key), text(label.text), label.number, text(label.unit));
        let (stack, labels): (Vec<_>, Vec<_>) =
            (sample.locations.iter().map(names).collect(), sample.labels.iter().map(label).collect());
        format!("{stack:?} {:?} {labels:?}", sample.values)
    });
    types.chain(samples).collect()
}

fn any_profile() -> impl Strategy<Value = Profile> {
    let word = || 0..WORDS.len() as i64;
    let number = || prop_oneof![select(vec![0, 1, -1, i64::MIN, i64::MAX]), 0..1_000_000i64];
    let label = prop_oneof![
        (word(), word()).prop_map(|(key, text)| proto::Label { key, text, number: 0, unit: 0 }),
        (word(), number(), word()).prop_map(|(key, number, unit)| proto::Label { key, text: 0, number, unit }),
    ];
    let kind = (9..16i64, select(vec![7, 8, 14])).prop_map(|(kind, unit)| ValueType { kind, unit });
    let samples = vec((vec(1..=3u64, 0..4), vec(number(), 4), vec(label, 0..6)), 1..12);
    (vec(kind, 1..=4), samples).prop_map(|(sample_types, samples)| {
        let lines = |id| (1..=id).map(|function| Line { function, line: 10 * id as i64 }).collect();
        let sample = |(locations, values, labels): (_, Vec<i64>, _)| Sample {
            locations,
            values: values[..sample_types.len()].to_vec(),
            labels,
        };
        Profile {
            strings: WORDS.map(str::to_owned).into(),
            functions: (1..=3).map(|id| Function { id, name: 3 + id as i64, ..Function::default() }).collect(),
            locations: (1..=3).map(|id| Location { id, lines: lines(id), ..Location::default() }).collect(),
            samples: samples.into_iter().map(sample).collect(),
            sample_types,
            ..Profile::default()
        }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn labels_and_values_come_back_exactly(profile in any_profile()) {
        let folder = tempfile::tempdir().unwrap();
        let (folder, path) = (folder.path(), |name| folder.path().join(name));
        profile.write(File::create(path("in")).unwrap()).unwrap();
        report(folder, &["in", "-o", "saved.msrec"]);
        report(folder, &["saved.msrec"]);

        let infrastructure = [Label::new("host", "h1"), Label::new("service", ""), Label::new("infra.host", "h2")];
        let mut recording = open(&path("saved.msrec"));
        prop_assert!(recording.header.labels.is_empty());
        recording.header.labels = infrastructure[..2].to_vec();
        recording.processes.values_mut().for_each(|record| record.process.labels = infrastructure[2..].to_vec());
        recording.write_whole(File::create(path("saved.msrec")).unwrap()).unwrap();
        report(folder, &["saved.msrec", "-o", "plain.pprof"]);
        prop_assert_eq!(contents(&path("plain.pprof")), contents(&path("in")));

        report(folder, &["saved.msrec", "--infrastructure-labels", "-o", "both.pprof"]);
        report(folder, &["both.pprof", "-o", "again.msrec"]);
        prop_assert_eq!(open(&path("again.msrec")).header.labels, infrastructure);
        report(folder, &["again.msrec", "-o", "again.pprof"]);
        prop_assert_eq!(contents(&path("again.pprof")), contents(&path("in")));
    }
}

#[test]
fn profiles_from_go_open_and_upstream_pprof_reads_the_same_after_a_round_trip() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    stdout_of(folder, "go", &["run", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/go/profiles.go"), "."]);
    for name in ["heap", "cpu", "goroutine"] {
        report(folder, &[name, "-o", "saved.msrec"]);
        report(folder, &["saved.msrec", "-o", "out.pprof"]);
        assert_eq!(contents(&folder.join("out.pprof")), contents(&folder.join(name)));
        for view in ["-traces", "-tags"] {
            assert_eq!(pprof(folder, &[view, "out.pprof"]), pprof(folder, &[view, name]), "{view} {name}");
        }
    }

    let folded = report(folder, &["heap", "--where", "bytes=65536", "--format", "folded"]);
    assert!(folded.contains(&format!("main.main;main.leak {}\n", 200 << 16)), "{folded}");
    let text = report(folder, &["heap"]);
    assert!(text.contains("12.5 MiB") && text.contains("> main.leak  profiles.go:"), "{text}");
    let diff = stdout_of(folder, MEMSAMPLER, &["diff", "before", "heap"]);
    assert!(diff.lines().any(|line| line.contains("+9.4 MiB") && line.contains("main.leak")), "{diff}");
    let cpu = report(folder, &["cpu", "--where", "host=a sample's own", "--format", "folded"]);
    assert!(cpu.contains("runtime/pprof.Do;main.spin"), "{cpu}");
    assert!(report(folder, &["goroutine"]).contains("stands for the sample type goroutine (count)"));
    assert!(report(folder, &["allocs"]).contains("allocated, whether freed or not"));
    let objects = report(folder, &["heap", "--metric", "objects-live", "--where", "bytes=65536", "--format", "folded"]);
    assert!(objects.contains("main.main;main.leak 200\n"), "{objects}");
    let [samples, time] =
        ["cpu", "cpu-time"].map(|metric| Folded::of(&folder.join("cpu"), &["--metric", metric]).total());
    assert_eq!(time, samples * 10_000_000, "Go takes 100 samples a second");

    let cut = folder.join("cut");
    std::fs::write(&cut, &std::fs::read(folder.join("heap")).unwrap()[..200]).unwrap();
    assert_fails(&memsampler(&["report", cut.to_str().unwrap()]), 1, "nor a whole pprof file");
    assert_fails(&memsampler(&["report", folder.join("cpu").to_str().unwrap(), "--to", "1s"]), 1, "no times");
}

#[test]
fn profiles_from_async_profilers_converter_keep_their_meaning() {
    let (Some(java), Some(converter)) = (installed("java17"), installed("jfr-converter.jar")) else { return };
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let mut made = Made::new();
    made.add(Metric::GcAlloc, &["Shop.Cart.Checkout(int)", "=Shop.Receipt"], &[], 3 << 20);
    made.add(Metric::Cpu, &["Shop.Cart.Checkout(int)"], &[], 70);
    made.recording.header.cpu_period = 10_000_000;
    report(folder, &[made.save().path(), "-o", "in.jfr"]);
    for (options, heading) in [
        (&["--alloc", "--total"][..], "malloc-total 3.0 MiB allocated, whether freed or not"),
        (&["--cpu"], "cpu 70 samples on the CPU"),
    ] {
        let start = ["-XX:TieredStopAtLevel=1", "-jar", converter.to_str().unwrap()];
        stdout_of(
            folder,
            java.join("bin/java").to_str().unwrap(),
            &[&start, options, &["in.jfr", "out.pb.gz"]].concat(),
        );
        let text = report(folder, &["out.pb.gz"]).split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(text.contains(heading) && text.contains("Checkout"), "{text}");
    }
}

#[test]
fn infrastructure_labels_are_opt_in_and_stay_apart_through_upstream_pprof() {
    let Some(_machine) = shared() else { return };
    let run = Run::of_request(&mut Target::native(&["family"]), &[EXACT, &["--label", "thread=of the host"]].concat());
    let recording = run.path();
    let folder = recording.parent().unwrap();
    report(folder, &["test.msrec", "-o", "plain.pprof"]);
    assert!(!pprof(folder, &["-raw", "plain.pprof"]).contains("of the host"));

    report(folder, &["test.msrec", "--infrastructure-labels", "-o", "both.pprof"]);
    let raw = pprof(folder, &["-raw", "both.pprof"]);
    assert!(raw.contains("infra.thread:[of the host]") && raw.contains(" thread:[workloads]"), "{raw}");
    pprof(folder, &["-proto", "-output=rewritten", "both.pprof"]);
    report(folder, &["rewritten", "-o", "again.msrec"]);
    let again = open(&folder.join("again.msrec"));
    assert!(again.header.labels.contains(&Label::new("thread", "of the host")), "{:?}", again.header.labels);
    assert!(again.tables.labels(1).contains(&Label::new("thread", "workloads")));
    for metric in ["malloc-live", "malloc-total"] {
        let folded = |name| report(folder, &[name, "--metric", metric, "--format", "folded"]);
        assert_eq!(folded("again.msrec"), folded("test.msrec"));
    }
}
