//! The areas of mallocng: pages of records of groups, which form a list and all start with the same secret.

use std::collections::BTreeSet;

use memsampler_facts::AddrRange;

use super::group::{Group, RECORD_WORDS};
use crate::heaps::memory::{Memory, may_be_heap};

const AREA_SIZE: u64 = 4096;
const AREA_WORDS: usize = AREA_SIZE as usize / 8;
const HEADER_WORDS: usize = 3;
const RECORDS: u64 = ((AREA_WORDS - HEADER_WORDS) / RECORD_WORDS) as u64;
/// The word of a record that points to its group. It is zero in a record that is not in use.
const GROUP_POINTER: usize = 2;
/// A record may stay half filled in for as long as its thread is off the processor. It has no block then, and its
/// group is left out. Any more of them are corrupt.
const MAX_BAD_RECORDS: usize = 8;

/// The first area of each run of areas. A run follows a guard page, usually at the program's break.
pub(super) fn find(memory: &Memory) -> Vec<u64> {
    let guarded = memory.mappings.windows(2).filter(|pair| {
        let has_guard = pair[0].end == pair[1].start && !pair[0].accessible();
        (has_guard || pair[1].name == "[heap]") && pair[1].writable && may_be_heap(&pair[1])
    });
    let starts = guarded.map(|pair| pair[1].start);
    starts.filter(|&start| memory.was_resident(start) && is_area(memory, start)).collect()
}

/// Whether `address` has the header of an area, and a record whose group points back to it.
fn is_area(memory: &Memory, address: u64) -> bool {
    if !memory
        .words(address)
        .is_some_and(|[secret, next, count]| secret != 0 && next % AREA_SIZE == 0 && count == RECORDS)
    {
        return false;
    }
    let Some(words) = memory.words(address) else { return false };
    records(address, &words).any(|(at, record)| memory.words(record[GROUP_POINTER]) == Some([at]))
}

/// The records in use, each after its address.
fn records(area: u64, words: &[u64; AREA_WORDS]) -> impl Iterator<Item = (u64, &[u64; RECORD_WORDS])> {
    let addresses = (area + 8 * HEADER_WORDS as u64..).step_by(8 * RECORD_WORDS);
    addresses.zip(words[HEADER_WORDS..].as_chunks().0).filter(|(_, record)| record[GROUP_POINTER] != 0)
}

/// Calls `visit` with each group of the lists that start at `firsts`, and returns the areas. Returns `None` if an area
/// cannot be read, since nothing else says where its groups are.
pub(super) fn walk(memory: &Memory, firsts: &[u64], visit: &mut dyn FnMut(Group)) -> Option<Vec<AddrRange>> {
    let mut seen = BTreeSet::new();
    let mut bad_records = 0;
    for &first in firsts {
        let [secret] = memory.words(first)?;
        let mut area = first;
        while area != 0 && seen.insert(area) {
            let words: [u64; AREA_WORDS] = memory.words(area).filter(|words| words[0] == secret)?;
            for (address, record) in records(area, &words) {
                match Group::parse(record).or_else(|| Group::parse(&memory.words(address)?)) {
                    Some(group) => visit(group),
                    None => bad_records += 1,
                }
            }
            area = words[1];
        }
    }
    (bad_records <= MAX_BAD_RECORDS).then(|| seen.into_iter().map(|area| area..area + AREA_SIZE).collect())
}
