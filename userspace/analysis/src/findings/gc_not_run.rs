//! `gc-not-run`: the GC heap grows, and no full GC has run to show whether that is garbage.

use memsampler_facts::units;
use memsampler_recording::schema::{Collection, Owner, Root};

use super::evidence::Evidence;
use super::finding::{Confidence, Finding, Kind, MIB, claimed, has_any};
use super::gc_heap::{SMALLEST_UNCOLLECTED, full_collections, heap_sizes, how_to_limit, object_bytes};
use super::growth::Growth;
use crate::view::View;

/// Garbage is how a GC is meant to work, so it is worth a finding only if there is this much, and it is most of RSS.
const SMALLEST_GARBAGE: i64 = 96 * MIB;

pub(super) fn find(evidence: &Evidence<'_>, earlier: &[Finding]) -> Vec<Finding> {
    let view = evidence.view;
    let Some(mut finding) = uncollected_growth(view).filter(|_| !has_any(earlier, &[Kind::ManagedLeak])) else {
        return Vec::new();
    };
    if claimed(earlier, Owner::GcHeap) >= finding.bytes / 2 {
        return Vec::new();
    }
    if evidence.piles.knows_garbage() && evidence.piles.can_compare() {
        let garbage = evidence.piles.with_root(Root::Garbage).map_or(0, |pile| pile.change());
        let rss = view.ledgers().last().map_or(0, |ledger| ledger.needed_rss() as i64);
        let Some(gc) = view.runtime().gc.filter(|_| garbage >= SMALLEST_GARBAGE.max(rss / 2)) else {
            return Vec::new();
        };
        let size = units::size(garbage);
        finding.summary =
            format!("This is no leak: the GC heap grew by {size} of garbage, and the GC sees no need to collect yet.");
        finding.advice =
            format!("{} or a hard limit makes the GC collect sooner. {}", gc.collect_sooner, how_to_limit(gc, garbage));
    }
    vec![finding]
}

fn uncollected_growth(view: &View<'_>) -> Option<Finding> {
    let full: Vec<u64> = full_collections(view).map(|gc| gc.end).collect();
    if !view.record.process.has_gc_events || full.len() > 1 {
        return None;
    }
    // A single full GC says nothing of what came after it.
    let is_later = |time: u64| full.iter().all(|&end| time > end);
    let collections: Vec<&Collection> = view.collections().filter(|gc| is_later(gc.end)).collect();
    let mut heap = heap_sizes(view);
    // The heap must grow across that GC too, or this would be the rising side of a sawtooth.
    Growth::lasting(&heap)?;
    heap.retain(|point| is_later(point.0));
    let growth = Growth::lasting(&heap).filter(|growth| growth.amount >= SMALLEST_UNCOLLECTED)?;
    // If young collections leave nothing behind, the heap grows only because the GC gives itself more working space.
    if let [first, .., last] = collections[..]
        && object_bytes(last) - object_bytes(first) < growth.amount / 8
    {
        return None;
    }
    let ran = if collections.is_empty() {
        "no GC has run".to_owned()
    } else {
        format!("none of its {} was a full one", units::plural(collections.len(), "GC"))
    };
    let opening = if full.is_empty() { "The" } else { "Since the only full GC, the" };
    let summary = format!(
        "{opening} GC heap grew by {}, and {ran}. It may all be garbage: the GC sees no need to collect yet.",
        growth.describe()
    );
    let gc = view.runtime().gc?;
    let advice = format!(
        "If it is garbage there is no leak, and {} or a hard limit makes the GC collect sooner. {}",
        gc.collect_sooner,
        how_to_limit(gc, heap.last()?.1)
    );
    let evidence = vec![("collections", collections.len() as f64)];
    Some(Finding {
        confidence: Confidence::Medium,
        evidence,
        claims: vec![(Owner::GcHeap, growth.amount)],
        ..Finding::growing(Kind::GcNotRun, view, growth, summary, advice)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::*;

    #[test]
    fn growth_without_a_gc_may_be_garbage() {
        let recording = Synthetic::new(".NET 8.0.15").grows(Owner::GcHeap, MIB).collections(&[], |_, _| {});
        let found = recording.expect(Kind::GcNotRun, 80 * MIB, None);
        assert!(found.advice.contains("For 128 MiB, set DOTNET_GCHeapHardLimit=0x8000000"));
    }

    #[test]
    fn a_little_growth_that_the_looks_show_to_be_garbage_is_healthy() {
        let recording = Synthetic::new(".NET 8.0.15").grows(Owner::GcHeap, MIB).collections(&[], |_, _| {});
        recording.objects(&[], |second| second * MIB).expect_healthy();
    }

    #[test]
    fn young_collections_that_leave_nothing_behind_are_healthy() {
        let recording = Synthetic::new(".NET 8.0.15")
            .grows(Owner::GcHeap, MIB / 2)
            .collections(&[20, 60], |gc, _| gc.generation = 0);
        assert_eq!(recording.kinds(), []);
    }
}
