//! Growth that no finding claims.

use memsampler_facts::units;
use memsampler_recording::schema::{Metric, Owner, Root};

use super::evidence::Evidence;
use super::finding::{Finding, MIB, claimed};
use super::gc_heap;
use super::growth::Growth;
use super::series::{self, Point};
use crate::groups;

/// The least growth of blocks or objects that counts, if it lasts. Their totals are exact.
const SMALLEST_LASTING: i64 = MIB / 2;
/// The least growth that counts if it only may go on, or if it is measured in pages.
const SMALLEST: i64 = 6 * MIB;
const MAX_CANDIDATES: usize = 3;
/// Mapped files and shared memory of a fixed size grow as they are touched, and the rest grow with another owner.
const OWNERS: [Owner; 7] = [
    Owner::GcHeap,
    Owner::MallocInUse,
    Owner::MallocFree,
    Owner::RuntimeCode,
    Owner::ThreadStacks,
    Owner::OtherMmap,
    Owner::Unknown,
];

/// Growth that no rule explains.
pub struct Unexplained {
    /// The owner that grew.
    pub owner: Owner,
    /// By how much.
    pub bytes: i64,
    /// The functions or holders that are likeliest to be behind it.
    pub candidates: Vec<String>,
    /// The command that would settle it.
    pub command: String,
    /// The growth and the candidates, in sentences.
    pub summary: String,
}

pub(super) fn find(evidence: &Evidence<'_>, found: &[Finding]) -> Option<Unexplained> {
    let grown = OWNERS.into_iter().filter_map(|owner| Some((owner, unclaimed(evidence, owner, found)?)));
    let grown = grown.chain(
        behind_a_fall(evidence, found)
            .or_else(|| left_by_a_batch(evidence, found))
            .map(|growth| (Owner::MallocInUse, growth)),
    );
    let (owner, growth) = grown.max_by_key(|(_, growth)| growth.amount)?;
    // A leak drags other owners along, by fragments and by working space.
    let explained = found.iter().map(|finding| finding.bytes).fold(0, i64::saturating_add);
    if growth.amount <= explained {
        return None;
    }
    Some(report(evidence, owner, growth))
}

pub(super) fn report(evidence: &Evidence<'_>, owner: Owner, growth: Growth) -> Unexplained {
    let candidates = candidates(evidence, owner, growth);
    let mut summary = format!("{} grew by {}, and no rule explains it.", owner.name(), growth.describe());
    if !candidates.is_empty() {
        summary += &format!(" The best candidates: {}.", candidates.join("; "));
    }
    let unread = evidence.view.ledgers().last().and_then(|ledger| ledger.unread_heaps.first());
    summary.extend(unread.map(|sentence| format!(" {sentence}")));
    Unexplained { owner, bytes: growth.amount, candidates, command: command(evidence, owner), summary }
}

/// Blocks that pile up while malloc's total falls. Without looks at the heap, they may be a leak or a cache that shrinks.
fn behind_a_fall(evidence: &Evidence<'_>, found: &[Finding]) -> Option<Growth> {
    let view = evidence.view;
    if evidence.piles.can_compare() || view.has_partial_coverage() || claimed(found, Owner::MallocInUse) > 0 {
        return None;
    }
    let fall = -series::change_since(&evidence.malloc_total, view.from);
    let never_freed = evidence.suspects.iter().filter(|suspect| suspect.freed() == 0);
    never_freed
        .filter_map(|suspect| suspect.surviving())
        .find(|growth| growth.amount >= MIB && fall >= growth.amount / 10)
}

