//! The `resident` metric.
//!
//! Faults are not pages: one may bring a huge page or nothing, and a page may fault twice. So surveys say which pages are
//! resident, and fault samples say only who touched them. Each new page goes to the nearest sample in its mapping.

mod copies;
mod touch;

use std::collections::BTreeMap;

use memsampler_facts::{AddrRange, Area, MILLISECOND, RangeMap, Survey};
use memsampler_recording::schema::Metric;
use rustc_hash::FxHashMap;

use crate::book::{Book, Charge};
use crate::layer::Layer;
use crate::mappings::{Mappings, holes};
use crate::origin::{Origin, Source};
use crate::settings::Settings;
use copies::Copies;
use touch::{MAX_RANGES, MAX_TOUCHES, Touch};

/// A request for a span with more touched pages than this is left to those touches.
const MAX_SPARED_PAGES: usize = 8;
/// A fault is sampled before it is served, so a survey that began this much later may still miss its page.
const FAULT_DURATION: u64 = 5 * MILLISECOND;
/// The largest page that is cleared within that time.
const QUICK_PAGE: u64 = 2 << 20;

pub(crate) struct Residency {
    settings: Settings,
    pages: Layer,
    /// Sampled faults by page, and requests to populate, that no survey has checked yet.
    touches: BTreeMap<u64, Touch>,
    populated: RangeMap<Touch>,
    lifted_touches: Vec<(u64, Touch)>,
    copies: Copies,
    pub(crate) overflowed: u64,
}

