//! `managed-leak`: a runtime's live objects keep growing.

use memsampler_facts::units::{self, size};
use memsampler_recording::schema::{Collection, Owner, Root};

use super::evidence::Evidence;
use super::finding::{Confidence, Finding, Kind, MIB, claimed, outlook};
use super::gc_heap::{self, SMALLEST_UNCOLLECTED, full_collections, heap_sizes, object_bytes};
use super::growth::{EVEN, Growth};
use super::held;
use super::piles::Pile;
use super::series::{self, Point};
use crate::view::View;

const SMALLEST: i64 = 4 * MIB;
/// With fewer collections than this, no trend can be told from their sizes alone.
const FEWEST_FOR_A_TREND: usize = 3;
const ADVICE: &str =
    "Look at global and static collections, caches without a bound, and listeners that are never removed.";

/// The growth of what the collections leave.
struct Survivors {
    growth: Growth,
    live: i64,
    /// The number of full collections, if they were followed one by one.
    collections: Option<usize>,
    ceiling: Confidence,
}

pub(super) fn find(evidence: &Evidence<'_>, earlier: &[Finding]) -> Vec<Finding> {
    let piles = || evidence.piles.held().filter(|pile| is_candidate(evidence, pile, earlier));
    let growing = piles().filter_map(|pile| {
        let growth =
            held::growth(evidence, pile).filter(|growth| growth.amount >= held::smallest_leak(evidence, pile))?;
        Some((pile, growth))
    });
    let growing: Vec<(&Pile<'_>, Growth)> = growing.collect();
    let survivors = survivors(evidence, earlier);
    if !growing.is_empty() {
        let rate: f64 = growing.iter().map(|(pile, growth)| growth.rate() * share_in_heap(pile)).sum();
        // The agent's last look may be long before the end. What the collections leave tells whether it went on since.
        let later = survivors.map(|survivors| survivors.growth).filter(|later| later.rate() >= EVEN * rate);
        let report = |(pile, growth): (_, Growth)| {
            let end = later.map(|later| later.end()).filter(|&end| end > growth.end() + growth.observed / 4);
            held::report(evidence, Kind::ManagedLeak, pile, end.map_or(growth, |end| growth.over(growth.since, end)))
        };
        return growing.into_iter().map(report).collect();
    }
    // The looks are too few, or fell on different phases of a cycle, so the collections must show the trend.
    let Some(survivors) = survivors else { return Vec::new() };
    let main = piles().next().filter(|pile| accounts_for(evidence, pile, survivors.growth));
    vec![match main {
        Some(pile) => held::report(evidence, Kind::ManagedLeak, pile, with_native_part(pile, survivors.growth)),
        None => report(evidence.view, &survivors),
    }]
}

/// What `growth` added from the first of these looks to the last.
fn between_looks(growth: Growth, looks: &[Point]) -> i64 {
    let [(first, _), .., (last, _)] = *looks else { return 0 };
    growth.over(first.max(growth.since), last.min(growth.end())).amount
}

/// Whether the pile has a good part of `growth`.
fn accounts_for(evidence: &Evidence<'_>, pile: &Pile<'_>, growth: Growth) -> bool {
    let looked = between_looks(growth, &pile.sizes);
    let new = evidence.piles.new_bytes(pile);
    // Looks that are close together must agree more closely, since a cache may have been filling just then.
    let is_like_it = looked >= SMALLEST && new as f64 >= EVEN * looked as f64;
    new >= growth.amount / 3 || is_like_it
}

fn is_candidate(evidence: &Evidence<'_>, pile: &Pile<'_>, earlier: &[Finding]) -> bool {
    // What no known root holds may be garbage.
    let is_live = pile.key.0 != Root::Unknown || evidence.piles.knows_garbage();
    is_live && pile.is_managed() && !held::is_explained(pile, earlier)
}

fn share_in_heap(pile: &Pile<'_>) -> f64 {
    pile.share(|row| row.owner() == Owner::GcHeap).max(0.1)
}

/// Adds what the objects have in malloc's heap to their growth in the runtime's own.
fn with_native_part(pile: &Pile<'_>, growth: Growth) -> Growth {
    let whole = Growth { amount: (growth.amount as f64 / share_in_heap(pile)) as i64, ..growth };
    whole.at_most(held::bytes_at_end(pile, whole))
}

fn survivors(evidence: &Evidence<'_>, earlier: &[Finding]) -> Option<Survivors> {
    let mut survivors =
        by_events(evidence.view).or_else(|| by_census(evidence.view)).or_else(|| by_two_looks(evidence))?;
    survivors.growth.amount = survivors.growth.amount.saturating_sub(claimed(earlier, Owner::GcHeap));
    let amount = survivors.growth.amount;
    // Old garbage survives some collections too.
    let looked = evidence.piles.live_objects();
    let is_refuted = evidence.piles.knows_garbage()
        && series::change_since(&series::floor(&looked), 0) < between_looks(survivors.growth, &looked) / 3;
    (amount >= SMALLEST.max(survivors.live / 50) && !is_refuted).then_some(survivors)
}

fn by_census(view: &View<'_>) -> Option<Survivors> {
    if has_cycling_collections(view) {
        return None;
    }
    let live = gc_heap::live_sizes(view);
    let growth = Growth::lasting(&live)
        .or_else(|| Growth::of_looks(&live).filter(|_| live.len() < 8 && is_current(view, &live)))?;
    Some(Survivors { growth, live: live.last()?.1, collections: None, ceiling: Confidence::High })
}

/// The bytes of objects that each collection left.
fn sizes_after<'a>(collections: impl IntoIterator<Item = &'a Collection>) -> Vec<Point> {
    collections.into_iter().map(|gc| (gc.end, object_bytes(gc))).collect()
}