/// Blocks that stayed when the rest of the only batch was freed. The next batch may leave as many, or reuse these.
fn left_by_a_batch(evidence: &Evidence<'_>, found: &[Finding]) -> Option<Growth> {
    let view = evidence.view;
    let is_open = !view.has_partial_coverage() && claimed(found, Owner::MallocInUse) == 0;
    evidence.suspects.iter().filter(|_| is_open).find_map(|suspect| {
        let [(time, _)] = series::troughs(&suspect.levels)[..] else { return None };
        let left = series::level(&suspect.survivors, time.saturating_sub(2 * memsampler_facts::SECOND)) as i64;
        let floor = series::floor(&evidence.malloc_total);
        let rise = series::level(&floor, time) - series::level(&evidence.malloc_total, view.from);
        (left >= MIB && rise >= left as f64 / 2.0).then(|| Growth {
            amount: left,
            since: view.from,
            observed: view.length(),
        })
    })
}

fn unclaimed(evidence: &Evidence<'_>, owner: Owner, found: &[Finding]) -> Option<Growth> {
    let (sizes, is_exact) = sizes(evidence, owner);
    // The census may meet a small cycle ever later in its phase, so the looks must rise too, and by more than they ever fall.
    let looked = evidence.piles.sizes(|row| row.owner() == owner);
    let largest_fall = looked.windows(2).map(|pair| pair[0].1.saturating_sub(pair[1].1)).max().unwrap_or(0);
    let is_confirmed = looked.len() < 4 || series::change_since(&looked, 0) > largest_fall.max(SMALLEST_LASTING / 2);
    let is_few = sizes.len() < 8;
    let lasting = Growth::lasting(&sizes).or_else(|| Growth::of_looks(&sizes).filter(|_| is_few));
    let growth = lasting.or_else(|| Growth::possible(&sizes)).or_else(|| Growth::lately(&sizes))?;
    if owner == Owner::GcHeap && falls_back(evidence, growth) {
        return None;
    }
    let explained = evidence.explained(owner, found, growth);
    let growth = growth.at_most(growth.amount.saturating_sub(explained).saturating_sub(excused(evidence, owner)));
    let smallest = match owner {
        Owner::RuntimeCode => evidence.smallest_anonymous_leak(),
        _ if is_exact && is_confirmed && lasting.is_some() => SMALLEST_LASTING,
        _ => SMALLEST,
    };
    (growth.amount >= smallest).then_some(growth)
}

/// The growth of `owner` that the query hides, or that is a runtime's own work.
pub(super) fn excused(evidence: &Evidence<'_>, owner: Owner) -> i64 {
    let view = evidence.view;
    match owner {
        Owner::MallocInUse => evidence.hidden_in_malloc().saturating_add(runtime_work(evidence)),
        _ => {
            crate::rows::total(&view.pages_of(owner).into_iter().filter(|row| !view.selects(row)).collect::<Vec<_>>())
                .value
        }
    }
}

/// Whether the full collections show cycles that end as low as they began. A census or a look can miss their low points.
fn falls_back(evidence: &Evidence<'_>, growth: Growth) -> bool {
    let left: Vec<Point> =
        gc_heap::full_collections(evidence.view).map(|gc| (gc.end, gc_heap::object_bytes(gc))).collect();
    let [first, .., last] = series::troughs(&left)[..] else { return false };
    let is_recent = evidence.view.to.saturating_sub(last.0) <= evidence.view.length() / 3;
    is_recent && last.1 - first.1 < growth.amount / 10
}

