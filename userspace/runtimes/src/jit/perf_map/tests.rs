//! Lines as runtimes and editors write them.

use proptest::prelude::*;

use super::*;
use crate::jit::entry::parse_all;

fn code(range: AddrRange, label: &str) -> Entry {
    Entry::Code { range, label: label.into(), time: None, lines: Vec::new() }
}

#[test]
fn line_ends_marks_and_blank_lines_change_nothing() {
    let expected = [code(0x10..0x18, "JS:*f a b.js:1:1"), code(0x20..0x24, "py::g")];
    for text in [
        "10 8 JS:*f a b.js:1:1\n20 4 py::g\n",
        "\u{feff}10 8 JS:*f a b.js:1:1\r\n20 4 py::g\r\n",
        "\n \n0x10 0x8 JS:*f a b.js:1:1 \n\r\n\0\0 20\t4  py::g\n30 0 empty\n\n",
    ] {
        let mut map = PerfMap::default();
        assert_eq!(parse_all(&mut map, text.as_bytes(), 1), expected);
        assert_eq!(map.unfinished(), None);
    }
}

#[test]
fn a_bad_line_is_reported_by_its_number() {
    let text = b"title\n\nffffffffffffffff 8 wraps\n10 100000000 huge\n10 8 a\r20 8 b\n10 8 fine\n";
    let expected = [1, 3, 4, 5].map(Entry::Malformed).into_iter().chain([code(0x10..0x18, "fine")]);
    assert_eq!(parse_all(&mut PerfMap::default(), text, 5), expected.collect::<Vec<_>>());
}

#[test]
fn bytes_that_are_not_utf_8_are_replaced() {
    assert_eq!(parse_all(&mut PerfMap::default(), b"10 8 a\xff\n", 9), [code(0x10..0x18, "a\u{fffd}")]);
}

#[test]
fn half_a_line_gives_its_addresses_only_once_they_are_whole() {
    let mut map = PerfMap::default();
    assert_eq!((parse_all(&mut map, b"10 2", 9), map.unfinished()), (vec![], Some(None)));
    assert_eq!((parse_all(&mut map, b"0 ha", 9), map.unfinished()), (vec![], Some(Some(0x10..0x30))));
    assert_eq!(parse_all(&mut map, b"lf\n", 9), [code(0x10..0x30, "half")]);
    map.skip_gap();
    assert_eq!(parse_all(&mut map, b"00 8 rest of a line\n40 8 next\n", 9), [code(0x40..0x48, "next")]);
}

#[test]
fn an_endless_line_takes_bounded_memory() {
    let mut map = PerfMap::default();
    parse_all(&mut map, format!("10 8 {}", "x".repeat(9 * MAX_LINE)).as_bytes(), 5000);
    assert_eq!(map.line.len(), MAX_LINE);
    assert_eq!(parse_all(&mut map, b"\n20 8 next\n", 9).last(), Some(&code(0x20..0x28, "next")));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_file_cut_anywhere_gives_its_whole_lines(
        lines in prop::collection::vec((0..1u64 << 48, 1..9999u64, "[a-z][a-zé:. ]{0,9}[a-z]"), 0..9),
        cut: prop::sample::Index,
        step in 1..40usize,
    ) {
        let text: String = lines.iter().map(|(start, size, name)| format!("{start:x} {size:x} {name}\n")).collect();
        let bytes = &text.as_bytes()[..cut.index(text.len() + 1)];
        let whole = lines.iter().take(bytes.iter().filter(|&&byte| byte == b'\n').count());
        let expected: Vec<Entry> = whole.map(|(start, size, name)| code(*start..start + size, name)).collect();
        prop_assert_eq!(parse_all(&mut PerfMap::default(), bytes, step), expected);
    }

    #[test]
    fn any_text_is_survived(text in r"([0-9a-f]{1,17} [0-9a-f]{1,9} (JS:|py::|\(wrapper |a \[b\] )?[\]\[a1é:~*/ ()<>,.`\x00\r]{0,20}\n?){0,5}") {
        fuzz(text.as_bytes());
    }
}
