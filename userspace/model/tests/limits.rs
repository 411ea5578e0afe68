//! Each of the model's tables past its limit, and the cases that a page table is too simple to show.

use memsampler_facts::{AddrRange, Area, Change, MILLISECOND, MemoryScan, SECOND};
use memsampler_model::{Model, Origin, Settings, TimeQueue};
use memsampler_recording::schema::Metric;

const PAGE: u64 = 4096;

fn mapped(range: AddrRange) -> Change {
    Change::Mapped { range, accessible: true, anonymous: true, executable: false, populated: false }
}

fn model_of(range: AddrRange, settings: Settings) -> Model {
    let mut model = Model::new(settings);
    model.apply(1, &mapped(range), Origin::default());
    model
}

fn scan(model: &mut Model, started: u64, range: AddrRange, resident: Vec<AddrRange>) {
    let areas = vec![Area { range, accessible: true, anonymous: true, huge: true, ..Area::default() }];
    model.reconcile(&MemoryScan { started, areas, resident }, |_, _| Origin::default());
}

#[test]
fn fault_samples_past_the_limit_are_counted() {
    let mut model = model_of(0..1 << 40, Settings::default());
    for page in 0..262_144 + 7 {
        model.apply(2, &Change::Touched { address: page * PAGE, weight: 1 }, Origin::default());
    }
    assert_eq!(model.overflowed(), 7);
}

#[test]
fn resident_ranges_past_the_limit_are_counted() {
    let mut model = model_of(0..1 << 40, Settings::default());
    let runs = (0..1_048_576 + 7).map(|run| 2 * run * PAGE..(2 * run + 1) * PAGE);
    scan(&mut model, SECOND, 0..1 << 40, runs.collect());
    assert_eq!((model.overflowed(), model.total(Metric::Resident)), (7, 1_048_576 * PAGE as i64));
}

#[test]
fn a_scan_with_too_many_changes_under_it_is_counted() {
    let mut model = model_of(0..PAGE, Settings::default());
    (0..65_536 + 1).for_each(|step| model.apply(SECOND + step, &mapped(0..PAGE), Origin::default()));
    scan(&mut model, SECOND, 0..2 * PAGE, Vec::new());
    assert_eq!((model.overflowed(), model.total(Metric::Reserved)), (1, PAGE as i64));
}

#[test]
fn facts_past_the_limit_are_applied_early() {
    let mut queue = TimeQueue::default();
    (1..=131_072 + 2).for_each(|time| queue.push(time, ()));
    assert_eq!(std::iter::from_fn(|| queue.pop_until(0)).collect::<Vec<_>>(), [(1, ()), (2, ())]);
}

#[test]
fn a_touched_header_does_not_hide_a_request_to_populate() {
    let mut model = model_of(0..100 * PAGE, Settings::default());
    model.apply(2, &Change::Touched { address: 8, weight: 1 }, Origin::default());
    model.apply(3, &Change::Populated(0..100 * PAGE), Origin::default());
    assert_eq!(model.settle(4), 100 * PAGE);
}

#[test]
fn a_scan_may_miss_a_very_large_page_that_is_still_being_cleared() {
    const HUGE: u64 = 512 << 20;
    let mut model = model_of(0..HUGE, Settings { huge_page: HUGE, huge_by_default: true, ..Settings::default() });
    model.apply(SECOND, &Change::Touched { address: 0, weight: 1 }, Origin::default());
    scan(&mut model, SECOND + 50 * MILLISECOND, 0..HUGE, Vec::new());
    assert_eq!(model.settle(2 * SECOND), HUGE);
}

#[test]
fn blocks_that_end_with_no_free_are_no_longer_watched_for() {
    let mut model = Model::new(Settings::default());
    for address in [16, 32] {
        model.apply(1, &Change::Allocated { address, size: 8, interval: 1, tracked: true }, Origin::default());
    }
    model.apply(2, &Change::FoundFreed { address: 16, born: 1 }, Origin::default());
    model.apply(3, &Change::Executed, Origin::default());
    assert_eq!(model.take_dropped_blocks(), (0, vec![16, 32]));
}
