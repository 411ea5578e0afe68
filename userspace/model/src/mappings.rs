//! The `reserved` and `committed` metrics.

use memsampler_facts::{AddrRange, Area, RangeMap, Survey};
use memsampler_recording::schema::Metric;

use crate::book::{Book, Charge};
use crate::layer::Layer;
use crate::origin::Source;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Backing {
    pub(crate) anonymous: bool,
    pub(crate) huge: bool,
}

pub(crate) struct Mappings {
    pub(crate) reserved: Layer,
    pub(crate) committed: Layer,
    pub(crate) backing: RangeMap<Backing>,
    /// `mremap` works on one mapping, so one backing describes the latest move.
    lifted: Option<Backing>,
}

impl Mappings {
    pub(crate) fn new() -> Self {
        let reserved = Layer::new(Metric::Reserved);
        let committed = Layer::new(Metric::Committed);
        Self { reserved, committed, backing: RangeMap::default(), lifted: None }
    }

    pub(crate) fn map(
        &mut self,
        book: &mut Book,
        span: &AddrRange,
        by: Charge,
        accessible: bool,
        anonymous: bool,
        huge: bool,
    ) {
        // Inaccessible anonymous memory over anonymous memory is a decommit, and the reservation keeps its stack.
        let decommits = !accessible && anonymous;
        for (piece, old) in self.backing.insert(span.clone(), Backing { anonymous, huge }) {
            if !(decommits && old.anonymous) {
                self.reserved.release(book, &piece);
            }
        }
        self.reserved.fill(book, span, by);
        self.committed.release(book, span);
        if accessible {
            self.committed.fill(book, span, by);
        }
    }

    /// `by` is `None` for a return to `PROT_NONE`.
    pub(crate) fn protect(&mut self, book: &mut Book, span: &AddrRange, by: Option<Charge>) {
        let Some(by) = by else { return drop(self.committed.release(book, span)) };
        for (piece, _) in self.reserved.ranges.within(span) {
            self.committed.fill(book, &piece, by);
        }
    }

    pub(crate) fn unmap(&mut self, book: &mut Book, span: &AddrRange) {
        self.backing.take(span);
        self.reserved.release(book, span);
        self.committed.release(book, span);
    }

    pub(crate) fn lift(&mut self, book: &mut Book, from: u64, parts: &[AddrRange], stays_mapped: bool) {
        self.lifted = self.backing.get(from).map(|(_, backing)| *backing);
        if !stays_mapped {
            parts.iter().for_each(|part| drop(self.backing.take(part)));
        }
        self.reserved.lift(book, from, parts, stays_mapped);
        self.committed.lift(book, from, parts, stays_mapped);
    }

    pub(crate) fn place(&mut self, book: &mut Book, from: u64, span: &AddrRange) {
        self.backing.insert(span.clone(), self.lifted.unwrap_or(Backing { anonymous: true, huge: false }));
        self.reserved.place(book, from, span);
        self.committed.place(book, from, span);
    }

    pub(crate) fn extend(&mut self, book: &mut Book, span: &AddrRange, by: Charge) {
        let last = span.start.wrapping_sub(1);
        let backing = self.backing.get(last).map_or(Backing { anonymous: true, huge: false }, |(_, backing)| *backing);
        let accessible = self.committed.ranges.get(last).is_some() || self.reserved.ranges.get(last).is_none();
        self.unmap(book, span);
        self.map(book, span, by, accessible, backing.anonymous, backing.huge);
    }

    pub(crate) fn allow_huge_pages(&mut self, span: &AddrRange, huge: bool) {
        for (piece, old) in self.backing.take(span) {
            self.backing.insert(piece, Backing { huge: huge && old.anonymous, ..old });
        }
    }

    pub(crate) fn reconcile(
        &mut self,
        book: &mut Book,
        survey: &Survey,
        raced: &RangeMap<()>,
        charge: &mut impl FnMut(&Area, Source) -> Charge,
    ) {
        for hole in holes(survey.areas.iter().map(|area| &area.span)) {
            raced.gaps(&hole).iter().for_each(|part| self.unmap(book, part));
        }
        for area in &survey.areas {
            let backing = Backing { anonymous: area.anonymous, huge: area.huge };
            for part in raced.gaps(&area.span) {
                if self.backing.get(part.start).is_none_or(|(known, old)| known.end < part.end || *old != backing) {
                    self.backing.insert(part.clone(), backing);
                }
                for gap in self.reserved.ranges.gaps(&part) {
                    self.reserved.fill(book, &gap, charge(area, Source::Unseen));
                }
                if !area.accessible {
                    self.committed.release(book, &part);
                } else if !self.committed.ranges.gaps(&part).is_empty() {
                    self.committed.fill(book, &part, charge(area, Source::Unseen));
                }
            }
        }
    }
}

/// All the address space that `spans`, which are in order, leave out.
pub(crate) fn holes<'a>(spans: impl Iterator<Item = &'a AddrRange>) -> impl Iterator<Item = AddrRange> {
    let mut next = 0;
    let bounds = spans.cloned().chain(std::iter::once(u64::MAX..u64::MAX));
    bounds.map(move |span| std::mem::replace(&mut next, span.end)..span.start).filter(|hole| !hole.is_empty())
}
