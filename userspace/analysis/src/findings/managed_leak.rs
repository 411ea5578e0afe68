//! `managed-leak`: more objects survive each full GC.

use memsampler_facts::units::{self, size};
use memsampler_recording::schema::{Collection, Metric, Owner};

use super::finding::{Confidence, Finding, Kind, MIB};
use super::gc_heap::{SMALLEST_UNCOLLECTED, full_collections, heap_sizes, object_bytes};
use super::growth::{self, Growth, Point};
use crate::view::View;

const SMALLEST: i64 = 4 * MIB;
/// With fewer collections than this, no trend can be told from their sizes alone.
const FEWEST_FOR_A_TREND: usize = 3;

pub(super) fn find(view: &View<'_>) -> Option<Finding> {
    // Only a blocking, compacting GC measures the live objects exactly.
    let exact: Vec<&Collection> = full_collections(view).filter(|gc| gc.compacting && !gc.background).collect();
    let is_exact = exact.len() >= FEWEST_FOR_A_TREND;
    let collections = if is_exact { exact } else { full_collections(view).collect() };
    let survivors: Vec<Point> = collections.iter().map(|gc| (gc.end, object_bytes(gc))).collect();
    let &(_, live) = survivors.last()?;
    let growth = survivor_growth(view, &survivors).filter(|growth| growth.amount >= SMALLEST.max(live / 50))?;
    let what = if survivors.len() == 1 {
        let growth = growth.describe();
        format!("After the only full GC, {} of objects were left, so they grew by at least {growth}", size(live))
    } else {
        let count = units::plural(survivors.len(), if is_exact { "full compacting GC" } else { "full GC" });
        format!("Over {count}, the objects that survived grew by {}, to {}", growth.describe(), size(live))
    };
    let summary = format!("{what}. Something keeps referring to them.{}", view.limit_ahead(growth.rate()));
    let finding = Finding::growing(Kind::ManagedLeak, view, growth, summary, how_to_find(view));
    let ceiling = match survivors.len() {
        _ if is_exact => Confidence::High,
        FEWEST_FOR_A_TREND.. => Confidence::Medium,
        _ => Confidence::Low,
    };
    let evidence = vec![("full_collections", survivors.len() as f64), ("live_bytes", live as f64)];
    Some(Finding { confidence: finding.confidence.min(ceiling), evidence, ..finding })
}

/// The growth of the bytes that survived each full GC.
fn survivor_growth(view: &View<'_>, survivors: &[Point]) -> Option<Growth> {
    let &(since, first) = survivors.first()?;
    let &(until, last) = survivors.last()?;
    // Full collections grow rare as a heap grows, so the heap's own size must show that it has not stopped since.
    let heap_growth = Growth::steady(&heap_sizes(view));
    let is_current = view.to.saturating_sub(until) <= view.length() / 4 || heap_growth.is_some();
    if let Some(steady) = Growth::steady(survivors).filter(|_| survivors.len() >= FEWEST_FOR_A_TREND && is_current) {
        return Some(steady);
    }
    let heap_growth = heap_growth?;
    if let [only] = survivors {
        return growth_up_to(view, *only, heap_growth.since);
    }
    let always_larger = survivors.windows(2).all(|pair| pair[1].1 > pair[0].1);
    always_larger.then(|| Growth { amount: last - first, since, observed: until.saturating_sub(since) })
}

/// One full GC has no other to compare with, but the objects cannot have been more than the whole heap was.
fn growth_up_to(view: &View<'_>, (end, live): Point, since: u64) -> Option<Growth> {
    let committed = growth::series(view, |ledger| Some(ledger.holding(Owner::GcHeap).committed));
    let amount = live - growth::level(&committed, since) as i64;
    let observed = end.checked_sub(since)?;
    (!committed.is_empty() && amount >= SMALLEST_UNCOLLECTED).then_some(Growth { amount, since, observed })
}

/// How to find the objects, with what this recording already has.
fn how_to_find(view: &View<'_>) -> String {
    let allocations = match view.has(Metric::GcAlloc) {
        true => "`--metric gc-alloc --group-by type` shows who allocates that type.",
        false => "Recording with --gc-alloc shows who allocates that type.",
    };
    let now = if view.has(Metric::GcLive) { "`--metric gc-live` shows what holds the most. " } else { "" };
    format!(
        "{now}Two heap snapshots name the type that grows and the field that holds it: {}. {allocations} Look at \
         static collections, caches without a bound, and event handlers that are never removed.",
        view.snapshot_commands()
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::*;

    fn surviving(bytes: impl Fn(i64) -> i64) -> Synthetic {
        Synthetic::new(".NET 8.0.15").collections(&[0, 20, 40, 60, 80], |gc, second| gc.sizes[2] = bytes(second) as u64)
    }

    #[test]
    fn survivors_that_keep_growing_are_a_leak() {
        let found = surviving(|second| (10 + second) * MIB).expect(Kind::ManagedLeak, 80 * MIB, None);
        assert_eq!(found.confidence, Confidence::High);
    }

    #[test]
    fn one_full_gc_gives_only_a_hint() {
        let recording =
            Synthetic::new(".NET 8.0.15").grows(Owner::GcHeap, MIB).collections(&[70], |gc, _| gc.sizes[2] = 70 << 20);
        assert_eq!(recording.expect(Kind::ManagedLeak, 70 * MIB, None).confidence, Confidence::Low);
    }

    #[test]
    fn a_cache_that_has_filled_is_healthy() {
        assert_eq!(surviving(|second| second.min(40) * MIB).kinds(), []);
    }
}