/// The best measure of what `owner` needs over time, and whether that is a count of live bytes and not of pages.
pub(super) fn sizes(evidence: &Evidence<'_>, owner: Owner) -> (Vec<Point>, bool) {
    let view = evidence.view;
    let piles = &evidence.piles;
    let live = gc_heap::live_sizes(view);
    match owner {
        // What full collections leave is the runtime's own word, which no look overrules.
        Owner::GcHeap if live.len() >= 2 && live.is_sorted_by(|one, next| next.1 >= one.1.saturating_add(SMALLEST)) => {
            (live, true)
        }
        Owner::GcHeap if piles.knows_garbage() && piles.can_compare() => {
            let is_live = |root| !matches!(root, Root::Garbage | Root::Runtime);
            (piles.sizes(|row| row.owner() == owner && is_live(row.root())), true)
        }
        Owner::GcHeap if live.len() >= 3 => (live, true),
        Owner::MallocInUse
            if piles.knows_garbage() && piles.looks.len() >= 4 && !view.record.process.runtime.is_empty() =>
        {
            (piles.sizes(|row| row.owner() == owner && row.root() != Root::Garbage), true)
        }
        Owner::MallocInUse if view.other_allocators().is_none() => (evidence.malloc_total.clone(), true),
        // Memory that moves from blocks to free space is no growth.
        Owner::MallocFree => {
            let heap = |ledger: &memsampler_recording::schema::Ledger| {
                Some(ledger.holding(Owner::MallocInUse).needed().saturating_add(ledger.holding(owner).needed()))
            };
            let has_grown = Growth::possible(&series::of_ledgers(view, heap)).is_some();
            (if has_grown { series::footprint(view, owner) } else { Vec::new() }, false)
        }
        _ => (series::footprint(view, owner), false),
    }
}

/// What a runtime has allocated for its own work, as it does for a while after it starts.
fn runtime_work(evidence: &Evidence<'_>) -> i64 {
    let working = evidence.suspects.iter().filter(|suspect| evidence.is_runtime_work(&suspect.group));
    let sampled = working.map(|suspect| suspect.live()).fold(0, i64::saturating_add);
    ((sampled as f64 / evidence.view.coverage.share()) as i64).min(evidence.smallest_anonymous_leak())
}

fn candidates(evidence: &Evidence<'_>, owner: Owner, growth: Growth) -> Vec<String> {
    let view = evidence.view;
    let least = growth.amount / 10;
    let piles =
        evidence.piles.held().filter(|pile| pile.change() >= least && pile.share(|row| row.owner() == owner) > 0.3);
    let holders = piles.filter_map(|pile| {
        let subject = pile.subject()?;
        Some(format!("{}, held by {} ({})", subject.type_name, subject.root_name(), units::change(pile.change())))
    });
    let (groups, share) = match owner {
        Owner::MallocInUse => {
            (evidence.suspects.iter().map(|suspect| suspect.group.clone()).collect(), view.coverage.share())
        }
        // In a heap, the first touch of a page is not its owner's.
        Owner::GcHeap | Owner::MallocFree => (Vec::new(), 1.0),
        _ if view.other_allocators().is_some() => {
            (view.culprits(Metric::MallocLive, view.rows(Metric::MallocLive)), view.coverage.share())
        }
        _ => (groups::by_culprit(view.tables, view.pages_of(owner)), 1.0),
    };
    let large =
        groups.iter().filter(|group| group.sum.value as f64 >= least as f64 * share && view.shows(group.stack()));
    let blamed = large.filter(|group| group.attribution(view.tables).deserves_blame());
    let functions = blamed.map(|group| format!("{} ({})", group.culprit(view.tables), units::size(group.sum.value)));
    holders.chain(functions).take(MAX_CANDIDATES).collect()
}

