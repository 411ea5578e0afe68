//! `gc-retention`: the GC keeps memory that its heap does not need.

use memsampler_facts::units::size;
use memsampler_recording::schema::{Collection, GcState, Owner};

use super::evidence::Evidence;
use super::finding::{Confidence, Finding, Kind, MIB};
use super::gc_heap::{RECENT, how_to_limit, last_state};
use super::series::{self, signed};
use crate::descriptors::GcAdvice;
use crate::view::View;

const SMALLEST: i64 = 48 * MIB;

/// What a heap has, and what it has use for.
struct Sizes {
    held: i64,
    objects: i64,
    /// The most that the objects have lately been, or will be before the next collection.
    needed: i64,
}

pub(super) fn find(evidence: &Evidence<'_>, earlier: &[Finding]) -> Vec<Finding> {
    Vec::from_iter(unused(evidence, earlier))
}

fn unused(evidence: &Evidence<'_>, earlier: &[Finding]) -> Option<Finding> {
    let view = evidence.view;
    let state = last_state(view);
    let Sizes { held, objects, needed } = match state {
        Some(heap) => by_census(evidence, heap)?,
        None => by_events(view)?,
    };
    let gaps = earlier.iter().find(|finding| finding.kind == Kind::GcFragmentation).map_or(0, |finding| finding.bytes);
    let unused = held - needed - gaps;
    if unused < SMALLEST.max(held / 3) {
        return None;
    }
    let advice = match view.runtime().gc {
        Some(gc) => advice(view, gc, held),
        None => (view.runtime().release)(state?)?.to_owned(),
    };
    let summary = format!(
        "This is no leak: the GC holds {}, and the live objects take at most {}. It keeps the rest from an earlier peak, for reuse.",
        size(held),
        size(objects)
    );
    Some(Finding {
        confidence: Confidence::of_level(view),
        evidence: vec![("held_bytes", held as f64), ("heap_bytes", objects as f64)],
        claims: vec![(Owner::GcHeap, unused)],
        ..Finding::new(Kind::GcRetention, view, unused, summary, advice)
    })
}

fn by_census(evidence: &Evidence<'_>, heap: &GcState) -> Option<Sizes> {
    let view = evidence.view;
    let held = signed(view.ledgers().last()?.holding(Owner::GcHeap).needed());
    let used = series::of_gc_heaps(view, |heap| Some(heap.used));
    let recent = series::start_of_present(&used, RECENT);
    let most_used = used.iter().filter(|point| point.0 >= recent).map(|point| point.1).max()?;
    let before_collections = view.collections().filter(|gc| gc.end >= recent).map(|gc| signed(gc.size_before));
    let most_used = before_collections.fold(most_used, i64::max);
    let old = signed(heap.old.unwrap_or(heap.used));
    // A heap that has not been collected for a while is not about to fill its budget.
    let counts = series::of_gc_heaps(view, |heap| heap.collections);
    let has_stopped = series::change_since(&counts, recent) == 0 && series::change_since(&used, recent) < held / 100;
    let is_idle = !view.recording.header.is_snapshot && view.length() >= 2 * RECENT && has_stopped;
    if let Some(live) = live_after_a_peak(evidence, heap).filter(|_| is_idle || view.recording.header.is_snapshot) {
        let young = if is_idle { 0 } else { signed(heap.used) - old };
        return Some(Sizes { held, objects: live, needed: live + young });
    }
    let is_idle = is_idle || (view.recording.header.is_snapshot && is_nearly_empty(evidence, heap, held));
    let budget = if is_idle { 0 } else { signed(heap.budget.unwrap_or(0)) };
    Some(Sizes { held, objects: signed(heap.used), needed: most_used.max(old + budget) })
}

/// Whether both the census and the look found next to nothing new. A heap at work is so only just after a collection.
fn is_nearly_empty(evidence: &Evidence<'_>, heap: &GcState, held: i64) -> bool {
    let looked = evidence.piles.sizes(|row| row.owner() == Owner::GcHeap);
    let most_used = looked.last().map(|look| look.1.max(signed(heap.used)));
    most_used.zip(heap.old).is_some_and(|(used, old)| used - signed(old) < held / 50)
}

/// The live objects, if most of those that outlived a collection have died since. The budget is then sized for the peak.
fn live_after_a_peak(evidence: &Evidence<'_>, heap: &GcState) -> Option<i64> {
    let live = evidence.piles.live_objects().last().filter(|_| evidence.piles.knows_garbage())?.1;
    let survived = if evidence.view.recording.header.is_snapshot { heap.old.or(heap.live)? } else { heap.used };
    (signed(survived) >= live.saturating_mul(4)).then_some(live)
}

fn by_events(view: &View<'_>) -> Option<Sizes> {
    let last = view.collections().last()?;
    let recent = view.collections().filter(|gc| gc.end.saturating_add(RECENT) >= view.to);
    let needed = recent.map(|gc| gc.size_before).fold(last.size().saturating_add(last.young_budget), u64::max);
    let held = least_in_ram_since(view, last).unwrap_or(last.committed.saturating_sub(last.bookkeeping));
    Some(Sizes { held: signed(held), objects: signed(last.size()), needed: signed(needed) })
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
    fn each_runtime_has_its_own_remedy_and_a_heap_that_refills_is_healthy() {
        for (runtime, words) in
            [("Go 1.22", "FreeOSMemory"), ("OpenJDK 21", "GC.run"), ("Python 3.13", "child process")]
        {
            let with_usage = |used: fn(i64) -> i64| {
                Synthetic::new(runtime).gc_heap(|heap, second| {
                    heap.committed = 200 << 20;
                    heap.used = (used(second) * MIB) as u64;
                })
            };
            assert!(with_usage(|_| 20).expect(Kind::GcRetention, 180 * MIB, None).advice.contains(words));
            with_usage(|second| if second % 20 == 5 { 190 } else { 20 }).expect_healthy();
        }
    }

    #[test]
    fn garbage_that_an_idle_heap_has_not_collected_counts() {
        let recording = Synthetic::new("Go 1.22")
            .gc_heap(|heap, _| heap.live = Some(100 << 20))
            .objects(&[], |_| 95 * MIB)
            .objects(&["main.config", "Config"], |_| 5 * MIB);
        recording.expect(Kind::GcRetention, 95 * MIB, None);
        recording.one_look().expect(Kind::GcRetention, 95 * MIB, None);
    }

    #[test]
    fn at_one_look_a_large_budget_excuses_only_a_heap_that_is_filling() {
        let with_young = |young: i64| {
            let recording = Synthetic::new(".NET 8.0.15").gc_heap(|heap, _| {
                heap.committed = 400 << 20;
                heap.budget = Some(800 << 20);
                heap.old = Some(10 << 20);
                heap.used = ((10 + young) * MIB) as u64;
            });
            recording.objects(&["Shop.Cache", "Item"], |_| 10 * MIB).objects(&[], |_| young * MIB).one_look()
        };
        with_young(0).expect(Kind::GcRetention, 390 * MIB, None);
        assert_eq!(with_young(50).kinds(), []);
    }

    #[test]
    fn memory_that_the_heap_has_just_needed_is_healthy() {
        assert_eq!(after_a_gc_of(190 << 20).kinds(), []);
    }
}