/// Whether the events show the survivors going up and down, up to the end. The censuses then meet only some of those
/// sizes, which can line up as a rise by chance.
fn has_cycling_collections(view: &View<'_>) -> bool {
    let sizes = sizes_after(full_collections(view));
    series::troughs(&sizes).len() >= 2 && is_recent(view, &sizes)
}

/// A heap that is too large for more looks must itself show that the growth between two of them was steady.
fn by_two_looks(evidence: &Evidence<'_>) -> Option<Survivors> {
    let live = evidence.piles.live_objects();
    let growth = Growth::overall(&live).filter(|_| evidence.piles.knows_garbage() && live.len() < 4)?;
    let old = series::of_gc_heaps(evidence.view, |heap| heap.old);
    let used = series::of_gc_heaps(evidence.view, |heap| Some(heap.used));
    Growth::lasting(&old).or_else(|| Growth::lasting(&used))?;
    let goes_on = series::change_since(&live, growth.since + growth.observed / 2) >= growth.amount / 3;
    goes_on.then_some(Survivors { growth, live: live.last()?.1, collections: None, ceiling: Confidence::Medium })
}

fn by_events(view: &View<'_>) -> Option<Survivors> {
    // Only a blocking, compacting GC measures the live objects exactly.
    let exact: Vec<&Collection> = full_collections(view).filter(|gc| gc.compacting && !gc.background).collect();
    let is_exact = exact.len() >= FEWEST_FOR_A_TREND;
    let collections = if is_exact { exact } else { full_collections(view).collect() };
    let sizes = sizes_after(collections);
    let ceiling = match sizes.len() {
        _ if is_exact => Confidence::High,
        FEWEST_FOR_A_TREND.. => Confidence::Medium,
        _ => Confidence::Low,
    };
    Some(Survivors {
        growth: growth_over_collections(view, &sizes)?,
        live: sizes.last()?.1,
        collections: Some(sizes.len()),
        ceiling,
    })
}

/// Full collections grow rare as a heap grows, so the heap's own size may have to show that it has not stopped since.
fn is_current(view: &View<'_>, sizes: &[Point]) -> bool {
    is_recent(view, sizes) || Growth::lasting(&heap_sizes(view)).is_some()
}

fn is_recent(view: &View<'_>, sizes: &[Point]) -> bool {
    sizes.last().is_some_and(|last| view.to.saturating_sub(last.0) <= view.length() / 4)
}

fn growth_over_collections(view: &View<'_>, sizes: &[Point]) -> Option<Growth> {
    if let Some(lasting) =
        Growth::lasting(sizes).filter(|_| sizes.len() >= FEWEST_FOR_A_TREND && is_current(view, sizes))
    {
        return Some(lasting);
    }
    let heap_growth = Growth::lasting(&heap_sizes(view))?;
    if let [only] = sizes {
        return growth_up_to(view, *only, heap_growth.since);
    }
    Growth::overall(sizes).filter(|_| sizes.windows(2).all(|pair| pair[1].1 > pair[0].1))
}

/// One full GC has no other to compare with, but the objects cannot have been more than the whole heap was.
fn growth_up_to(view: &View<'_>, (end, live): Point, since: u64) -> Option<Growth> {
    let committed = series::of_ledgers(view, |ledger| Some(ledger.holding(Owner::GcHeap).committed));
    let amount = live - series::level(&committed, since) as i64;
    let observed = end.checked_sub(since)?;
    (!committed.is_empty() && amount >= SMALLEST_UNCOLLECTED).then_some(Growth { amount, since, observed })
}

