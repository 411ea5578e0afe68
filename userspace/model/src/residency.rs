//! The `resident` metric.
//!
//! Faults are not pages: one may bring a huge page or nothing, and a page may fault twice. So censuses say which pages
//! are resident, and fault samples say only who touched them. Each new page goes to the nearest sample in its mapping.

mod copies;
mod fault;

use std::collections::BTreeMap;

use memsampler_facts::{AddrRange, Area, MILLISECOND, MemoryScan, RangeMap};
use memsampler_recording::schema::Metric;
use rustc_hash::FxHashMap;

use crate::deltas::{Charge, MetricDeltas};
use crate::mappings::{Mappings, holes};
use crate::origin::{Origin, Source};
use crate::range_metric::RangeMetric;
use crate::settings::Settings;
use copies::Copies;
use fault::{Fault, MAX_FAULTS, MAX_RANGES};

/// A request to populate is ignored if its range has more faulted pages than this. Those faults then decide who is
/// charged.
const MAX_FAULTED_PAGES: usize = 8;
/// A fault is sampled before it is served, so a census that began this much later may still miss its page.
const FAULT_DURATION: u64 = 5 * MILLISECOND;
/// The largest page that the kernel clears within `FAULT_DURATION`.
const MAX_QUICK_PAGE: u64 = 2 << 20;

pub(crate) struct Residency {
    settings: Settings,
    pages: RangeMetric,
    /// Sampled faults by page, and requests to populate, that no census has checked yet.
    faults: BTreeMap<u64, Fault>,
    populated: RangeMap<Fault>,
    moving_faults: Vec<(u64, Fault)>,
    copies: Copies,
    pub(crate) overflowed: u64,
}

