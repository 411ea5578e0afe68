//! The `reserved` and `committed` metrics.

use memsampler_facts::{AddrRange, Area, MemoryScan, RangeMap};
use memsampler_recording::schema::Metric;

use crate::deltas::{Charge, MetricDeltas};
use crate::origin::Source;
use crate::range_metric::RangeMetric;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Backing {
    pub(crate) anonymous: bool,
    pub(crate) huge: bool,
}

pub(crate) struct Mappings {
    pub(crate) reserved: RangeMetric,
    pub(crate) committed: RangeMetric,
    pub(crate) backing: RangeMap<Backing>,
    /// The backing of the latest move. One is enough, because `mremap` moves a single mapping.
    moving: Option<Backing>,
}

impl Mappings {
    pub(crate) fn new() -> Self {
        let reserved = RangeMetric::new(Metric::Reserved);
        let committed = RangeMetric::new(Metric::Committed);
        Self { reserved, committed, backing: RangeMap::default(), moving: None }
    }

    pub(crate) fn map(
        &mut self,
        deltas: &mut MetricDeltas,
        range: &AddrRange,
        charge: Charge,
        backing: Backing,
        accessible: bool,
    ) {
        // Inaccessible anonymous memory over anonymous memory is a decommit, and the reservation keeps its stack.
        let decommits = !accessible && backing.anonymous;
        for (piece, old) in self.backing.insert(range.clone(), backing) {
            if !(decommits && old.anonymous) {
                self.reserved.release(deltas, &piece);
            }
        }
        self.reserved.fill(deltas, range, charge);
        self.committed.release(deltas, range);
        if accessible {
            self.committed.fill(deltas, range, charge);
        }
    }

    /// Changes the protection of `range`. `charge` is `None` for a return to `PROT_NONE`.
    pub(crate) fn protect(&mut self, deltas: &mut MetricDeltas, range: &AddrRange, charge: Option<Charge>) {
        let Some(charge) = charge else {
            self.committed.release(deltas, range);
            return;
        };
        for (piece, _) in self.reserved.ranges.within(range) {
            self.committed.fill(deltas, &piece, charge);
        }
    }

    pub(crate) fn unmap(&mut self, deltas: &mut MetricDeltas, range: &AddrRange) {
        self.backing.take(range);
        self.reserved.release(deltas, range);
        self.committed.release(deltas, range);
    }

    pub(crate) fn begin_move(&mut self, deltas: &mut MetricDeltas, from: u64, parts: &[AddrRange], stays_mapped: bool) {
        self.moving = self.backing.get(from).map(|(_, backing)| *backing);
        if !stays_mapped {
            for part in parts {
                self.backing.take(part);
            }
        }
        self.reserved.begin_move(deltas, from, parts, stays_mapped);
        self.committed.begin_move(deltas, from, parts, stays_mapped);
    }

    pub(crate) fn end_move(&mut self, deltas: &mut MetricDeltas, from: u64, range: &AddrRange) {
        self.backing.insert(range.clone(), self.moving.unwrap_or(Backing { anonymous: true, huge: false }));
        self.reserved.end_move(deltas, from, range);
        self.committed.end_move(deltas, from, range);
    }

    pub(crate) fn extend(&mut self, deltas: &mut MetricDeltas, range: &AddrRange, charge: Charge) {
        let last = range.start.wrapping_sub(1);
        let backing = self.backing.get(last).map_or(Backing { anonymous: true, huge: false }, |(_, backing)| *backing);
        let accessible = self.committed.ranges.get(last).is_some() || self.reserved.ranges.get(last).is_none();
        self.unmap(deltas, range);
        self.map(deltas, range, charge, backing, accessible);
    }

    pub(crate) fn allow_huge_pages(&mut self, range: &AddrRange, huge: bool) {
        for (piece, old) in self.backing.take(range) {
            self.backing.insert(piece, Backing { huge: huge && old.anonymous, ..old });
        }
    }

    pub(crate) fn reconcile(
        &mut self,
        deltas: &mut MetricDeltas,
        scan: &MemoryScan,
        raced: &RangeMap<()>,
        charge: &mut impl FnMut(&Area, Source) -> Charge,
    ) {
        for hole in holes(scan.areas.iter().map(|area| &area.range)) {
            for part in &raced.gaps(&hole) {
                self.unmap(deltas, part);
            }
        }
        for area in &scan.areas {
            let backing = Backing { anonymous: area.anonymous, huge: area.huge };
            for part in raced.gaps(&area.range) {
                if self.backing.get(part.start).is_none_or(|(known, old)| known.end < part.end || *old != backing) {
                    self.backing.insert(part.clone(), backing);
                }
                for gap in self.reserved.ranges.gaps(&part) {
                    self.reserved.fill(deltas, &gap, charge(area, Source::Unseen));
                }
                if !area.accessible {
                    self.committed.release(deltas, &part);
                } else if !self.committed.ranges.gaps(&part).is_empty() {
                    self.committed.fill(deltas, &part, charge(area, Source::Unseen));
                }
            }
        }
    }
}

/// All the address space that `ranges`, which are in order, leave out.
pub(crate) fn holes<'a>(ranges: impl Iterator<Item = &'a AddrRange>) -> impl Iterator<Item = AddrRange> {
    let mut next = 0;
    let bounds = ranges.cloned().chain(std::iter::once(u64::MAX..u64::MAX));
    bounds.map(move |range| std::mem::replace(&mut next, range.end)..range.start).filter(|hole| !hole.is_empty())
}
