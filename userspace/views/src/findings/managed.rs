//! The GC heap: `managed-leak`, `gc-not-run`, `gc-fragmentation` and `gc-retention`.

use memsampler_facts::SECOND;
use memsampler_recording::schema::{Collection, Metric, Owner};

use super::growth::{self, Growth, Point};
use super::{Confidence, Finding, Kind, MIB, advice};
use crate::units::{self, size};
use crate::view::View;

const SMALLEST_LEAK: i64 = 4 * MIB;
const SMALLEST_UNCOLLECTED: i64 = 24 * MIB;
const SMALLEST_GAPS: i64 = 24 * MIB;
const SMALLEST_UNUSED: i64 = 48 * MIB;
/// What the heap held this recently, the GC is right to keep ready.
const RECENT: u64 = 5 * SECOND;

fn signed(bytes: u64) -> i64 {
    bytes.min(1 << 56) as i64
}

fn objects(gc: &Collection) -> i64 {
    signed(gc.size().saturating_sub(gc.gaps()))
}

/// What the heap has in RAM, or without a ledger its size after each GC.
fn heap(view: &View<'_>) -> Vec<Point> {
    if view.ledgers().is_empty() {
        return view.collections().map(|gc| (gc.end, signed(gc.size()))).collect();
    }
    growth::footprint(view, Owner::GcHeap)
}

/// How to find the objects, with what this recording already has.
fn how_to_find(view: &View<'_>) -> String {
    let allocations = match view.has(Metric::GcAlloc) {
        true => "`--metric gc-alloc --group-by type` shows who allocates that type.",
        false => "Recording with --gc-alloc shows who allocates that type.",
    };
    let now = if view.has(Metric::GcLive) { "`--metric gc-live` shows what holds the most. " } else { "" };
    format!(
        "{now}Two heap snapshots name the type that grows and the field that holds it: {}. {allocations} Look at static \
         collections, caches without a bound, and event handlers that are never removed.",
        view.snapshot_commands()
    )
}

/// How to keep the heap from growing far beyond `bytes`. The same digits mean different sizes in the two places.
fn how_to_limit(bytes: i64) -> String {
    const STEP: u64 = 64 * MIB as u64;
    let limit = (bytes.max(1) as u64).next_multiple_of(STEP);
    format!(
        "The limit must leave room for the most that is ever alive. For {}, set DOTNET_GCHeapHardLimit={limit:#X}, which is \
         hexadecimal, or System.GC.HeapHardLimit={limit} in runtimeconfig.json.",
        size(limit)
    )
}

pub(super) fn find(view: &View<'_>) -> impl Iterator<Item = Finding> {
    [leak(view).or_else(|| not_run(view)), fragmentation(view), retention(view)].into_iter().flatten()
}

/// One full GC has no other to compare with, but the objects cannot have been more than the whole heap was.
fn growth_up_to(view: &View<'_>, gc: &Collection, since: u64) -> Option<Growth> {
    let committed = growth::series(view, |ledger| Some(ledger.holding(Owner::GcHeap).committed));
    let amount = objects(gc) - growth::level(&committed, since) as i64;
    let observed = gc.end.checked_sub(since)?;
    (!committed.is_empty() && amount >= SMALLEST_UNCOLLECTED).then_some(Growth { amount, since, observed })
}

fn leak(view: &View<'_>) -> Option<Finding> {
    let full: Vec<&Collection> = view.collections().filter(|gc| gc.generation == 2).collect();
    let compacting: Vec<&Collection> = full.iter().copied().filter(|gc| gc.compacting && !gc.background).collect();
    let is_exact = compacting.len() >= 3;
    let used = if is_exact { compacting } else { full };
    let points: Vec<Point> = used.iter().map(|gc| (gc.end, objects(gc))).collect();
    let &(since, first) = points.first()?;
    let &(until, last) = points.last()?;

    // Full collections grow rare as a heap grows, so the heap's own size must show that it has not stopped since.
    let heap_growth = Growth::steady(&heap(view));
    let heap_grows = heap_growth.is_some();
    let is_current = view.to.saturating_sub(until) <= view.length() / 4;
    let always_larger = points.windows(2).all(|pair| pair[1].1 > pair[0].1);
    let growth = match Growth::steady(&points).filter(|_| points.len() >= 3 && (is_current || heap_grows)) {
        Some(steady) => steady,
        None if used.len() == 1 => growth_up_to(view, used[0], heap_growth?.since)?,
        None if always_larger && heap_grows => {
            Growth { amount: last - first, since, observed: until.saturating_sub(since) }
        }
        None => return None,
    };
    if growth.amount < SMALLEST_LEAK.max(last / 50) {
        return None;
    }
    let kind = if is_exact { "full compacting GC" } else { "full GC" };
    let count = units::plural(points.len(), kind);
    let after = size(last);
    let what = match points.len() {
        1 => format!(
            "After the only full GC, {after} of objects were left, so they grew by at least {}",
            growth.describe()
        ),
        _ => format!("Over {count}, the objects that survived grew by {}, to {after}", growth.describe()),
    };
    let summary = format!("{what}. Something keeps referring to them.{}", advice::limit_ahead(view, growth.rate()));
    let finding = Finding::growing(Kind::ManagedLeak, view, growth, summary, how_to_find(view));
    let ceiling = if is_exact {
        Confidence::High
    } else if points.len() >= 3 {
        Confidence::Medium
    } else {
        Confidence::Low
    };
    let evidence = vec![("full_collections", points.len() as f64), ("live_bytes", last as f64)];
    Some(Finding { confidence: finding.confidence.min(ceiling), evidence, ..finding })
}