fn report(view: &View<'_>, survivors: &Survivors) -> Finding {
    let &Survivors { growth, live, collections, ceiling } = survivors;
    let amount = growth.describe();
    let what = match collections {
        Some(1) => {
            format!("After the only full GC, {} of objects were left, so they grew by at least {amount}", size(live))
        }
        Some(count) => {
            format!(
                "Over {}, the objects that survived grew by {amount}, to {}",
                units::plural(count, "full GC"),
                size(live)
            )
        }
        None => format!("The live objects grew by {amount}, to {}", size(live)),
    };
    let summary = format!("{what}. Something keeps referring to them.{}", outlook(view, growth, true));
    let finding = Finding::growing(Kind::ManagedLeak, view, growth, summary, ADVICE);
    let count = collections.map(|count| ("full_collections", count as f64));
    Finding {
        confidence: finding.confidence.min(ceiling),
        evidence: count.into_iter().chain([("live_bytes", live as f64)]).collect(),
        claims: vec![(Owner::GcHeap, growth.amount)],
        ..finding
    }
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
    fn the_looks_name_the_users_type_and_its_holder_in_any_runtime() {
        let recording = Synthetic::new("Node.js 20")
            .objects(&["broker", "Array", "Line"], |second| second * MIB / 4)
            .objects(&["broker", "Array", "Line", "string"], |second| second * MIB * 3 / 4);
        let subject = recording.expect(Kind::ManagedLeak, 80 * MIB, None).subject.unwrap();
        assert_eq!((subject.type_name.as_str(), subject.holder[0].as_str()), ("Line", "broker"));
        assert!(recording.assess().next_steps.iter().all(|step| !step.contains("shim")));
    }

    #[test]
    fn objects_that_a_look_finds_by_another_path_are_no_growth() {
        Synthetic::new("Node.js 20")
            .objects(&["sessions", "Session"], |second| second * MIB)
            .objects(&["users", "Session"], |second| (80 - second) * MIB)
            .expect_healthy();
    }

    #[test]
    fn without_looks_the_census_shows_the_live_objects_and_the_next_step_is_heap() {
        let recording =
            Synthetic::new("Python 3.13").gc_heap(|heap, second| heap.live = Some(second as u64 * (1 << 20)));
        recording.expect(Kind::ManagedLeak, 80 * MIB, None);
        assert!(recording.assess().next_steps[0].contains("memsampler heap --pid"));
    }

    #[test]
    fn early_looks_name_the_holder_of_a_leak_that_goes_on_after_them() {
        let with_looks = |count: usize| {
            let mut recording = Synthetic::new("Python 3.13")
                .gc_heap(|heap, second| heap.live = Some((second * MIB) as u64))
                .objects(&["visits", "Visit"], |second| second * MIB);
            recording.record().contents.truncate(count);
            recording.expect(Kind::ManagedLeak, 80 * MIB, None).summary
        };
        for summary in [2, 5].map(with_looks) {
            assert!(summary.starts_with("visits holds") && summary.contains("to 80.0 MiB"), "{summary}");
        }
    }

    #[test]
    fn a_cache_that_was_filling_at_the_early_looks_is_not_blamed_for_a_faster_leak() {
        let mut recording = Synthetic::new("Python 3.13")
            .gc_heap(|heap, second| heap.live = Some((second * MIB) as u64))
            .objects(&["pages", "Page"], |second| second * MIB / 2);
        recording.record().contents.truncate(2);
        assert_eq!(recording.expect(Kind::ManagedLeak, 80 * MIB, None).subject, None);
    }

    #[test]
    fn censuses_that_meet_ever_later_phases_of_a_cycle_are_no_leak() {
        let live = |second: i64| (second % 9 * 2 * MIB) as u64;
        let sampled = || {
            Synthetic::new(".NET 8.0.15").gc_heap(|heap, second| {
                heap.live = Some(live(second - second % 10));
                heap.used = 20 << 20;
            })
        };
        assert_eq!(sampled().kinds(), [Kind::ManagedLeak]);
        let followed = sampled().collections(&Vec::from_iter(0..=80), |gc, second| gc.sizes[2] = live(second));
        assert_eq!(followed.kinds(), []);
    }

    #[test]
    fn a_cache_that_has_filled_is_healthy() {
        assert_eq!(surviving(|second| second.min(40) * MIB).kinds(), []);
    }
}