impl Residency {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            settings,
            pages: RangeMetric::new(Metric::Resident),
            faults: BTreeMap::new(),
            populated: RangeMap::default(),
            moving_faults: Vec::new(),
            copies: Copies::default(),
            overflowed: 0,
        }
    }

    pub(crate) fn add_fault(&mut self, address: u64, weight: u64, charge: Charge, time: u64, mappings: &Mappings) {
        let page = address & !(self.settings.page - 1);
        if mappings.backing.get(page).is_some_and(|(_, backing)| !backing.anonymous) {
            self.copies.add_fault(page, Fault { charge, weight, time });
        }
        if self.faults.len() >= MAX_FAULTS {
            self.overflowed += 1;
        } else if self.pages.ranges.get(page).is_none() {
            self.faults.entry(page).or_insert(Fault { charge, weight, time });
        }
    }

    pub(crate) fn populate(&mut self, range: &AddrRange, charge: Charge, time: u64) {
        // Pages that were touched first keep their own stack. Thinned samples do not say which pages those are.
        let faults = || self.faults.range(range.clone()).take(MAX_FAULTED_PAGES + 1);
        if faults().count() > MAX_FAULTED_PAGES || faults().any(|(_, fault)| fault.weight > 1) {
            return;
        }
        if self.populated.len() >= MAX_FAULTS {
            self.overflowed += 1;
            return;
        }
        self.populated.insert(range.clone(), Fault { charge, weight: 1, time });
        for (&page, _) in self.faults.range(range.clone()) {
            self.populated.take(&(page..page + self.settings.page));
        }
    }

    pub(crate) fn release(&mut self, deltas: &mut MetricDeltas, range: &AddrRange) {
        self.pages.release(deltas, range);
        self.copies.release(range);
        self.take_faults(range);
    }

    fn take_faults(&mut self, range: &AddrRange) -> Vec<(u64, Fault)> {
        self.populated.take(range);
        let taken: Vec<(u64, Fault)> = self.faults.range(range.clone()).map(|(&page, &fault)| (page, fault)).collect();
        for (page, _) in &taken {
            self.faults.remove(page);
        }
        taken
    }

    pub(crate) fn begin_move(&mut self, deltas: &mut MetricDeltas, from: u64, parts: &[AddrRange]) {
        self.moving_faults = parts.iter().flat_map(|part| self.take_faults(part)).collect();
        self.copies.begin_move(parts);
        self.pages.begin_move(deltas, from, parts, false);
    }

    pub(crate) fn end_move(&mut self, deltas: &mut MetricDeltas, from: u64, range: &AddrRange) {
        self.take_faults(range);
        let moved = self
            .moving_faults
            .drain(..)
            .map(|(page, fault)| (page.wrapping_sub(from).wrapping_add(range.start), fault));
        self.faults.extend(moved.filter(|(page, _)| range.contains(page)));
        self.copies.end_move(from, range);
        self.pages.end_move(deltas, from, range);
    }

    pub(crate) fn reconcile(
        &mut self,
        deltas: &mut MetricDeltas,
        scan: &MemoryScan,
        raced: &RangeMap<()>,
        mappings: &Mappings,
        charge: &mut impl FnMut(&Area, Source) -> Charge,
    ) {
        for hole in holes(scan.resident.iter()) {
            for part in &raced.gaps(&hole) {
                self.pages.release(deltas, part);
            }
        }
        for area in &scan.areas {
            self.charge_copies(deltas, area, raced, charge);
        }
        self.charge_new_pages(deltas, scan, raced, mappings, charge);
        self.drop_checked_faults(scan, raced, mappings);
    }

    /// Charges each page that is resident and has no origin yet to the request or the sampled fault that explains it.
    fn charge_new_pages(
        &mut self,
        deltas: &mut MetricDeltas,
        scan: &MemoryScan,
        raced: &RangeMap<()>,
        mappings: &Mappings,
        charge: &mut impl FnMut(&Area, Source) -> Charge,
    ) {
        let faulters = self.faulters_by_mapper(mappings);
        let runs = scan.resident.iter().flat_map(|run| raced.gaps(run));
        for new in runs.flat_map(|run| self.pages.ranges.gaps(&run)).collect::<Vec<AddrRange>>() {
            for (piece, mapper) in mappings.reserved.ranges.within(&new) {
                if self.pages.ranges.len() >= MAX_RANGES {
                    self.overflowed += 1;
                    continue;
                }
                let first_area = scan.areas.partition_point(|area| area.range.end <= piece.start);
                for area in scan.areas[first_area..].iter().take_while(|area| area.range.start < piece.end) {
                    let part = overlap(&piece, &area.range);
                    let mapping = mappings.reserved.ranges.get(part.start).map_or(part.clone(), |found| found.0);
                    let requests = self.populated.within(&part).map(|(range, request)| (range, request.charge));
                    let claims: Vec<_> =
                        requests.chain(nearest(&self.faults, &part, &overlap(&mapping, &area.range))).collect();
                    for (range, sample) in claims {
                        self.pages.fill(
                            deltas,
                            &range,
                            Charge { born: sample.born, ..charge(area, Source::TouchedBy(sample.origin)) },
                        );
                    }
                    if !self.pages.ranges.gaps(&part).is_empty() {
                        let committer = mappings.committed.ranges.get(part.start).map(|found| *found.1);
                        let known = committer.filter(|committer| committer.born > 0);
                        let likely = known.map(|known| faulters.get(&mapper.origin).unwrap_or(&known).origin);
                        self.pages.fill(
                            deltas,
                            &part,
                            charge(area, likely.map_or(Source::Unsampled, Source::TouchedBy)),
                        );
                    }
                }
            }
        }
    }

    /// Keeps only the faults and requests whose pages the census may have missed.
    fn drop_checked_faults(&mut self, scan: &MemoryScan, raced: &RangeMap<()>, mappings: &Mappings) {
        // If the census could have seen a fault's page and did not, the fault brought none, or the page is gone again.
        let huge_duration = FAULT_DURATION * (self.settings.huge_page / MAX_QUICK_PAGE).max(1);
        let is_unchecked = |at: u64, fault: &Fault| {
            let may_be_huge = || mappings.backing.get(at).is_some_and(|(_, backing)| backing.huge);
            fault.time + FAULT_DURATION > scan.started
                || (fault.time + huge_duration > scan.started && may_be_huge())
                || raced.get(at).is_some()
        };
        self.faults.retain(|&page, fault| is_unchecked(page, fault) && self.pages.ranges.get(page).is_none());
        self.copies.retain(is_unchecked);
        for (range, request) in self.populated.take(&(0..u64::MAX)) {
            if is_unchecked(range.start, &request) {
                self.populated.insert(range, request);
            }
        }
    }

    /// For each origin that mapped memory, returns one that faulted in it. When faults are thinned, a small mapping may
    /// get no sample, and is then charged like the other mappings of its origin.
    fn faulters_by_mapper(&self, mappings: &Mappings) -> FxHashMap<Origin, Charge> {
        let thinned = self.faults.iter().filter(|(_, fault)| fault.weight > 1);
        thinned
            .filter_map(|(&page, fault)| Some((mappings.reserved.ranges.get(page)?.1.origin, fault.charge)))
            .collect()
    }

    /// Charges the new private copies in `area` to those who wrote to them, whoever had read those pages before.
    fn charge_copies(
        &mut self,
        deltas: &mut MetricDeltas,
        area: &Area,
        raced: &RangeMap<()>,
        charge: &mut impl FnMut(&Area, Source) -> Charge,
    ) {
        let mut new = self.copies.update(area, raced);
        let writes = self.copies.writes(&new, self.settings.page);
        // A request to populate makes copies without a fault.
        for (range, _) in self.populated.within(&area.range) {
            if writes.range(range.clone()).next().is_none() {
                new.take(&range);
            }
        }
        for (range, sample) in new.within(&area.range).flat_map(|(run, ())| nearest(&writes, &run, &area.range)) {
            if self.pages.ranges.len() >= MAX_RANGES {
                self.overflowed += 1;
                continue;
            }
            self.pages.charge(
                deltas,
                &range,
                Charge { born: sample.born, ..charge(area, Source::TouchedBy(sample.origin)) },
            );
        }
        // A write brings in only its own page, so it must not be charged with the file's pages around it, which a
        // reader brought in.
        for (page, write) in &writes {
            if self.faults.get(page) == Some(write) {
                self.faults.remove(page);
            }
        }
    }

    /// Charges the writes that no census has checked. A fault on a resident page of a private file mapping is a write,
    /// so the pages that it stands for go to the writer.
    fn settle_copies(&mut self, deltas: &mut MetricDeltas) {
        let page_size = self.settings.page;
        let mut next = 0;
        for (page, write) in self.copies.unchecked_writes(page_size) {
            if self.pages.ranges.get(page).is_none() {
                continue;
            }
            let start = page.saturating_sub(write.weight / 2 * page_size).max(next);
            next = start.saturating_add(write.weight * page_size);
            for part in self.copies.uncopied(&(start..next)) {
                for (piece, _) in self.pages.release(deltas, &part) {
                    self.pages.fill(deltas, &piece, write.charge);
                }
            }
        }
    }

    /// Estimates what the unchecked faults brought in, and returns those bytes.
    pub(crate) fn settle(&mut self, deltas: &mut MetricDeltas, mappings: &Mappings) -> u64 {
        self.settle_copies(deltas);
        let mut claims: Vec<(AddrRange, Charge)> =
            self.populated.take(&(0..u64::MAX)).into_iter().map(|(range, request)| (range, request.charge)).collect();
        let faults = std::mem::take(&mut self.faults);
        let mut next = 0;
        for (&page, fault) in &faults {
            let Some((mapping, _)) = mappings.committed.ranges.get(page) else { continue };
            let block_start = page & !(self.settings.huge_page - 1);
            let block = block_start..block_start + self.settings.huge_page;
            let is_huge = mappings.backing.get(page).is_some_and(|(_, backing)| backing.huge)
                && overlap(&mapping, &block) == block
                && faults.range(block.clone()).count() == 1
                && self.pages.ranges.within(&block).next().is_none();
            let (unit_start, unit) =
                if is_huge { (block.start, self.settings.huge_page) } else { (page, self.settings.page) };
            // A sample stands for the faults around it. Claims that would overlap move up instead.
            let start = unit_start.saturating_sub(fault.weight / 2 * unit).max(mapping.start).max(next);
            next = start.saturating_add(fault.weight * unit).min(mapping.end);
            claims.push((start..next, fault.charge));
        }
        let committed = claims
            .iter()
            .flat_map(|(range, charge)| mappings.committed.ranges.within(range).map(|(part, _)| (part, *charge)));
        committed.map(|(part, charge)| self.pages.fill(deltas, &part, charge)).sum()
    }
}

/// Shares `range` among the samples in `mapping`, if there are any.
fn nearest(faults: &BTreeMap<u64, Fault>, range: &AddrRange, mapping: &AddrRange) -> Vec<(AddrRange, Charge)> {
    let before = faults.range(mapping.start..range.start).next_back();
    let mut samples = before.into_iter().chain(faults.range(range.start..mapping.end)).peekable();
    let mut shares = Vec::new();
    let mut next = range.start;
    while let Some((&page, fault)) = samples.next().filter(|_| next < range.end) {
        let end = samples.peek().map_or(range.end, |&(&following, _)| boundary(page, following).clamp(next, range.end));
        shares.push((std::mem::replace(&mut next, end)..end, fault.charge));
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
