//! Who made the private copies in file mappings.
//!
//! A read maps the file's page, and a later write replaces it with a copy, so the page is resident all along. A sample does
//! not say whether its fault was a write. But surveys say which pages are copies, and the last fault on a copy is the write.

use std::collections::BTreeMap;

use memsampler_facts::{AddrRange, Area, RangeMap};

use super::touch::{MAX_RANGES, MAX_TOUCHES, Touch};

/// A writer faults on every page, so its samples lie about their weight apart. One gap in 400 is wider than twice this.
const REACH_IN_WEIGHTS: u64 = 3;

#[derive(Default)]
pub(super) struct Copies {
    /// The private file mappings of the last survey, and whether each part is a copy that has been charged.
    known: RangeMap<bool>,
    lifted: Vec<(AddrRange, bool)>,
    /// The latest sampled fault on each page of a file mapping.
    faults: BTreeMap<u64, Touch>,
}

impl Copies {
    pub(super) fn touch(&mut self, page: u64, touch: Touch) {
        let is_copy = self.known.get(page).is_some_and(|(_, is_copy)| *is_copy);
        if !is_copy && self.faults.len() < MAX_TOUCHES {
            self.faults.insert(page, touch);
        }
    }

    pub(super) fn release(&mut self, span: &AddrRange) -> Vec<(AddrRange, bool)> {
        let pages: Vec<u64> = self.faults.range(span.clone()).map(|(&page, _)| page).collect();
        for page in pages {
            self.faults.remove(&page);
        }
        self.known.take(span)
    }

    pub(super) fn lift(&mut self, parts: &[AddrRange]) {
        self.lifted = parts.iter().flat_map(|part| self.release(part)).collect();
    }

    pub(super) fn place(&mut self, from: u64, span: &AddrRange) {
        self.release(span);
        let moved = |address: u64| address.wrapping_sub(from).wrapping_add(span.start);
        for (piece, is_copy) in self.lifted.drain(..).filter(|(piece, _)| span.contains(&moved(piece.start))) {
            self.known.insert(moved(piece.start)..moved(piece.end).min(span.end), is_copy);
        }
    }

    /// Takes note of the copies in `area`, and returns those that are new. Nothing is believed of what has `raced`.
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
        for part in raced.gaps(&area.span) {
            let before = self.known.insert(part, false);
            before.iter().filter(|(_, is_copy)| *is_copy).for_each(|(old, _)| drop(new.take(old)));
        }
        for run in copied {
            self.known.insert(run, true);
        }
        new
    }

    /// The samples that made the `new` copies, by page.
    pub(super) fn writes(&self, new: &RangeMap<()>, page_size: u64) -> BTreeMap<u64, Touch> {
        let faults = new.within(&(0..u64::MAX)).flat_map(|(run, ())| self.faults.range(run));
        without_reads(faults.map(|(&page, &touch)| (page, touch)).collect(), page_size)
    }

    /// The samples on pages that were no copies at the last survey, as far as they can be writes.
    pub(super) fn unchecked_writes(&self, page_size: u64) -> BTreeMap<u64, Touch> {
        let faults = self.faults.iter().filter(|(page, _)| self.known.get(**page).is_some_and(|(_, is_copy)| !is_copy));
        without_reads(faults.map(|(&page, &touch)| (page, touch)).collect(), page_size)
    }

    /// The parts of `span` that lay in private file mappings at the last survey, and were no copies.
    pub(super) fn uncopied(&self, span: &AddrRange) -> Vec<AddrRange> {
        self.known.within(span).filter(|(_, is_copy)| !**is_copy).map(|(part, _)| part).collect()
    }

    /// Forgets the faults that a survey has seen the effect of.
    pub(super) fn retain(&mut self, is_unchecked: impl Fn(u64, &Touch) -> bool) {
        self.faults.retain(|&page, touch| is_unchecked(page, touch));
    }
}

/// When faults are thinned, the write that followed a read is seldom sampled. A later sample nearby then stands for it.
fn without_reads(mut samples: Vec<(u64, Touch)>, page_size: u64) -> BTreeMap<u64, Touch> {
    samples.sort_by_key(|(_, touch)| std::cmp::Reverse(touch.time));
    let mut written = RangeMap::default();
    let mut writes = BTreeMap::new();
    for (page, touch) in samples {
        if written.get(page).is_some_and(|(_, writer)| *writer != touch.charge.origin) {
            continue;
        }
        let reach = touch.weight.saturating_sub(1).saturating_mul(REACH_IN_WEIGHTS * page_size);
        for gap in written.gaps(&(page.saturating_sub(reach)..page.saturating_add(reach))) {
            written.insert(gap, touch.charge.origin);
        }
        writes.insert(page, touch);
    }
    writes
}
