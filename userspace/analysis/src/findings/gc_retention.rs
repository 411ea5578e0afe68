//! `gc-retention`: the GC keeps memory that its heap does not need.

use memsampler_facts::units::size;
use memsampler_recording::schema::{Collection, Owner};

use super::finding::{Confidence, Finding, Kind, MIB};
use super::gc_heap::{RECENT, how_to_limit};
use super::growth::signed;
use crate::descriptors::GcAdvice;
use crate::view::View;

const SMALLEST: i64 = 48 * MIB;

pub(super) fn find(view: &View<'_>) -> Option<Finding> {
    let last = view.collections().last()?;
    let recent = view.collections().filter(|gc| gc.end.saturating_add(RECENT) >= view.to);
    let needed = recent.map(|gc| gc.size_before).fold(last.size().saturating_add(last.young_budget), u64::max);
    let in_ram = least_in_ram_since(view, last);
    let held = signed(in_ram.unwrap_or(last.committed.saturating_sub(last.bookkeeping)));
    let unused = held - signed(needed);
    if unused < SMALLEST.max(held / 2) {
        return None;
    }
    let summary = format!(
        "This is no leak: the GC holds {} {}, and its heap was only {} after the last GC. It keeps the rest for reuse.",
        size(held),
        if in_ram.is_some() { "in RAM" } else { "committed" },
        size(last.size())
    );
    let advice = advice(view, view.gc_advice()?, held);
    let evidence = vec![("held_bytes", held as f64), ("heap_bytes", last.size() as f64)];
    Some(Finding {
        confidence: Confidence::of_level(view),
        evidence,
        ..Finding::new(Kind::GcRetention, view, unused, summary, advice)
    })
}

/// The least that the heap has had in RAM since `gc`. What has been allocated since then is in use.
fn least_in_ram_since(view: &View<'_>, gc: &Collection) -> Option<u64> {
    let ledgers = view.ledgers();
    let since = ledgers.partition_point(|ledger| ledger.time < gc.end).min(ledgers.len().saturating_sub(1));
    ledgers[since..].iter().map(|ledger| ledger.holding(Owner::GcHeap).needed()).min()
}

fn advice(view: &View<'_>, gc: &GcAdvice, held: i64) -> String {
    if view.ledgers().last().is_some_and(|ledger| ledger.holding(Owner::GcHeap).hugetlb > 0) {
        gc.large_pages.to_owned()
    } else if view.setting(gc.retain_setting) == Some("on") {
        gc.stop_retaining.to_owned()
    } else {
        format!(
            "The GC gives it back slowly, and only while GCs run. {} after a peak does so at once, and a hard limit \
             caps it. {}",
            gc.release_call,
            how_to_limit(gc, held)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::*;

    fn after_a_gc_of(size_before: u64) -> Synthetic {
        Synthetic::new(".NET 8.0.15").census(|ledger, _| hold(ledger, Owner::GcHeap, 200 * MIB)).collections(
            &[78],
            |gc, _| {
                gc.sizes[2] = 20 << 20;
                gc.size_before = size_before;
            },
        )
    }

    #[test]
    fn memory_that_the_heap_has_not_needed_is_reported() {
        after_a_gc_of(20 << 20).expect(Kind::GcRetention, 180 * MIB, None);
    }

    #[test]
    fn memory_that_the_heap_has_just_needed_is_healthy() {
        assert_eq!(after_a_gc_of(190 << 20).kinds(), []);
    }
}
