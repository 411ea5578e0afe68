//! The model against the simplest thing that could be right: a table with a row for every page or block.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::collections::BTreeMap;

use memsampler_facts::{AddrRange, Area, Change, MILLISECOND, MemoryScan, SECOND};
use memsampler_model::{Model, Origin, Settings, Source};
use memsampler_recording::schema::Metric;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const PAGE: u64 = 4096;
const PAGES: u64 = 48;

type Totals = BTreeMap<(Metric, u32), i64>;

/// A model, and the sum of all the intervals that it has given.
struct Fold {
    model: Model,
    totals: Totals,
    time: u64,
}

impl Fold {
    fn new() -> Self {
        let settings = Settings { page: PAGE, huge_page: 8 * PAGE, ..Settings::default() };
        Self { model: Model::new(settings), totals: Totals::new(), time: SECOND }
    }

    fn apply(&mut self, change: Change, stack: u32) {
        self.time += 300 * MILLISECOND;
        self.model.apply(self.time, &change, Origin { stack, labels: 0 });
    }

    fn totals(&mut self) -> &Totals {
        for changes in self.model.take_interval(self.time).changes {
            for (row, value) in changes.values.iter().enumerate() {
                *self.totals.entry((changes.metric(), changes.stacks.get(row).copied().unwrap_or(0))).or_default() +=
                    value;
            }
        }
        self.totals.retain(|_, value| *value != 0);
        &self.totals
    }

    fn scan(&mut self, started: u64, areas: Vec<Area>, resident: Vec<AddrRange>) {
        self.model.reconcile(&MemoryScan { started, areas, resident }, |_, source| match source {
            Source::TouchedBy(origin) => origin,
            _ => Origin { stack: 99, labels: 0 },
        });
    }
}

fn range(first: u64, pages: u64) -> AddrRange {
    first * PAGE..(first + pages) * PAGE
}

fn mapped(range: AddrRange, accessible: bool, anonymous: bool) -> Change {
    Change::Mapped { range, accessible, executable: false, anonymous, populated: false }
}

fn area(range: AddrRange, accessible: bool, anonymous: bool) -> Area {
    Area { range, accessible, anonymous, ..Area::default() }
}

#[derive(Debug, Clone, Copy)]
struct Page {
    anonymous: bool,
    reserved: u32,
    committed: Option<u32>,
    resident: Option<u32>,
}

/// What to do, where, for how many pages, two flags, and a second place.
type Call = (u8, u64, u64, bool, bool, u64);

/// Does one call to both, if the kernel would allow it.
fn call(
    fold: &mut Fold,
    pages: &mut BTreeMap<u64, Page>,
    (kind, first, count, accessible, anonymous, other): Call,
    by: u32,
) {
    let numbers = first..first + count;
    let is_mapped = numbers.clone().all(|page| pages.contains_key(&page));
    let fresh = |anonymous, accessible: bool| Page {
        anonymous,
        reserved: by,
        committed: accessible.then_some(by),
        resident: None,
    };
    match kind {
        0 | 1 => {
            for page in numbers {
                let kept =
                    pages.get(&page).filter(|old| old.anonymous && anonymous && !accessible).map(|old| old.reserved);
                pages.insert(page, Page { reserved: kept.unwrap_or(by), ..fresh(anonymous, accessible) });
            }
            fold.apply(mapped(range(first, count), accessible, anonymous), by);
        }
        2 => {
            pages.retain(|page, _| !numbers.contains(page));
            fold.apply(Change::Unmapped(range(first, count)), by);
        }
        3 if is_mapped => {
            pages
                .range_mut(numbers)
                .for_each(|(_, page)| page.committed = accessible.then(|| page.committed.unwrap_or(by)));
            fold.apply(Change::Protected { range: range(first, count), accessible, executable: false }, by);
        }
        4 if is_mapped => {
            pages.range_mut(numbers).for_each(|(_, page)| page.resident = None);
            fold.apply(Change::Discarded(range(first, count)), by);
        }
        5 if is_mapped
            && other.abs_diff(first) >= count
            && numbers.clone().all(|page| pages[&page].anonymous == anonymous) =>
        {
            for page in numbers {
                let moved = pages.remove(&page).unwrap();
                pages.insert(page - first + other, moved);
            }
            fold.apply(Change::MoveStarted { range: range(first, count), stays_mapped: false }, 0);
            fold.apply(Change::MoveFinished { from: first * PAGE, range: range(other, count) }, 0);
        }
        6 if pages.range(numbers.clone()).next().is_none() => {
            let Some(&last) = pages.get(&first.wrapping_sub(1)) else { return };
            pages.extend(numbers.map(|page| (page, fresh(last.anonymous, last.committed.is_some()))));
            fold.apply(Change::Extended(range(first, count)), by);
        }
        7 | 8 => {
            for (number, page) in pages.range_mut(numbers).filter(|(_, page)| page.committed.is_some()) {
                page.resident.get_or_insert(by);
                fold.apply(Change::Touched { address: number * PAGE + 5, weight: 1 }, by);
            }
        }
        _ => {}
    }
}

