//! `allocator-retention`: the allocator keeps freed memory in RAM.

use memsampler_facts::heaps::Setting;
use memsampler_facts::{SECOND, units};
use memsampler_recording::schema::{AllocatorState, Ledger, Metric, Owner};
use rustc_hash::FxHashSet;

use super::evidence::Evidence;
use super::finding::{Confidence, Finding, Kind, MIB};
use super::series::{self, signed};
use crate::descriptors::{self, Situation};
use crate::groups::{self, Group};
use crate::view::View;

const SMALLEST: i64 = 20 * MIB;
/// Memory that is reused within this time is not being kept from anyone.
const LASTING: u64 = 3 * SECOND;

pub(super) fn find(evidence: &Evidence<'_>, _: &[Finding]) -> Vec<Finding> {
    Vec::from_iter(kept_free(evidence))
}

fn kept_free(evidence: &Evidence<'_>) -> Option<Finding> {
    let view = evidence.view;
    let read: Vec<&Ledger> = view.ledgers().iter().filter(|ledger| ledger.malloc.is_some()).collect();
    let last = *read.last()?;
    let present = series::start_of_present(&evidence.malloc_total, LASTING).min(last.time.saturating_sub(LASTING));
    let old_enough = read.iter().rposition(|ledger| ledger.time <= present && ledger.time < last.time);
    let kept = signed(read[old_enough.unwrap_or(0)..].iter().map(|ledger| free_bytes(ledger)).min()?);
    if kept < SMALLEST.max(signed(last.needed_rss()) / 5) {
        return None;
    }
    let heap = main_heap(view, last)?;
    let cause = cause_of_peak(view, kept);
    let bytes = signed(free_bytes(last));
    let arenas = if heap.arenas > 1 { format!(", in {}", units::plural(heap.arenas, "arena")) } else { String::new() };
    let summary = format!(
        "This is no leak: {} is in use, and {} is free but {} keeps it in RAM{arenas}. Of that, {} is whole pages. {}",
        units::size(last.holding(Owner::MallocInUse).resident),
        units::size(bytes),
        heap.name,
        units::size(heap.trimmable),
        origin(view, last, cause.as_ref())
    );
    let situation = Situation { heap: &heap, trim: view.runtime().trim, program: &view.record.process.comm };
    Some(Finding {
        confidence: if old_enough.is_some() { Confidence::of_level(view) } else { Confidence::Medium },
        evidence: vec![("trimmable_bytes", heap.trimmable as f64), ("arenas", f64::from(heap.arenas))],
        culprit: cause,
        claims: vec![(Owner::MallocFree, bytes)],
        ..Finding::new(Kind::AllocatorRetention, view, bytes, summary, descriptors::remedy(&situation))
    })
}

/// The allocator that keeps the most. A recording of format 1 may have glibc's numbers only in [`Ledger::malloc`].
fn main_heap(view: &View<'_>, ledger: &Ledger) -> Option<AllocatorState> {
    let only_glibc = || {
        let malloc = ledger.malloc?;
        let settings = view.record.process.settings.iter();
        Some(AllocatorState {
            name: "glibc".into(),
            free_resident: free_bytes(ledger),
            trimmable: malloc.trimmable,
            arenas: malloc.arenas,
            settings: settings.map(|label| Setting { key: label.key.clone(), value: label.text.clone() }).collect(),
            ..AllocatorState::default()
        })
    };
    ledger.allocators.iter().max_by_key(|heap| heap.free_resident).cloned().or_else(only_glibc)
}

/// The allocators' own structures count as `malloc-free` too, but nothing gives them back.
fn free_bytes(ledger: &Ledger) -> u64 {
    let metadata = ledger.allocators.iter().filter_map(|heap| heap.metadata).fold(0, u64::saturating_add);
    ledger.holding(Owner::MallocFree).needed_resident().saturating_sub(metadata)
}

fn origin(view: &View<'_>, last: &Ledger, cause: Option<&Group>) -> String {
    match cause {
        Some(group) => {
            let held = units::size(group.sum.value);
            format!("It is left from a peak in which {} held {held}.", group.culprit(view.tables))
        }
        None if view.is_from_core() => "It is left from an earlier peak.".to_owned(),
        None => {
            let peak = units::size(last.peak_rss);
            format!("It is left from a peak that was not recorded; RSS has been {peak} at most.")
        }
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
        assert!(found.advice.contains("no trim returns it"));
    }

    #[test]
    fn memory_that_each_batch_needs_again_is_healthy() {
        let in_use = |second: i64| if second % 20 < 10 { 0 } else { 100 * MIB };
        let recording = Synthetic::new("").census(|ledger, second| {
            hold(ledger, Owner::MallocInUse, in_use(second + 8));
            hold(ledger, Owner::MallocFree, 100 * MIB - in_use(second + 8));
        });
        recording.expect_healthy();
    }

    #[test]
    fn memory_that_is_soon_reused_is_healthy() {
        let recording =
            Synthetic::new("").census(|ledger, second| hold(ledger, Owner::MallocFree, (second + 1) % 2 * 100 * MIB));
        assert_eq!(recording.kinds(), []);
    }
}
