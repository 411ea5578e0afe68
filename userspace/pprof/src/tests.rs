//! Sample types, and bad input. The round trip is tested through the command, in `tests/live/pprof_labels.rs`.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use memsampler_recording::limits::MAX_DEPTH;
use memsampler_recording::schema::{Changes, Metric};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;

use crate::import;
use crate::proto::{Function, Label, Line, Location, Mapping, Profile, Sample, ValueType};

fn valid() -> Profile {
    let labels = vec![Label { key: 3, text: 3, ..Label::default() }];
    Profile {
        strings: ["", "inuse_space", "bytes", "main"].map(str::to_owned).into(),
        sample_types: vec![ValueType { kind: 1, unit: 2 }],
        functions: vec![Function { id: 7, name: 3, ..Function::default() }],
        locations: vec![Location { id: 9, lines: vec![Line { function: 7, line: 1 }], ..Location::default() }],
        samples: vec![Sample { locations: vec![9], values: vec![100], labels }],
        ..Profile::default()
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[track_caller]
fn assert_refused(bytes: &[u8], words: &str) {
    let error = import(bytes, "test").map(drop).unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

fn changed(change: impl FnOnce(&mut Profile)) -> Vec<u8> {
    let mut profile = valid();
    change(&mut profile);
    profile.encode_to_vec()
}

#[test]
fn each_contradiction_is_named() {
    assert!(import(&changed(|_| ())[..], "test").is_ok());
    assert_refused(&changed(|profile| profile.samples[0].locations[0] = 8), "no location 8");
    assert_refused(&changed(|profile| profile.samples[0].labels[0].key = -1), "no string -1");
    assert_refused(&changed(|profile| profile.samples[0].values.push(1)), "2 values for 1 sample types");
    assert_refused(&changed(|profile| profile.functions.clear()), "no function 7");
    assert_refused(
        &changed(|profile| profile.locations.push(profile.locations[0].clone())),
        "id 9 is reserved or used",
    );
    assert_refused(&changed(|profile| profile.strings.clear()), "no string table");
    assert_refused(b"heap_v2/524288\n  t*: 1: 2 [0: 0]\n", "jemalloc");
}

#[test]
fn a_compressed_file_that_is_cut_anywhere_is_refused() {
    let bytes = gzip(&valid().encode_to_vec());
    (0..bytes.len()).for_each(|length| assert_refused(&bytes[..length], "nor a whole pprof file"));
}

#[test]
fn bombs_are_refused() {
    assert_refused(&gzip(&[0; 1 << 20]).repeat(129), "unpacks to more than 128 MiB");
    let many_copies = changed(|profile| {
        profile.strings[3] = "x".repeat(1 << 20);
        profile.samples = vec![profile.samples[0].clone(); 600];
    });
    assert_refused(&many_copies, "more than 1 GiB");
}

#[test]
fn depth_and_names_are_bounded() {
    let chain = |depth, name_bytes| {
        changed(|profile| (profile.strings[3], profile.samples[0].locations) = ("x".repeat(name_bytes), vec![9; depth]))
    };
    assert_eq!(import(&chain(20, 1 << 20)[..], "test").unwrap().tables.frames()[0].name.len(), 1 << 20);
    assert_refused(&chain(20_000, 1 << 20), "64 MiB");
    assert_refused(&chain(MAX_DEPTH + 1, 1), "65,535 frames");
}

/// Reads one sample with the values 10, 20 and so on. Each type is `name/unit`, and `*` marks the default.
///
/// Gives each metric with its value and objects, the default first, and the period of the CPU samples.
fn metrics_of(types: &str, period: Option<(&str, i64)>) -> String {
    let mut profile = Profile { sample_types: Vec::new(), ..valid() };
    let value_type = |profile: &mut Profile, text: &str| {
        profile.strings.extend(text.trim_start_matches('*').split('/').map(str::to_owned));
        let unit = profile.strings.len() as i64 - 1;
        if text.starts_with('*') {
            profile.default_sample_type = unit - 1;
        }
        ValueType { kind: unit - 1, unit }
    };
    profile.sample_types = types.split(' ').map(|text| value_type(&mut profile, text)).collect();
    profile.samples[0].values = (1..=profile.sample_types.len() as i64).map(|column| 10 * column).collect();
    if let Some((text, period)) = period {
        profile.period_type = Some(value_type(&mut profile, text));
        profile.period = period;
    }
    let recording = import(&profile.encode_to_vec()[..], "test").unwrap();
    let record = &recording.processes[&1];
    let mut all = record.intervals[0].changes.clone();
    all.sort_by_key(|changes| Some(changes.metric) != record.profile.as_ref().unwrap().default_metric);
    let describe = |changes: &Changes| match changes.milli_objects[0] / 1000 {
        0 => format!("{:?}={}", changes.metric(), changes.values[0]),
        objects => format!("{:?}={}/{objects}", changes.metric(), changes.values[0]),
    };
    let period = Some(recording.header.cpu_period).filter(|&period| period > 0).map(|period| format!("every {period}"));
    Vec::from_iter(all.iter().map(describe).chain(period)).join(" ")
}

#[test]
fn memory_types_of_real_profilers_keep_their_meaning() {
    for (types, expected) in [
        // Go's heap and allocs profiles.
        (
            "alloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes",
            "MallocLive=40/30 ObjectsTotal=10 MallocTotal=20/10 ObjectsLive=30",
        ),
        (
            "alloc_objects/count *alloc_space/bytes inuse_objects/count inuse_space/bytes",
            "MallocTotal=20/10 ObjectsTotal=10 ObjectsLive=30 MallocLive=40/30",
        ),
        ("*alloc_objects/count alloc_space/bytes", "ObjectsTotal=10 MallocTotal=20/10"),
        ("alloc_objects/count", "ObjectsTotal=10"),
        ("alloc_objects_delta/count alloc_space_delta/bytes", "MallocTotal=20/10 ObjectsTotal=10"),
        // gperftools, jemalloc and Node.
        ("objects/count space/bytes", "MallocLive=20/10 ObjectsLive=10"),
        // Pyroscope, for the JVM.
        ("alloc_in_new_tlab_objects/count alloc_in_new_tlab_bytes/bytes", "MallocTotal=20/10 ObjectsTotal=10"),
        ("alloc_in_new_tlab_bytes/bytes alloc_outside_tlab_bytes/bytes", "MallocTotal=30"),
        ("live/count", "ObjectsLive=10"),
        // async-profiler.
        ("allocations/bytes", "MallocTotal=10"),
        ("malloc/count", "ObjectsTotal=10"),
        // Datadog.
        (
            "alloc-samples/count alloc-samples-unscaled/count heap-live-samples/count heap-live-size/bytes",
            "MallocLive=40/30 ObjectsTotal=10 ObjectsLive=30",
        ),
        ("alloc-size/bytes heap-space/bytes gpu-space/bytes", "MallocLive=20 MallocTotal=10 Bytes=30"),
        ("peak_objects/count peak_space/bytes", "MallocPeak=20/10"),
        ("inuse_space/bytes *written/kilobytes", "Bytes=20480 MallocLive=10"),
    ] {
        assert_eq!(metrics_of(types, None), expected, "{types}");
    }
}

#[test]
fn time_stays_time_and_only_samples_on_the_cpu_count_as_such() {
    let on_cpu = |period| Some(("cpu/nanoseconds", period));
    for (types, period, expected) in [
        // Go and pprof-rs.
        ("samples/count cpu/nanoseconds", on_cpu(2), "Cpu=10 CpuTime=20 every 2"),
        ("contentions/count delay/nanoseconds", Some(("contentions/count", 1)), "Time=20 Events=10"),
        // Pyroscope and async-profiler.
        ("cpu/nanoseconds", on_cpu(5), "CpuTime=10 Cpu=2 every 5"),
        ("cpu/nanoseconds", on_cpu(1), "CpuTime=10"),
        ("cpu/nanoseconds", None, "CpuTime=10"),
        ("cpu/count", None, "Cpu=10"),
        // Datadog and Node.
        ("cpu-samples/count cpu-time/nanoseconds wall-time/nanoseconds", None, "Cpu=10 CpuTime=20 Time=30 every 2"),
        ("sample/count wall/microseconds", Some(("wall/microseconds", 1000)), "Time=20000 Events=10"),
    ] {
        assert_eq!(metrics_of(types, period), expected, "{types}");
    }
}

#[test]
fn joined_profiles_are_refused_but_one_profile_may_be_compressed_in_pieces() {
    let bytes = valid().encode_to_vec();
    assert_refused(&bytes.repeat(2), "joined together");
    assert_refused(&gzip(&bytes).repeat(2), "joined together");
    assert_refused(&gzip(&bytes.repeat(2)), "joined together");
    assert_refused(&[gzip(&bytes), bytes.clone()].concat(), "nor a whole pprof file");
    assert!(import(&bytes.chunks(7).flat_map(gzip).collect::<Vec<u8>>()[..], "test").is_ok());
}

#[test]
fn a_profile_of_bare_addresses_keeps_them_as_offsets_in_their_files() {
    let bytes = changed(|profile| {
        profile.strings.extend(["/usr/bin/shop", "c0ffee"].map(str::to_owned));
        let mapping = Mapping { id: 5, start: 0x7000, limit: 0x9000, offset: 0x1000, ..Mapping::default() };
        profile.mappings.push(Mapping { file: 4, build_id: 5, ..mapping });
        profile.locations = vec![Location { id: 9, mapping: 5, address: 0x7123, lines: Vec::new() }];
    });
    let recording = import(&bytes[..], "test").unwrap();
    let frame = &recording.tables.frames()[0];
    let changes = &recording.processes[&1].intervals[0].changes[0];
    assert_eq!(
        (frame.offset, &recording.tables.module_of(frame).unwrap().build_id[..]),
        (0x1123, &b"\xc0\xff\xee"[..])
    );
    assert_eq!((changes.metric(), &changes.values[..]), (Metric::MallocLive, &[100][..]));
}

#[test]
fn text_that_is_not_utf8_is_replaced_with_a_warning() {
    let mut bytes = valid().encode_to_vec();
    *bytes.last_mut().unwrap() = 0xff;
    let recording = import(&bytes[..], "test").unwrap();
    assert_eq!(recording.tables.frames()[0].name, "mai\u{fffd}");
    assert!(recording.processes[&1].quality.warnings[0].contains("UTF-8"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_opens_can_be_saved(changes: [(prop::sample::Index, u8); 2]) {
        let mut bytes = valid().encode_to_vec();
        changes.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
        if let Ok(recording) = import(&bytes[..], "test") {
            let mut saved = Vec::new();
            recording.write_whole(&mut saved).unwrap();
            let again = memsampler_recording::Recording::read(&saved[..]).unwrap();
            prop_assert_eq!((again.damage, &again.processes[&1].profile), (None, &recording.processes[&1].profile));
        }
    }
}
