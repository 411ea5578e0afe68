//! `allocator-retention`, and what is known of allocators other than glibc's.

use memsampler_facts::SECOND;
use memsampler_recording::schema::{Holding, Ledger, Metric, Owner};
use rustc_hash::FxHashSet;

use super::advice::Runtime;
use super::growth::{self, Point};
use super::{Confidence, Finding, Kind, MIB, malloc_tuning};
use crate::culprit::{self, Blame, Group};
use crate::escape::printable;
use crate::units;
use crate::view::View;

const SMALLEST: i64 = 20 * MIB;
const MAX_OTHERS: usize = 4;
/// Memory that is reused within this time is not being kept from anyone.
const LASTING: u64 = 3 * SECOND;

pub(super) fn retention(view: &View<'_>) -> Option<Finding> {
    let read: Vec<&Ledger> = view.ledgers().iter().filter(|ledger| ledger.malloc.is_some()).collect();
    let last = *read.last()?;
    let old_enough = read.iter().rposition(|ledger| ledger.time.saturating_add(LASTING) <= last.time);
    let kept = read[old_enough.unwrap_or(0)..]
        .iter()
        .map(|ledger| ledger.holding(Owner::MallocFree).needed_resident())
        .min()? as i64;
    if kept < SMALLEST.max(last.needed_rss() as i64 / 5) {
        return None;
    }
    let malloc = last.malloc?;
    let free = last.holding(Owner::MallocFree).needed_resident();
    let cause = cause_of_peak(view, kept);
    let origin = match &cause {
        Some(group) => format!(
            "It is left from a peak in which {} held {}.",
            Blame::of(view.tables, group.stack()).culprit(),
            units::size(group.sum.value)
        ),
        None => format!(
            "It is left from a peak that was not recorded; RSS has been {} at most.",
            units::size(last.peak_rss)
        ),
    };
    let arenas = units::plural(malloc.arenas, "arena");
    let trimmable = units::size(malloc.trimmable);
    let summary = format!(
        "This is no leak: {} is free, but glibc keeps it in RAM, in {arenas}. A trim would return {trimmable}. {origin}",
        units::size(free)
    );

    let steps = [
        (malloc.arenas > 2 && !malloc_tuning::limits_arenas(view, malloc))
            .then_some("Set MALLOC_ARENA_MAX=2, so that threads reuse each other's memory."),
        (!malloc_tuning::fixes_thresholds(view, malloc))
            .then_some("Set MALLOC_TRIM_THRESHOLD_=131072, which also keeps large blocks out of the arenas."),
        (malloc.trimmable >= free / 3).then_some(Runtime::of(view).how_to_trim()),
        Some(if last.other_allocators.is_empty() {
            "Or lower the peak itself, or preload jemalloc."
        } else {
            "Or lower the peak itself."
        }),
    ];
    let finding = Finding::new(
        Kind::AllocatorRetention,
        view,
        free as i64,
        summary,
        steps.into_iter().flatten().collect::<Vec<_>>().join(" "),
    );
    let evidence = vec![("trimmable_bytes", malloc.trimmable as f64), ("arenas", f64::from(malloc.arenas))];
    let confidence = if old_enough.is_some() { Confidence::of_level(view) } else { Confidence::Medium };
    Some(Finding { confidence, evidence, culprit: cause, ..finding })
}

/// Who held the most at the peak and has since let go of it.
fn cause_of_peak(view: &View<'_>, kept: i64) -> Option<Group> {
    let live = view.all_rows(Metric::MallocLive);
    let has_let_go = |group: &Group| {
        let stacks: FxHashSet<u32> = group.rows.iter().map(|row| row.stack).collect();
        let still_held = live.iter().filter(|row| stacks.contains(&row.stack)).map(|row| row.sum.value);
        // A burst sees only a part of a peak.
        let seen = kept as f64 * view.coverage.share();
        group.sum.value.saturating_sub(still_held.fold(0, i64::saturating_add)) as f64 >= seen / 8.0
    };
    culprit::growth(view.tables, view.all_rows(Metric::MallocPeak).to_vec()).into_iter().take(8).find(has_let_go)
}

/// The allocators whose heaps cannot be read, as words.
pub(crate) fn others(view: &View<'_>) -> Option<String> {
    let found = view.ledgers().last().into_iter().flat_map(|ledger| &ledger.other_allocators).take(MAX_OTHERS);
    let custom = view.setting("--alloc-fn").map(|_| "the custom allocator".to_owned());
    let names: Vec<String> = found.map(|name| printable(name).to_string()).chain(custom).collect();
    (!names.is_empty()).then(|| names.join(" and "))
}

/// All that any allocator may hold, over time: glibc's bytes in use, and the `measure` of the anonymous mappings.
pub(super) fn held_by_any(view: &View<'_>, measure: fn(&Holding) -> u64) -> Vec<Point> {
    growth::series(view, |ledger| {
        let mapped = [Owner::OtherMmap, Owner::Unknown].map(|owner| measure(&ledger.holding(owner)));
        Some(mapped.into_iter().fold(ledger.holding(Owner::MallocInUse).committed, u64::saturating_add))
    })
}
