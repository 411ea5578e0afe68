//! Who made the private copies in file mappings.
//!
//! A read maps the file's page, and a later write replaces it with a copy, so the page is resident all along. A sample
//! does not say whether its fault was a write. But censuses say which pages are copies, and the last fault on a copy is
//! the write.

use std::collections::BTreeMap;

use memsampler_facts::{AddrRange, Area, RangeMap};

use super::fault::{Fault, MAX_FAULTS, MAX_RANGES};

/// A writer faults on every page, so its samples lie about their weight apart. One gap in 400 is wider than twice this.
const REACH_IN_WEIGHTS: u64 = 3;

#[derive(Default)]
pub(super) struct Copies {
    /// The private file mappings of the last census, and whether each part is a copy that has been charged.
    known: RangeMap<bool>,
    moving: Vec<(AddrRange, bool)>,
    /// The latest sampled fault on each page of a file mapping.
    faults: BTreeMap<u64, Fault>,
}

impl Copies {
    pub(super) fn add_fault(&mut self, page: u64, fault: Fault) {
        let is_copy = self.known.get(page).is_some_and(|(_, is_copy)| *is_copy);
        if !is_copy && self.faults.len() < MAX_FAULTS {
            self.faults.insert(page, fault);
        }
    }

    pub(super) fn release(&mut self, range: &AddrRange) -> Vec<(AddrRange, bool)> {
        let pages: Vec<u64> = self.faults.range(range.clone()).map(|(&page, _)| page).collect();
        for page in pages {
            self.faults.remove(&page);
        }
        self.known.take(range)
    }

    pub(super) fn begin_move(&mut self, parts: &[AddrRange]) {
        self.moving = parts.iter().flat_map(|part| self.release(part)).collect();
    }

    pub(super) fn end_move(&mut self, from: u64, range: &AddrRange) {
        self.release(range);
        let moved = |address: u64| address.wrapping_sub(from).wrapping_add(range.start);
        for (piece, is_copy) in self.moving.drain(..).filter(|(piece, _)| range.contains(&moved(piece.start))) {
            self.known.insert(moved(piece.start)..moved(piece.end).min(range.end), is_copy);
        }
    }

    /// Records the copies in `area`, and returns those that are new. The ranges in `raced` are left as they were.
    pub(super) fn update(&mut self, area: &Area, raced: &RangeMap<()>) -> RangeMap<()> {
        let mut new = RangeMap::default();
        let Some(copied) = &area.copied else { return new };
        let copied: Vec<AddrRange> = copied.iter().flat_map(|run| raced.gaps(run)).collect();
        if self.known.len() + 2 * copied.len() >= MAX_RANGES {
            return new;
        }
        for run in &copied {
            new.insert(run.clone(), ());
        }
        for part in raced.gaps(&area.range) {
            let before = self.known.insert(part, false);
            for (old, _) in before.iter().filter(|(_, is_copy)| *is_copy) {
                new.take(old);
            }
        }
        for run in copied {
            self.known.insert(run, true);
        }
        new
    }

    /// The samples that made the `new` copies, by page.
    pub(super) fn writes(&self, new: &RangeMap<()>, page_size: u64) -> BTreeMap<u64, Fault> {
        let faults = new.within(&(0..u64::MAX)).flat_map(|(run, ())| self.faults.range(run));
        without_reads(faults.map(|(&page, &fault)| (page, fault)).collect(), page_size)
    }

    /// The samples on pages that were no copies at the last census, as far as they can be writes.
    pub(super) fn unchecked_writes(&self, page_size: u64) -> BTreeMap<u64, Fault> {
        let faults = self.faults.iter().filter(|(page, _)| self.known.get(**page).is_some_and(|(_, is_copy)| !is_copy));
        without_reads(faults.map(|(&page, &fault)| (page, fault)).collect(), page_size)
    }

    /// The parts of `range` that lay in private file mappings at the last census, and were no copies.
    pub(super) fn uncopied(&self, range: &AddrRange) -> Vec<AddrRange> {
        self.known.within(range).filter(|(_, is_copy)| !**is_copy).map(|(part, _)| part).collect()
    }

    /// Forgets the faults that a census has seen the effect of.
    pub(super) fn retain(&mut self, is_unchecked: impl Fn(u64, &Fault) -> bool) {
        self.faults.retain(|&page, fault| is_unchecked(page, fault));
    }
}

/// When faults are thinned, the write that followed a read is seldom sampled. A later sample nearby then stands for it.
fn without_reads(mut samples: Vec<(u64, Fault)>, page_size: u64) -> BTreeMap<u64, Fault> {
    samples.sort_by_key(|(_, fault)| std::cmp::Reverse(fault.time));
    let mut written = RangeMap::default();
    let mut writes = BTreeMap::new();
    for (page, fault) in samples {
        if written.get(page).is_some_and(|(_, writer)| *writer != fault.charge.origin) {
            continue;
        }
        let reach = fault.weight.saturating_sub(1).saturating_mul(REACH_IN_WEIGHTS * page_size);
        for gap in written.gaps(&(page.saturating_sub(reach)..page.saturating_add(reach))) {
            written.insert(gap, fault.charge.origin);
        }
        writes.insert(page, fault);
    }
    writes
}