fn page_totals(pages: &BTreeMap<u64, Page>, with_resident: bool) -> Totals {
    let mut totals = Totals::new();
    for page in pages.values() {
        let resident = page.resident.filter(|_| with_resident);
        for (metric, stack) in
            [(Metric::Reserved, Some(page.reserved)), (Metric::Committed, page.committed), (Metric::Resident, resident)]
        {
            stack.into_iter().for_each(|stack| *totals.entry((metric, stack)).or_default() += PAGE as i64);
        }
    }
    totals
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, cases: 1000, ..Default::default() })]

    #[test]
    fn ranges_agree_with_a_table_of_pages(calls in prop::collection::vec((0..10u8, 0..PAGES, 1..12u64, any::<bool>(), any::<bool>(), 0..PAGES), 1..60)) {
        let mut fold = Fold::new();
        let mut pages = BTreeMap::new();
        for (index, &one) in calls.iter().enumerate() {
            call(&mut fold, &mut pages, one, index as u32 % 5 + 1);
            // Only a scan makes pages resident, and the ranges must be right without one.
            let is_scanned = one.0 == 9 || index == calls.len() - 1;
            let mut found = fold.totals().clone();
            found.retain(|(metric, _), _| *metric != Metric::Resident);
            prop_assert_eq!(found, page_totals(&pages, false));
            if is_scanned {
                let areas = pages.iter().map(|(&number, page)| area(range(number, 1), page.committed.is_some(), page.anonymous));
                let resident = pages.iter().filter(|(_, page)| page.resident.is_some()).map(|(&number, _)| range(number, 1));
                fold.time += SECOND;
                fold.scan(fold.time, areas.collect(), resident.collect());
                prop_assert_eq!(fold.totals(), &page_totals(&pages, true));
            }
        }
    }

    #[test]
    fn the_heap_and_its_peak_agree_with_a_table_of_blocks(calls in prop::collection::vec((0..12u64, 0..1000u64, 1..4u32, any::<bool>()), 1..80)) {
        let mut fold = Fold::new();
        let mut blocks = BTreeMap::new();
        let mut peak = BTreeMap::<u64, (u32, u64)>::new();
        let bytes = |blocks: &BTreeMap<u64, (u32, u64)>| blocks.values().map(|block| block.1).sum::<u64>();
        for (address, size, stack, is_interval_over) in calls {
            if blocks.remove(&address).is_some() {
                fold.apply(Change::Freed { address, tid: 1 }, 0);
            } else {
                blocks.insert(address, (stack, size));
                fold.apply(Change::Allocated { address, size, interval: 1, tracked: true }, stack);
            }
            if bytes(&blocks) > bytes(&peak) {
                peak = blocks.clone();
            }
            if is_interval_over {
                let mut expected = Totals::new();
                for (metric, held) in [(Metric::MallocLive, &blocks), (Metric::MallocPeak, &peak)] {
                    held.values().filter(|block| block.1 > 0).for_each(|&(stack, size)| *expected.entry((metric, stack)).or_default() += size as i64);
                }
                let mut found = fold.totals().clone();
                found.retain(|(metric, _), _| *metric != Metric::MallocTotal);
                prop_assert_eq!(found, expected);
            }
        }
    }
}

#[test]
fn a_release_that_comes_late_spares_what_was_acquired_after_it() {
    let mut fold = Fold::new();
    fold.apply(mapped(range(0, 10), false, false), 1);
    fold.apply(Change::Allocated { address: 8, size: 100, interval: 1, tracked: true }, 1);
    let released = fold.time + 1;
    fold.apply(mapped(range(2, 3), false, false), 2);
    fold.apply(Change::Allocated { address: 8, size: 50, interval: 1, tracked: true }, 2);
    fold.model.apply(released, &Change::Unmapped(range(0, 10)), Origin::default());
    fold.model.apply(released, &Change::Freed { address: 8, tid: 1 }, Origin::default());
    let left = fold.totals().iter().filter(|((metric, _), _)| matches!(metric, Metric::Reserved | Metric::MallocLive));
    assert_eq!(
        left.collect::<Vec<_>>(),
        [(&(Metric::Reserved, 2), &(3 * PAGE as i64)), (&(Metric::MallocLive, 2), &50)]
    );
}

#[test]
fn a_scan_mends_lost_events_and_leaves_alone_what_raced_with_it() {
    let mut fold = Fold::new();
    fold.apply(mapped(range(0, 1), false, true), 1);
    fold.apply(mapped(range(10, 2), false, true), 2);
    let started = fold.time + 100 * MILLISECOND;
    fold.apply(Change::Unmapped(range(10, 2)), 0);
    fold.apply(mapped(range(20, 4), false, true), 3);
    fold.scan(started, vec![area(range(10, 2), false, true), area(range(30, 8), false, true)], Vec::new());
    assert_eq!(
        fold.totals(),
        &[((Metric::Reserved, 3), 4 * PAGE as i64), ((Metric::Reserved, 99), 8 * PAGE as i64)].into()
    );
}

#[test]
fn a_huge_page_goes_whole_to_the_fault_inside_it() {
    let mut fold = Fold::new();
    fold.apply(mapped(range(0, 16), true, true), 1);
    fold.apply(Change::Touched { address: 0, weight: 1 }, 2);
    fold.apply(Change::Touched { address: 8 * PAGE, weight: 1 }, 3);
    fold.scan(fold.time + SECOND, vec![area(range(0, 16), true, true)], vec![range(0, 16)]);
    assert_eq!([2, 3].map(|stack| fold.totals()[&(Metric::Resident, stack)]), [8 * PAGE as i64; 2]);
}
