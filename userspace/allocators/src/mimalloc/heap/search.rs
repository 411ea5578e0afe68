//! Searches a target's anonymous memory for segments and arenas, of any number of copies of mimalloc.

use std::collections::BTreeMap;

use memsampler_facts::AddrRange;

use super::arena::{self, Arena, MIN_ARENA, Probe};
use super::delayed::Owner;
use super::page::{Parts, SLICE};
use super::segment::{SEGMENT_ALIGNMENT, Segment};
use crate::heaps::memory::{Memory, may_be_heap};
use crate::heaps::ranges;

/// mimalloc asks for addresses in this range, where the kernel puts nothing unasked.
const HINTED: AddrRange = 2 << 40..30 << 40;
/// A mapping of this size may be an arena that the kernel has joined to the mapping below it.
const JOINED_MAPPING: u64 = 128 << 20;
/// How many places of each kind are tried in such a mapping.
const JOINED_PROBES: usize = 32;

/// What a search has found.
#[derive(Debug, Default)]
pub(super) struct Found {
    pub(super) parts: Parts,
    /// The heaps of version 2, by address.
    pub(super) owners: BTreeMap<u64, Owner>,
    /// The arenas of version 3.
    pub(super) arenas: Vec<Arena>,
}

/// `known` are the arenas of an earlier search.
pub(super) fn search(memory: &Memory, known: &[Arena]) -> Found {
    let anonymous = memory.anonymous();
    let mut found = Found::default();
    find_segments(memory, &anonymous, &mut found);
    let mut starts = known.iter().map(|arena| arena.range.start).chain(likely_starts(memory, &anonymous));
    if starts.any(|address| starts_third_version(memory, address)) {
        let rest = ranges::without(&anonymous, &ranges::merged(found.parts.ranges.clone()));
        find_arenas(memory, &rest, &mut found);
    }
    found
}

/// The multiples of `alignment` in `bounds` that are in RAM.
fn resident_multiples(memory: &Memory, bounds: AddrRange, alignment: u64) -> impl Iterator<Item = u64> {
    let runs = ranges::within(memory.resident, bounds);
    runs.flat_map(move |run| (run.start.next_multiple_of(alignment)..run.end).step_by(alignment as usize))
}

fn find_segments(memory: &Memory, anonymous: &[AddrRange], found: &mut Found) {
    for area in anonymous {
        let mut taken_until = 0;
        for address in resident_multiples(memory, area.clone(), SEGMENT_ALIGNMENT) {
            if address < taken_until {
                continue;
            }
            let Some(segment) = Segment::at(memory, address).filter(|found| found.range.end <= area.end) else {
                continue;
            };
            let first_page = found.parts.pages.len();
            let first_unread = found.parts.unread.len();
            segment.read(memory, &mut found.parts);
            let pages = &found.parts.pages[first_page..];
            // A freed segment keeps its header until it is purged, and new segments may lie within its old bounds.
            if !pages.is_empty() || found.parts.unread.len() > first_unread {
                taken_until = segment.range.end;
            }
            for page in pages.iter().filter(|page| page.heap != 0 && segment.thread != 0) {
                found.owners.insert(page.heap, Owner { thread: segment.thread, encodes_links: page.keys.is_some() });
            }
            // The rest of a freed huge segment has no header once its first part is used again.
            if HINTED.contains(&address) {
                found.parts.ranges.extend(memory.mapping_at(address).map(|mapping| mapping.start..mapping.end));
            }
        }
    }
}

/// The few places where an arena would start. Trying every slice would be too dear for a process that has none.
fn likely_starts<'a>(memory: &'a Memory, anonymous: &'a [AddrRange]) -> impl Iterator<Item = u64> {
    let has_room = |start| ranges::containing(anonymous, start).is_some_and(|area| area.end - start >= MIN_ARENA);
    let mappings = memory.mappings.iter().filter(move |mapping| may_be_heap(mapping) && has_room(mapping.start));
    mappings.flat_map(|mapping| {
        let count = if mapping.size() >= JOINED_MAPPING { JOINED_PROBES } else { 1 };
        let run_starts = ranges::within(memory.resident, mapping.start..mapping.end).map(|run| run.start);
        let first_slices = resident_multiples(memory, mapping.start..mapping.end, SLICE);
        run_starts.filter(|start| start % SLICE == 0).take(count).chain(first_slices.take(count - 1))
    })
}

fn starts_third_version(memory: &Memory, address: u64) -> bool {
    let recognize =
        |words: Probe| Arena::recognize(address, &words).is_some() || arena::lone_page(address, &words).is_some();
    memory.words(address).is_some_and(recognize)
}

fn find_arenas(memory: &Memory, areas: &[AddrRange], found: &mut Found) {
    for area in areas {
        let mut taken_until = 0;
        for address in resident_multiples(memory, area.clone(), SLICE) {
            if address < taken_until {
                continue;
            }
            let Some(words) = memory.words(address) else { continue };
            if let Some(arena) = Arena::recognize(address, &words).filter(|arena| arena.range.end <= area.end) {
                taken_until = arena.range.end;
                arena.read(memory, &mut found.parts);
                found.arenas.push(arena);
            } else if let Some(page) = arena::lone_page(address, &words).filter(|page| page.extent.end <= area.end) {
                taken_until = page.extent.end;
                found.parts.ranges.push(memory.whole_pages(&page.extent));
                found.parts.pages.push(page);
            }
        }
    }
}