impl Residency {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            settings,
            pages: Layer::new(Metric::Resident),
            touches: BTreeMap::new(),
            populated: RangeMap::default(),
            lifted_touches: Vec::new(),
            copies: Copies::default(),
            overflowed: 0,
        }
    }

    pub(crate) fn touch(&mut self, address: u64, weight: u64, charge: Charge, time: u64, mappings: &Mappings) {
        let page = address & !(self.settings.page - 1);
        if mappings.backing.get(page).is_some_and(|(_, backing)| !backing.anonymous) {
            self.copies.touch(page, Touch { charge, weight, time });
        }
        if self.touches.len() >= MAX_TOUCHES {
            self.overflowed += 1;
        } else if self.pages.ranges.get(page).is_none() {
            self.touches.entry(page).or_insert(Touch { charge, weight, time });
        }
    }

    pub(crate) fn populate(&mut self, span: &AddrRange, charge: Charge, time: u64) {
        // Pages that were touched first keep their own stack. Thinned samples do not say which pages those are.
        let touches = || self.touches.range(span.clone()).take(MAX_SPARED_PAGES + 1);
        if touches().count() > MAX_SPARED_PAGES || touches().any(|(_, touch)| touch.weight > 1) {
            return;
        }
        if self.populated.len() >= MAX_TOUCHES {
            return self.overflowed += 1;
        }
        self.populated.insert(span.clone(), Touch { charge, weight: 1, time });
        for (&page, _) in self.touches.range(span.clone()) {
            self.populated.take(&(page..page + self.settings.page));
        }
    }

    pub(crate) fn release(&mut self, book: &mut Book, span: &AddrRange) {
        self.pages.release(book, span);
        self.copies.release(span);
        self.take_touches(span);
    }

    fn take_touches(&mut self, span: &AddrRange) -> Vec<(u64, Touch)> {
        self.populated.take(span);
        let taken: Vec<(u64, Touch)> = self.touches.range(span.clone()).map(|(&page, &touch)| (page, touch)).collect();
        for (page, _) in &taken {
            self.touches.remove(page);
        }
        taken
    }

    pub(crate) fn lift(&mut self, book: &mut Book, from: u64, parts: &[AddrRange]) {
        self.lifted_touches = parts.iter().flat_map(|part| self.take_touches(part)).collect();
        self.copies.lift(parts);
        self.pages.lift(book, from, parts, false);
    }

    pub(crate) fn place(&mut self, book: &mut Book, from: u64, span: &AddrRange) {
        self.take_touches(span);
        let moved = self
            .lifted_touches
            .drain(..)
            .map(|(page, touch)| (page.wrapping_sub(from).wrapping_add(span.start), touch));
        self.touches.extend(moved.filter(|(page, _)| span.contains(page)));
        self.copies.place(from, span);
        self.pages.place(book, from, span);
    }

    pub(crate) fn reconcile(
        &mut self,
        book: &mut Book,
        survey: &Survey,
        raced: &RangeMap<()>,
        mappings: &Mappings,
        charge: &mut impl FnMut(&Area, Source) -> Charge,
    ) {
        for hole in holes(survey.resident.iter()) {
            raced.gaps(&hole).iter().for_each(|part| drop(self.pages.release(book, part)));
        }
        for area in &survey.areas {
            self.charge_copies(book, area, raced, charge);
        }
        let touchers = self.touchers_by_mapper(mappings);
        let runs = survey.resident.iter().flat_map(|run| raced.gaps(run));
        for new in runs.flat_map(|run| self.pages.ranges.gaps(&run)).collect::<Vec<AddrRange>>() {
            for (piece, mapper) in mappings.reserved.ranges.within(&new) {
                if self.pages.ranges.len() >= MAX_RANGES {
                    self.overflowed += 1;
                    continue;
                }
                let first_area = survey.areas.partition_point(|area| area.span.end <= piece.start);
                for area in survey.areas[first_area..].iter().take_while(|area| area.span.start < piece.end) {
                    let part = overlap(&piece, &area.span);
                    let mapping = mappings.reserved.ranges.get(part.start).map_or(part.clone(), |found| found.0);
                    let requests = self.populated.within(&part).map(|(span, request)| (span, request.charge));
                    let claims: Vec<_> =
                        requests.chain(nearest(&self.touches, &part, &overlap(&mapping, &area.span))).collect();
                    for (span, by) in claims {
                        self.pages.fill(
                            book,
                            &span,
                            Charge { born: by.born, ..charge(area, Source::TouchedBy(by.origin)) },
                        );
                    }
                    if !self.pages.ranges.gaps(&part).is_empty() {
                        let committer = mappings.committed.ranges.get(part.start).map(|found| *found.1);
                        let known = committer.filter(|committer| committer.born > 0);
                        let likely = known.map(|known| touchers.get(&mapper.origin).unwrap_or(&known).origin);
                        self.pages.fill(book, &part, charge(area, likely.map_or(Source::Unsampled, Source::TouchedBy)));
                    }
                }
            }
        }

        // A fault that the survey could have seen and did not brought no page, or one that is gone again.
        let huge_duration = FAULT_DURATION * (self.settings.huge_page / QUICK_PAGE).max(1);
        let is_unchecked = |at: u64, touch: &Touch| {
            let may_be_huge = || mappings.backing.get(at).is_some_and(|(_, backing)| backing.huge);
            touch.time + FAULT_DURATION > survey.started
                || (touch.time + huge_duration > survey.started && may_be_huge())
                || raced.get(at).is_some()
        };
        self.touches.retain(|&page, touch| is_unchecked(page, touch) && self.pages.ranges.get(page).is_none());
        self.copies.retain(is_unchecked);
        for (span, request) in self.populated.take(&(0..u64::MAX)) {
            if is_unchecked(span.start, &request) {
                self.populated.insert(span, request);
            }
        }
    }

    /// When faults are thinned out a small mapping may get no sample, and its siblings then tell who touched it.
    fn touchers_by_mapper(&self, mappings: &Mappings) -> FxHashMap<Origin, Charge> {
        let thinned = self.touches.iter().filter(|(_, touch)| touch.weight > 1);
        thinned
            .filter_map(|(&page, touch)| Some((mappings.reserved.ranges.get(page)?.1.origin, touch.charge)))
            .collect()
    }

    /// Charges the new private copies in `area` to those who wrote to them, whoever had read those pages before.
    fn charge_copies(
        &mut self,
        book: &mut Book,
        area: &Area,
        raced: &RangeMap<()>,
        charge: &mut impl FnMut(&Area, Source) -> Charge,
    ) {
        let mut new = self.copies.update(area, raced);
        let writes = self.copies.writes(&new, self.settings.page);
        // A request to populate makes copies without a fault.
        for (span, _) in self.populated.within(&area.span) {
            if writes.range(span.clone()).next().is_none() {
                new.take(&span);
            }
        }
        for (span, by) in new.within(&area.span).flat_map(|(run, ())| nearest(&writes, &run, &area.span)) {
            if self.pages.ranges.len() >= MAX_RANGES {
                self.overflowed += 1;
                continue;
            }
            self.pages.charge(book, &span, Charge { born: by.born, ..charge(area, Source::TouchedBy(by.origin)) });
        }
        // A write brings in no page but its own, so the file's pages around it are some reader's.
        for (page, write) in &writes {
            if self.touches.get(page) == Some(write) {
                self.touches.remove(page);
            }
        }
    }

    /// A fault on a resident page of a private file mapping is a write, so the pages that it stands for change hands.
    fn settle_copies(&mut self, book: &mut Book) {
        let page_size = self.settings.page;
        let mut next = 0;
        for (page, write) in self.copies.unchecked_writes(page_size) {
            if self.pages.ranges.get(page).is_none() {
                continue;
            }
            let start = page.saturating_sub(write.weight / 2 * page_size).max(next);
            next = start.saturating_add(write.weight * page_size);
            for part in self.copies.uncopied(&(start..next)) {
                for (piece, _) in self.pages.release(book, &part) {
                    self.pages.fill(book, &piece, write.charge);
                }
            }
        }
    }

    /// Estimates what the unchecked faults brought in, and returns those bytes.
    pub(crate) fn settle(&mut self, book: &mut Book, mappings: &Mappings) -> u64 {
        self.settle_copies(book);
        let mut claims: Vec<(AddrRange, Charge)> =
            self.populated.take(&(0..u64::MAX)).into_iter().map(|(span, request)| (span, request.charge)).collect();
        let touches = std::mem::take(&mut self.touches);
        let mut next = 0;
        for (&page, touch) in &touches {
            let Some((mapping, _)) = mappings.committed.ranges.get(page) else { continue };
            let block_start = page & !(self.settings.huge_page - 1);
            let block = block_start..block_start + self.settings.huge_page;
            let is_huge = mappings.backing.get(page).is_some_and(|(_, backing)| backing.huge)
                && overlap(&mapping, &block) == block
                && touches.range(block.clone()).count() == 1
                && self.pages.ranges.within(&block).next().is_none();
            let (unit_start, unit) =
                if is_huge { (block.start, self.settings.huge_page) } else { (page, self.settings.page) };
            // A sample stands for the faults around it. Claims that would overlap move up instead.
            let start = unit_start.saturating_sub(touch.weight / 2 * unit).max(mapping.start).max(next);
            next = start.saturating_add(touch.weight * unit).min(mapping.end);
            claims.push((start..next, touch.charge));
        }
        let committed = claims
            .iter()
            .flat_map(|(span, charge)| mappings.committed.ranges.within(span).map(|(part, _)| (part, *charge)));
        committed.map(|(part, charge)| self.pages.fill(book, &part, charge)).sum()
    }
}

/// Shares `span` among the samples in `mapping`, if there are any.
fn nearest(touches: &BTreeMap<u64, Touch>, span: &AddrRange, mapping: &AddrRange) -> Vec<(AddrRange, Charge)> {
    let before = touches.range(mapping.start..span.start).next_back();
    let mut samples = before.into_iter().chain(touches.range(span.start..mapping.end)).peekable();
    let mut shares = Vec::new();
    let mut next = span.start;
    while let Some((&page, touch)) = samples.next().filter(|_| next < span.end) {
        let end = samples.peek().map_or(span.end, |&(&following, _)| boundary(page, following).clamp(next, span.end));
        shares.push((std::mem::replace(&mut next, end)..end, touch.charge));
    }
    shares
}

fn overlap(one: &AddrRange, other: &AddrRange) -> AddrRange {
    one.start.max(other.start)..one.end.min(other.end)
}

/// The most aligned address after `low` and up to `high`. The kernel brings pages in aligned groups, so this never
/// splits one fault's huge page or read-around window from it.
fn boundary(low: u64, high: u64) -> u64 {
    high & !((1 << (low ^ high).ilog2()) - 1)
}
