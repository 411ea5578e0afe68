//! `allocator-retention`: the allocator keeps freed memory in RAM.

use memsampler_facts::{SECOND, units};
use memsampler_recording::schema::{Ledger, MallocState, Metric, Owner};
use rustc_hash::FxHashSet;

use super::finding::{Confidence, Finding, Kind, MIB};
use crate::descriptors::{self, AllocatorAdvice};
use crate::groups::{self, Group};
use crate::malloc_tuning;
use crate::view::View;

const SMALLEST: i64 = 20 * MIB;
/// Memory that is reused within this time is not being kept from anyone.
const LASTING: u64 = 3 * SECOND;

pub(super) fn find(view: &View<'_>) -> Option<Finding> {
    let read: Vec<&Ledger> = view.ledgers().iter().filter(|ledger| ledger.malloc.is_some()).collect();
    let last = *read.last()?;
    let old_enough = read.iter().rposition(|ledger| ledger.time.saturating_add(LASTING) <= last.time);
    let kept = read[old_enough.unwrap_or(0)..].iter().map(|ledger| free_bytes(ledger)).min()? as i64;
    if kept < SMALLEST.max(last.needed_rss() as i64 / 5) {
        return None;
    }
    let malloc = last.malloc?;
    let (name, allocator) = descriptors::inspected_allocator()?;
    let cause = cause_of_peak(view, kept);
    let summary = format!(
        "This is no leak: {} is free, but {name} keeps it in RAM, in {}. A trim would return {}. {}",
        units::size(free_bytes(last)),
        units::plural(malloc.arenas, "arena"),
        units::size(malloc.trimmable),
        origin(view, last, cause.as_ref())
    );
    let advice = advice(view, last, malloc, allocator);
    Some(Finding {
        confidence: if old_enough.is_some() { Confidence::of_level(view) } else { Confidence::Medium },
        evidence: vec![("trimmable_bytes", malloc.trimmable as f64), ("arenas", f64::from(malloc.arenas))],
        culprit: cause,
        ..Finding::new(Kind::AllocatorRetention, view, free_bytes(last) as i64, summary, advice)
    })
}

fn free_bytes(ledger: &Ledger) -> u64 {
    ledger.holding(Owner::MallocFree).needed_resident()
}

fn origin(view: &View<'_>, last: &Ledger, cause: Option<&Group>) -> String {
    match cause {
        Some(group) => {
            let held = units::size(group.sum.value);
            format!("It is left from a peak in which {} held {held}.", group.culprit(view.tables))
        }
        None => {
            let peak = units::size(last.peak_rss);
            format!("It is left from a peak that was not recorded; RSS has been {peak} at most.")
        }
    }
}

fn advice(view: &View<'_>, last: &Ledger, malloc: MallocState, allocator: &AllocatorAdvice) -> String {
    let mut steps = Vec::new();
    if malloc.arenas > allocator.few_arenas && !malloc_tuning::limits_arenas(view, malloc, allocator) {
        steps.push(allocator.arena_limit.advice);
    }
    if !malloc_tuning::fixes_thresholds(view, malloc, allocator) {
        steps.push(allocator.trim_threshold.advice);
    }
    if malloc.trimmable >= free_bytes(last) / 3 {
        steps.push(view.advice(|advice| advice.trim));
    }
    steps.push("Or lower the peak itself");
    if last.other_allocators.is_empty() {
        format!("{}, or preload {}.", steps.join(" "), allocator.alternative)
    } else {
        format!("{}.", steps.join(" "))
    }
}

/// The culprit that held the most at the peak and has since freed it.
fn cause_of_peak(view: &View<'_>, kept: i64) -> Option<Group> {
    let live = view.all_rows(Metric::MallocLive);
    let has_freed = |group: &Group| {
        let stacks: FxHashSet<u32> = group.rows.iter().map(|row| row.stack).collect();
        let still_held = live.iter().filter(|row| stacks.contains(&row.stack)).map(|row| row.sum.value);
        // A burst sees only a part of a peak.
        let seen = kept as f64 * view.coverage.share();
        group.sum.value.saturating_sub(still_held.fold(0, i64::saturating_add)) as f64 >= seen / 8.0
    };
    groups::new_by_culprit(view.tables, view.all_rows(Metric::MallocPeak).to_vec()).into_iter().take(8).find(has_freed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::*;

    #[test]
    fn freed_memory_is_charged_to_whoever_held_it_at_the_peak() {
        let recording = Synthetic::new("")
            .census(|ledger, second| hold(ledger, Owner::MallocFree, if second > 10 { 100 * MIB } else { 0 }))
            .samples(Metric::MallocPeak, &["shop!load_catalog"], |second| if second == 10 { 100 * MIB } else { 0 });
        let found = recording.expect(Kind::AllocatorRetention, 100 * MIB, Some("load_catalog"));
        assert!(found.advice.ends_with("arenas. Or lower the peak itself, or preload jemalloc."));
    }

    #[test]
    fn memory_that_is_soon_reused_is_healthy() {
        let recording =
            Synthetic::new("").census(|ledger, second| hold(ledger, Owner::MallocFree, (second + 1) % 2 * 100 * MIB));
        assert_eq!(recording.kinds(), []);
    }
}
