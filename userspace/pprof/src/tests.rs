//! Bad input. The round trip is tested through the command, in `tests/live/pprof_labels.rs`.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use memsampler_recording::limits::MAX_DEPTH;
use memsampler_recording::schema::Metric;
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

#[test]
fn cpu_time_without_a_period_says_what_a_sample_is() {
    for (period, notes) in [(0, 1), (10, 0)] {
        let bytes = changed(|profile| {
            (profile.strings[1], profile.strings[2]) = ("cpu".into(), "nanoseconds".into());
            (profile.period, profile.period_type) = (period, Some(ValueType { kind: 1, unit: 2 }));
        });
        let warnings = &import(&bytes[..], "test").unwrap().processes[&1].quality.warnings;
        assert_eq!(warnings.iter().filter(|warning| warning.contains("microsecond")).count(), notes);
    }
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
    let (frame, changes) = (&recording.tables.frames()[0], &recording.processes[&1].intervals[0].changes[0]);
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