fn not_run(view: &View<'_>) -> Option<Finding> {
    let full: Vec<u64> = view.collections().filter(|gc| gc.generation == 2).map(|gc| gc.end).collect();
    if !view.record.process.has_gc_events || full.len() > 1 {
        return None;
    }
    // A single full GC says nothing of what came after it.
    let is_later = |time: u64| full.iter().all(|&end| time > end);
    let collections: Vec<&Collection> = view.collections().filter(|gc| is_later(gc.end)).collect();
    let mut heap = heap(view);
    // Across that GC too, or this would be the rising side of a sawtooth.
    Growth::steady(&heap)?;
    heap.retain(|point| is_later(point.0));
    let growth = Growth::steady(&heap).filter(|growth| growth.amount >= SMALLEST_UNCOLLECTED)?;
    // Young collections that leave nothing behind are the GC at work, however much room it takes for that.
    if let [first, .., last] = collections[..]
        && objects(last) - objects(first) < growth.amount / 8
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
    let advice = format!(
        "Record until a full GC has run, or force one with `memsampler heap`, which pauses the process. If the heap then \
         shrinks there is no leak, and DOTNET_GCConserveMemory=5 or a hard limit makes the GC collect sooner. {}",
        how_to_limit(heap.last()?.1)
    );
    let evidence = vec![("collections", collections.len() as f64)];
    Some(Finding {
        confidence: Confidence::Medium,
        evidence,
        ..Finding::growing(Kind::GcNotRun, view, growth, summary, advice)
    })
}

fn fragmentation(view: &View<'_>) -> Option<Finding> {
    let last = view.collections().last()?;
    let gaps = signed(last.gaps());
    let heap = signed(last.size());
    // Gaps that the program fills again between collections are only the heap's working room.
    let is_refilled = view
        .collections()
        .filter(|gc| gc.end.saturating_add(RECENT) >= last.end)
        .any(|gc| signed(gc.gaps()) < gaps / 4);
    let is_only_look = view.collections().filter(|gc| gc.generation == 2).count() <= 1;
    if gaps < SMALLEST_GAPS.max(heap * 3 / 10) || (is_refilled && !is_only_look) {
        return None;
    }
    let in_large = last.fragmentation.get(3).is_some_and(|&large| signed(large) >= gaps / 2);
    let in_pinned = last.fragmentation.get(4).is_some_and(|&pinned| signed(pinned) >= gaps / 2);
    let (why, advice) = match () {
        () if in_large => (
            "They are in the large object heap, which is not compacted unasked.".to_owned(),
            "Rent large arrays from ArrayPool, or set DOTNET_GCConserveMemory=5. GCSettings.LargeObjectHeapCompactionMode compacts it once.",
        ),
        () if in_pinned || (last.compacting && last.pinned_objects > 0) => (
            format!(
                "Pinned objects keep the GC from closing them ({} outside the pinned heap).",
                units::count(last.pinned_objects)
            ),
            "Pin for less long, or keep a pool of pinned buffers of one size from GC.AllocateArray(pinned: true).",
        ),
        () => (
            "Background and sweeping GCs free objects without moving the rest.".to_owned(),
            "Set DOTNET_GCConserveMemory=5, which makes the GC compact when gaps pass half of the heap.",
        ),
    };
    let summary = format!(
        "This is no leak: after the last GC, {} of the heap's {} were gaps between live objects. {why}",
        size(gaps),
        size(heap)
    );
    let evidence = vec![("heap_bytes", heap as f64), ("pinned_objects", f64::from(last.pinned_objects))];
    Some(Finding {
        confidence: Confidence::of_level(view),
        evidence,
        ..Finding::new(Kind::GcFragmentation, view, gaps, summary, advice)
    })
}

fn retention(view: &View<'_>) -> Option<Finding> {
    let last = view.collections().last()?;
    let recent = view.collections().filter(|gc| gc.end.saturating_add(RECENT) >= view.to);
    let needed = recent.map(|gc| gc.size_before).fold(last.size().saturating_add(last.young_budget), u64::max);
    // The least since that GC, because what has been allocated since is in use.
    let ledgers = view.ledgers();
    let since = ledgers.partition_point(|ledger| ledger.time < last.end).min(ledgers.len().saturating_sub(1));
    let in_ram = ledgers[since..].iter().map(|ledger| ledger.holding(Owner::GcHeap).needed()).min();
    let held = signed(in_ram.unwrap_or(last.committed.saturating_sub(last.bookkeeping)));
    let unused = held - signed(needed);
    if unused < SMALLEST_UNUSED.max(held / 2) {
        return None;
    }
    let summary = format!(
        "This is no leak: the GC holds {} {}, and its heap was only {} after the last GC. It keeps the rest for reuse.",
        size(held),
        if in_ram.is_some() { "in RAM" } else { "committed" },
        size(last.size())
    );
    let advice = if ledgers.last().is_some_and(|ledger| ledger.holding(Owner::GcHeap).hugetlb > 0) {
        "The GC never gives large pages back. Lower its hard limit, or turn off GCLargePages.".to_owned()
    } else if view.setting("retain VM") == Some("on") {
        "Turn off System.GC.RetainVM, which tells the GC to keep freed memory.".to_owned()
    } else {
        format!(
            "The GC gives it back slowly, and only while GCs run. GC.Collect(2, GCCollectionMode.Aggressive, true, true) \
             after a peak does so at once, and a hard limit caps it. {}",
            how_to_limit(held)
        )
    };
    let evidence = vec![("held_bytes", held as f64), ("heap_bytes", last.size() as f64)];
    Some(Finding {
        confidence: Confidence::of_level(view),
        evidence,
        ..Finding::new(Kind::GcRetention, view, unused, summary, advice)
    })
}