fn command(evidence: &Evidence<'_>, owner: Owner) -> String {
    let view = evidence.view;
    let is_malloc = owner == Owner::MallocInUse || view.other_allocators().is_some();
    let lacks_samples = view.has_partial_coverage() || !view.coverage.was_watched();
    if is_malloc && lacks_samples && !view.is_shim() {
        view.proof_command()
    } else if owner == Owner::GcHeap && evidence.piles.looks.is_empty() {
        view.heap_command()
    } else {
        view.record_command(if view.length() < 240 * memsampler_facts::SECOND { "5m" } else { "1h" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::{Confidence, Verdict};
    use crate::synthetic::*;

    #[test]
    fn objects_that_still_pile_up_after_the_load_has_fallen_are_not_healthy() {
        let falling = |later_rate: i64| {
            let bytes = move |second: i64| (second.min(40) * 6 + (second - 40).max(0) * later_rate) * MIB;
            Synthetic::new("OpenJDK 21").objects(&["Shop.sessions", "Shop.Session"], bytes)
        };
        let assessment = falling(1).assess();
        assert_eq!(assessment.verdict, Verdict::Unexplained);
        assert!(assessment.headline.contains("held by Shop.sessions"), "{}", assessment.headline);
        falling(0).expect_healthy();
    }

    #[test]
    fn growth_of_any_owner_is_never_healthy() {
        for owner in [Owner::GcHeap, Owner::MallocInUse, Owner::MallocFree, Owner::Unknown] {
            let assessment = Synthetic::new("").grows(owner, MIB / 8).assess();
            let unexplained = assessment.unexplained.unwrap();
            assert_eq!(
                (assessment.verdict, unexplained.owner, unexplained.bytes),
                (Verdict::Unexplained, owner, 10 * MIB)
            );
            assert!(assessment.next_steps[0].ends_with(&unexplained.command));
        }
    }

    #[test]
    fn what_the_only_batch_leaves_is_not_healthy() {
        let stack = ["shop!read_record"];
        assert_eq!(Synthetic::new("").batches(&stack, 60, 4).assess().unexplained.unwrap().bytes, 4 * MIB);
        Synthetic::new("").batches(&stack, 60, 0).expect_healthy();
    }

    #[test]
    fn collections_that_keep_emptying_the_heap_overrule_a_census_that_missed_it() {
        let seconds: Vec<i64> = (1..80).collect();
        let recording = Synthetic::new(".NET 8.0.15").grows(Owner::GcHeap, MIB / 8);
        recording.collections(&seconds, |gc, second| gc.sizes[2] = (second % 3 * 4 * MIB) as u64).expect_healthy();
    }

    #[test]
    fn a_small_rise_is_healthy_if_the_looks_fall_by_as_much() {
        let recording = || Synthetic::new("").grows(Owner::MallocInUse, MIB / 80);
        let with_looks =
            |bytes: fn(i64) -> i64| recording().held(&["_PyRuntime", "list"], None, bytes).assess().verdict;
        assert_eq!(with_looks(|second| second % 30 * MIB / 40), Verdict::Healthy);
        assert_eq!(with_looks(|second| second * MIB / 160), Verdict::Unexplained);
    }

    #[test]
    fn a_proven_leak_explains_the_time_outside_its_looks_at_its_own_rate() {
        let stack = ["libc.so.6!malloc", "shop!drop_receipt"];
        let unexplained = |rate: i64| {
            let recording = Synthetic::new("").leaks(&stack, rate).unwatched_from(10);
            let mut recording = recording.lost(Some(&stack), |second| second * MIB / 16);
            let looks = &mut recording.record().contents;
            *looks = looks[3..6].to_vec();
            let assessment = recording.assess();
            assert_eq!(Vec::from_iter(assessment.findings.iter().map(|found| found.confidence)), [Confidence::High]);
            assessment.unexplained.map(|unexplained| unexplained.bytes)
        };
        assert_eq!(unexplained(MIB / 16), None);
        assert_eq!(unexplained(MIB / 8), Some(5 * MIB));
    }

    #[test]
    fn slow_growth_names_its_candidates() {
        let recording = Synthetic::new("Node.js 20").objects(&["cache", "Entry"], |second| second * MIB / 100);
        assert!(recording.assess().unexplained.unwrap().candidates[0].starts_with("Entry, held by cache"));
    }

    #[test]
    fn a_pool_that_has_levelled_off_and_files_that_are_read_are_healthy() {
        Synthetic::new("")
            .census(|ledger, second| hold(ledger, Owner::MallocInUse, second.min(50) * MIB))
            .expect_healthy();
        Synthetic::new("").grows(Owner::Files, MIB).expect_healthy();
    }
}
