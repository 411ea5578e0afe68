//! Maps as the runtime sends them, with known lines.

use proptest::prelude::*;

use super::*;
use crate::dotnet::nettrace::writer::{longs, words};

const PROLOGUE: u32 = -2i32 as u32;
/// Offsets in the IL, and lines. The third is hidden, and the fourth too short for a call.
const STATEMENTS: [(u32, u32); 6] = [(0, 10), (8, 11), (16, 0), (24, 12), (26, 13), (34, 14)];
const WHOLE: [(u32, u32); 7] = [(0, PROLOGUE), (4, 0), (10, 8), (20, 16), (30, 26), (40, 34), (50, NOT_IL)];

pub(in crate::dotnet::code) fn event(entries: &[(u32, u32)], il_version: u64) -> Vec<u8> {
    let (native, il): (Vec<u32>, Vec<u32>) = entries.iter().copied().unzip();
    let count = (entries.len() as u16).to_le_bytes().to_vec();
    [longs(&[1, 2]), vec![0], count, words(&il), words(&native), vec![0; 2], longs(&[il_version])].concat()
}

fn lines(event: &[u8], block_starts: Option<Vec<u32>>) -> Vec<(u32, u32)> {
    let file = "A.cs".into();
    let statements = STATEMENTS.map(|(offset, line)| Statement { offset, source: (line > 0).then_some((&file, line)) });
    let parts = IlMap::decode(event).map(|map| map.parts(&statements, || block_starts)).unwrap_or_default();
    parts.iter().map(|part| (part.offset, part.source.as_ref().map_or(0, |source| source.1))).collect()
}

#[test]
fn a_whole_map_gives_every_statement_its_line() {
    assert_eq!(lines(&event(&WHOLE, 0), None), [(4, 10), (10, 11), (20, 0), (30, 13), (40, 14), (50, 0)]);
}

#[test]
fn a_lost_statement_takes_the_lines_of_all_code_that_could_be_its_own() {
    let without_line_13 = event(&[&WHOLE[..4], &WHOLE[5..]].concat(), 0);
    assert_eq!(lines(&without_line_13, Some(vec![7, 10])), [(4, 10), (7, 0), (10, 11), (20, 0)]);
    assert_eq!(lines(&without_line_13, None), []);
}

#[test]
fn a_map_that_is_cut_or_of_other_il_gives_no_lines() {
    assert_eq!(lines(&event(&WHOLE, 1), Some(Vec::new())), []);
    assert_eq!(lines(&event(&WHOLE.repeat(1000), 0), Some(Vec::new())), []);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn blocks_begin_at_and_after_jumps_but_not_calls() {
    // call rax; je +1; nop; nop; ret
    assert_eq!(block_starts(&[0xff, 0xd0, 0x74, 1, 0x90, 0x90, 0xc3]).unwrap()[..2], [4, 5]);
    assert_eq!(block_starts(&[0xff]), None);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_map_gives_parts_in_order(entries in prop::collection::vec((0..60u32, prop_oneof![0..40u32, any::<u32>()]), 0..12),
                                    code: Vec<u8>, cut in 0..20usize) {
        let event = event(&entries, 0);
        let parts = lines(&event[..event.len() - cut], block_starts(&code));
        prop_assert!(parts.is_sorted_by(|one, next| one.0 < next.0 && one.1 != next.1));
    }
}
