//! Files that are written here by the specification, whole and damaged.

use proptest::prelude::*;

use super::*;
use crate::jit::entry::parse_all;

const PID: u64 = 77;

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn header(version: u64, flags: u64) -> Vec<u8> {
    words(&[u64::from(MAGIC) | version << 32, 40 | 62 << 32, PID << 32, 0, flags])
}

fn record(kind: u32, time: u64, body: &[u8]) -> Vec<u8> {
    [&words(&[u64::from(kind) | (16 + body.len() as u64) << 32, time]), body].concat()
}

fn load_by(pid: u64, time: u64, range: AddrRange, label: &str) -> Vec<u8> {
    let start = range.start;
    let size = range.end - range.start;
    record(
        LOAD,
        time,
        &[&words(&[pid, start, start, size, 1]), label.as_bytes(), &[0], &vec![0x90; size as usize]].concat(),
    )
}

fn lines(start: u64, count: u64, entries: &[(u64, u64, &[u8])]) -> Vec<u8> {
    let entries = entries.iter().flat_map(|&(address, line, file)| [&words(&[address, line]), file, &[0]].concat());
    record(LINES, 0, &words(&[start, count]).into_iter().chain(entries).collect::<Vec<u8>>())
}

fn code(time: u64, range: AddrRange, label: &str) -> Entry {
    Entry::Code { range, label: label.into(), time: Some(time), lines: Vec::new() }
}

fn parse(parts: &[Vec<u8>]) -> Vec<Entry> {
    parse_all(&mut Jitdump::new(true), &parts.concat(), 7)
}

#[test]
fn reads_loads_lines_and_moves() {
    let entries = parse(&[
        header(1, 0),
        lines(0x100, 3, &[(0x108, 9, b"a.x"), (0x100, 7, b"\xff"), (0x10c, 0, b"b.x")]),
        record(4, 0, &[0; 24]),
        load_by(PID, 5, 0x100..0x110, "f"),
        load_by(PID + 1, 6, 0x100..0x110, "a child's"),
        record(MOVE, 7, &words(&[PID, 0x200, 0x100, 0x200, 0x10, 1])),
        record(3, 8, &[]),
    ]);
    let part = |(offset, line): (u32, Option<u32>)| CodePart { offset, source: line.map(|line| ("a.x".into(), line)) };
    let lines = [(0, Some(7)), (8, Some(9)), (12, None)].map(part).into();
    let loaded = Entry::Code { range: 0x100..0x110, label: "f".into(), time: Some(5), lines };
    assert_eq!(entries, [loaded, Entry::Moved { from: 0x100..0x110, to: 0x200, time: Some(7) }]);
}

#[test]
fn lines_of_other_code_and_huge_counts_give_no_lines() {
    for table in [lines(0x200, 1, &[(0x200, 1, b"a.x")]), lines(0x100, u64::MAX, &[(0x100, 1, b"a.x")])] {
        assert_eq!(parse(&[header(1, 0), table, load_by(PID, 5, 0x100..0x110, "f")]), [code(5, 0x100..0x110, "f")]);
    }
}

#[test]
fn a_table_of_lines_past_the_limit_costs_only_the_lines() {
    let has_lines = |count: usize| {
        let table = lines(0x100, count as u64, &vec![(0x100, 1, &b"a.x"[..]); count]);
        let bytes = [header(1, 0), table, load_by(PID, 5, 0x100..0x110, "f")].concat();
        parse_all(&mut Jitdump::new(true), &bytes, 1 << 16) != [code(5, 0x100..0x110, "f")]
    };
    assert!(has_lines(MAX_LINES_RECORD / 21) && !has_lines(MAX_LINES_RECORD / 20));
}

#[test]
fn another_clock_gives_no_times_and_another_version_nothing() {
    let load = load_by(PID, 5, 0x100..0x110, "f");
    assert!(matches!(parse(&[header(1, HAS_OWN_CLOCK), load.clone()])[..], [Entry::Code { time: None, .. }]));
    assert!(matches!(parse(&[header(3, 0), load])[..], [Entry::Damage(why)] if why.contains("newer version")));
}

#[test]
fn finds_its_way_again_after_damage() {
    let too_large = words(&[u64::from(LINES) | u64::from(u32::MAX) << 32, 0]);
    for damage in [vec![0; 99], vec![0xff; 99], too_large] {
        let entries = parse(&[header(1, 0), damage, load_by(PID, 5, 0x100..0x110, "f")]);
        assert_eq!(entries, [Entry::Damage("a record is damaged"), code(5, 0x100..0x110, "f")]);
    }
}

fn loads() -> impl Strategy<Value = Vec<(u64, AddrRange, String)>> {
    let load = (any::<u64>(), 0..1u64 << 48, 1..99u64, "[a-z ]{0,9}");
    prop::collection::vec(load.prop_map(|(time, start, size, name)| (time, start..start + size, name)), 0..9)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_file_cut_anywhere_gives_the_loads_whose_names_are_whole(loads in loads(), cut: prop::sample::Index, step in 1..99usize) {
        let mut bytes = header(1, 0);
        let mut named_at = Vec::new();
        for (time, range, name) in &loads {
            named_at.push(bytes.len() + LOAD_HEADER + name.len() + 1);
            bytes.extend(load_by(PID, *time, range.clone(), name));
        }
        bytes.truncate(cut.index(bytes.len() + 1));
        let whole = loads.into_iter().zip(named_at).filter(|(_, end)| *end <= bytes.len());
        let expected: Vec<Entry> = whole.map(|((time, range, name), _)| code(time, range, &name)).collect();
        prop_assert_eq!(parse_all(&mut Jitdump::new(true), &bytes, step), expected);
    }

    #[test]
    fn any_damage_is_survived(loads in loads(), damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..9)) {
        let mut bytes = header(1, 0);
        for (time, range, name) in loads {
            bytes.extend(lines(range.start, 1, &[(range.start, 1, b"a.x")]));
            bytes.extend(load_by(PID, time, range.clone(), &name));
            bytes.extend(record(MOVE, time, &words(&[PID, 8, range.start, 8, 1, 1])));
        }
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        fuzz(&bytes);
    }
}
