//! Small DWARF that stands for much work. The same with less sharing passes, so it is the cost that is refused.

use super::*;

const UNIT: u8 = 0x11;
const FUNCTION: u8 = 0x2e;
const INLINED: u8 = 0x1d;
const LARGE: usize = 1 << 18;

/// Number 1 is a unit, and number 2 is `tag`. Each has children, and these pairs of a name and a form.
fn abbreviations(of_unit: &[u8], tag: u8, of_tag: &[u8]) -> (&'static str, Vec<u8>) {
    (".debug_abbrev", [&[1, UNIT, 1], of_unit, &[0, 0, 2, tag, 1], of_tag, &[0, 0, 0]].concat())
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

fn units(count: usize, entries: &[u8]) -> (&'static str, Vec<u8>) {
    (".debug_info", with_length(&[&[4, 0, 0, 0, 0, 0, 8], entries].concat()).repeat(count))
}

/// One unit with this many functions, each with an attribute of four bytes.
fn functions(count: usize, value: u8) -> (&'static str, Vec<u8>) {
    units(1, &[vec![1], [2, value, 0, 0, 0, 0].repeat(count)].concat())
}

fn line_table(files: usize, rows: usize) -> (&'static str, Vec<u8>) {
    let header = [&[1, 1, 1, 0, 1, 1, 0][..], &b"a\0\0\0\0".repeat(files), &[0]].concat();
    (".debug_line", with_length(&[vec![4, 0], with_length(&header), vec![9; rows]].concat()))
}

fn long_text() -> Vec<u8> {
    [vec![b'x'; LARGE], vec![0]].concat()
}

#[track_caller]
fn assert_limit(passes: usize, fails: usize, is_within_limits: impl Fn(usize) -> bool) {
    assert_eq!([passes, fails].map(is_within_limits), [true, false]);
}

#[test]
fn units_that_share_a_line_table() {
    for table in [line_table(1, LARGE), line_table(LARGE / 5, 0)] {
        assert_limit(2, 10_000, |count| {
            let statements = abbreviations(&[0x10, 0x17], FUNCTION, &[]);
            is_within_limits(&[statements, units(count, &[1, 0, 0, 0, 0]), table.clone()], &[])
        });
    }
}

#[test]
fn files_that_share_a_long_folder() {
    assert_limit(2, 10_000, |files| {
        let with_folder = abbreviations(&[0x10, 0x17, 0x1b, 0x08], FUNCTION, &[]);
        is_within_limits(
            &[with_folder, units(1, &[vec![1, 0, 0, 0, 0], long_text()].concat()), line_table(files, 0)],
            &[],
        )
    });
}

#[test]
fn functions_that_share_a_range_list() {
    assert_limit(2, 10_000, |count| {
        let ranges = (".debug_ranges", vec![1; LARGE]);
        is_within_limits(&[abbreviations(&[], FUNCTION, &[0x55, 0x17]), functions(count, 0), ranges], &[])
    });
}

#[test]
fn functions_that_share_a_name_here_or_in_another_file() {
    assert_limit(2, 10_000, |count| {
        let strings = (".debug_str", long_text());
        is_within_limits(&[abbreviations(&[], FUNCTION, &[0x03, 0x0e]), functions(count, 0), strings], &[])
    });
    assert_limit(2, 10_000, |count| {
        is_within_limits(&[abbreviations(&[], FUNCTION, &[0x03, 0xa1, 0x3e]), functions(count, 0)], &long_text())
    });
    assert!(!is_within_limits(&[(".debug_str", b"endless".into())], &[]));
}

#[test]
fn entries_that_share_an_abbreviation_of_empty_attributes() {
    assert_limit(2, 10_000, |count| {
        let flags = abbreviations(&[], 0x34, &[0x3f, 0x19].repeat(LARGE));
        is_within_limits(&[flags, units(1, &[vec![1], [2, 0].repeat(count)].concat())], &[])
    });
}

#[test]
fn functions_that_share_a_large_origin() {
    const ROOT: u8 = 11;
    assert_limit(2, 10_000, |count| {
        let entries = [vec![1], long_text(), [2, ROOT, 0].repeat(count)].concat();
        is_within_limits(&[abbreviations(&[0x25, 0x08], INLINED, &[0x31, 0x11]), units(1, &entries)], &[])
    });
}

#[test]
fn levels_and_units_have_a_limit() {
    let plain = || abbreviations(&[], INLINED, &[]);
    assert_limit(1000, 1001, |levels| {
        is_within_limits(&[plain(), units(1, &[vec![1], vec![2; levels]].concat())], &[])
    });
    assert_limit(MAX_UNITS, MAX_UNITS + 1, |count| is_within_limits(&[plain(), units(count, &[])], &[]));
}
