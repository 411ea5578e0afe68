//! Leaks that the samples of malloc show.

use memsampler_facts::units;
use memsampler_recording::schema::{Owner, Root};

use crate::findings::evidence::{Evidence, Fate};
use crate::findings::finding::{Confidence, Finding, Kind, MIB, Subject, has_any, outlook};
use crate::findings::growth::Growth;
use crate::findings::held;
use crate::findings::piles::ABANDONED;
use crate::findings::series;
use crate::findings::suspects::Suspect;

pub(super) const SMALLEST: i64 = MIB / 8;
pub(crate) const LOST_ADVICE: &str =
    "Free each of these blocks on every path, before the last pointer to it is dropped.";
pub(crate) const ADVICE: &str = "Free these blocks on every path, or bound the structure that holds them.";

pub(crate) fn find(evidence: &Evidence<'_>, earlier: &[Finding]) -> Vec<Finding> {
    if evidence.view.has_partial_coverage() {
        return Vec::new();
    }
    // The allocator's growth goes first to those who free nothing, and only then to a cache that replaces its entries.
    let mut suspects: Vec<&Suspect> = evidence.suspects.iter().collect();
    suspects.sort_by_key(|suspect| suspect.freed() > suspect.live() / 50);
    let mut found = Vec::new();
    let mut granted = 0i64;
    for suspect in suspects.into_iter().filter(|suspect| !is_explained(evidence, suspect, earlier)) {
        let fate = evidence.fate(&suspect.group);
        let growth = match &fate {
            Some(fate) if fate.root() == Root::Lost => lost(evidence, suspect, fate),
            Some(fate) if is_left_to_another_rule(fate, earlier) => None,
            _ => kept(evidence, suspect, fate.as_ref(), |since| {
                Some(evidence.unclaimed_in_malloc(since, earlier)?.saturating_sub(granted))
            }),
        };
        let Some(growth) = growth.filter(|growth| growth.amount >= smallest(evidence, suspect, fate.as_ref())) else {
            continue;
        };
        granted = granted.saturating_add(growth.amount);
        found.push(report(evidence, suspect, fate.as_ref(), growth));
    }
    found
}

/// Whether an earlier finding has these blocks. A runtime mallocs a good deal for each method and thread.
fn is_explained(evidence: &Evidence<'_>, suspect: &Suspect, earlier: &[Finding]) -> bool {
    let tables = evidence.view.tables;
    let attribution = suspect.group.attribution(tables);
    let has_same_culprit = |finding: &Finding| finding.blamed(tables) == Some(attribution.culprit());
    let has_claim =
        |finding: &&Finding| finding.claims.iter().any(|claim| claim.0 == Owner::MallocInUse && claim.1 > 0);
    let is_runtimes = evidence.is_runtime_work(&suspect.group) || !attribution.deserves_blame();
    earlier.iter().filter(has_claim).any(has_same_culprit)
        || (is_runtimes && has_any(earlier, &[Kind::CodeGrowth, Kind::ThreadGrowth, Kind::ManagedLeak]))
}

fn is_left_to_another_rule(fate: &Fate<'_, '_>, earlier: &[Finding]) -> bool {
    let is_dead = matches!(fate.root(), Root::Garbage | Root::FinalizerQueue);
    is_dead || fate.row.is_managed || held::is_explained(fate.pile, earlier)
}

fn smallest(evidence: &Evidence<'_>, suspect: &Suspect, fate: Option<&Fate<'_, '_>>) -> i64 {
    if evidence.is_runtime_work(&suspect.group) {
        evidence.smallest_runtime_leak(fate.is_some_and(|fate| fate.root() == Root::Lost))
    } else if fate.is_some_and(|fate| fate.root() != Root::Lost) || suspect.freed() > suspect.live() {
        // Every program has tables and buffers that grow a little.
        MIB
    } else {
        SMALLEST
    }
}

/// Blocks that nothing points to are a leak, whatever the shape of their growth and whatever the total does.
fn lost(evidence: &Evidence<'_>, suspect: &Suspect, fate: &Fate<'_, '_>) -> Option<Growth> {
    let view = evidence.view;
    // The last look may be long before the end. Of the later blocks, as large a share is taken to be lost.
    let looked_at = evidence.piles.looks.last()?.time;
    let share = (fate.bytes as f64 / series::level(&suspect.levels, looked_at).max(1.0)).min(1.0);
    let amount = (share * suspect.live() as f64).round() as i64;
    let whole = Growth { amount, since: view.from, observed: view.length() };
    // What is lost once, as a program starts, does not grow.
    let repeats = suspect.birth_seconds() >= 2 && Growth::possible(&suspect.survivors).is_some();
    suspect.surviving().or((repeats && fate.pile.key != ABANDONED).then_some(whole))
}

/// The growth of blocks that are held, or whose fate is unknown, as far as `unclaimed` bytes since a time allow for it.
fn kept(
    evidence: &Evidence<'_>,
    suspect: &Suspect,
    fate: Option<&Fate<'_, '_>>,
    unclaimed: impl Fn(u64) -> Option<i64>,
) -> Option<Growth> {
    let growth = suspect.surviving().or_else(|| swelling(evidence, suspect))?;
    // Frees of blocks from before the attach are not seen, so a full cache that replaces its entries seems to grow. The
    // allocator's total tells the two apart, and so does the size of what holds the blocks.
    let mut limit = unclaimed(growth.since).unwrap_or(i64::MAX);
    let has_cycles = suspect.freed() > suspect.live();
    if let Some(fate) = fate.filter(|_| evidence.piles.can_compare() && !has_cycles) {
        let looked = Growth::overall(&fate.pile.sizes).map_or(1, |pile| pile.observed);
        let share = (growth.observed as f64 / looked as f64).max(1.0);
        // A buffer that has grown is described as another type, so its row does not show the change.
        let grown = if suspect.freed() > 0 { fate.growth.min(fate.pile.change()) } else { fate.growth };
        limit = limit.min((grown as f64 * share) as i64);
    }
    (limit >= growth.amount / 2).then(|| growth.at_most(limit.saturating_add(limit / 20)))
}

/// A buffer that keeps growing has room to spare, which takes no memory yet.
fn swelling(evidence: &Evidence<'_>, suspect: &Suspect) -> Option<Growth> {
    let growth = suspect.swelling()?;
    let touched = series::change_since(&series::footprint(evidence.view, Owner::MallocInUse), growth.since);
    Some(if touched >= growth.amount / 2 { growth.at_most(touched) } else { growth })
}

fn report(evidence: &Evidence<'_>, suspect: &Suspect, fate: Option<&Fate<'_, '_>>, growth: Growth) -> Finding {
    let view = evidence.view;
    let group = &suspect.group;
    let mut finding = Finding {
        culprit: Some(group.clone()),
        subject: fate.map(|fate| Subject::of(fate.row)),
        claims: vec![(Owner::MallocInUse, growth.amount)],
        evidence: vec![("blocks", group.sum.objects() as f64), ("samples", group.sum.samples as f64)],
        ..Finding::growing(Kind::NativeLeak, view, growth, String::new(), ADVICE)
    };
    let unnamed = format!("Code that allocates through {}", first_call(evidence, suspect));
    let who = finding.blamed(view.tables).unwrap_or(&unnamed);
    let size = growth.describe();
    let runtime = view.runtime();
    let tips = match fate {
        Some(fate) if fate.root() == Root::Lost => {
            let lost = evidence.piles.sizes(|row| row.fate() == Root::Lost);
            let all = units::size(lost.last().map_or(0, |point| point.1).max(growth.amount));
            finding.summary =
                format!("{who} has lost {size}: nothing alive points to those blocks. In all, {all} is lost.");
            finding.confidence = Confidence::High;
            finding.advice = LOST_ADVICE.to_owned();
            runtime.free
        }
        Some(fate) if Subject::of(fate.row).is_held() => {
            let subject = Subject::of(fate.row);
            let owner = &fate.row.managed_holder;
            let through = if owner.is_empty() { String::new() } else { format!(", in objects of {owner}") };
            finding.summary = format!("{who} has added {size}, which {} holds{through}.", subject.root_name());
            finding.advice = held::ADVICE.to_owned();
            runtime.held
        }
        _ => {
            finding.summary = format!("{who} has left {size} unfreed, steadily.");
            runtime.free
        }
    };
    finding.summary += &outlook(view, growth, fate.is_none_or(|fate| fate.root() != Root::Lost));
    match view.own_work_advice(group.stack()) {
        Some(advice) => Finding { advice: advice.to_owned(), ..finding },
        None => finding.with_tip(view, tips),
    }
}

/// The library or pool through which blocks were allocated whose stack has nobody to blame.
fn first_call<'a>(evidence: &Evidence<'a>, suspect: &Suspect) -> &'a str {
    let attribution = suspect.group.attribution(evidence.view.tables);
    attribution.calls().first().copied().filter(|_| attribution.is_own()).unwrap_or(attribution.culprit())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::*;

    const STACK: [&str; 3] = ["libc.so.6!malloc", "shop!add_item", "shop!main"];
    const CACHE: [&str; 3] = ["libc.so.6!malloc", "shop!replace_page", "shop!main"];

    #[test]
    fn surviving_blocks_are_charged_to_their_caller() {
        let found = Synthetic::new("").leaks(&STACK, MIB).expect(Kind::NativeLeak, 80 * MIB, Some("add_item"));
        assert_eq!(found.advice, ADVICE);
    }

    #[test]
    fn a_full_cache_that_replaces_its_entries_is_healthy() {
        Synthetic::new("").samples(Metric::MallocLive, &STACK, |_| MIB).expect_healthy();
    }

    #[test]
    fn a_leak_beside_a_full_cache_is_the_only_finding() {
        let recording = Synthetic::new("")
            .leaks(&STACK, MIB)
            .samples(Metric::MallocLive, &CACHE, |_| 2 * MIB)
            .held(&["pages", "Page"], Some(&CACHE), |_| 500 * MIB)
            .held(&["items", "Item"], Some(&STACK), |second| second * MIB);
        let found = recording.expect(Kind::NativeLeak, 80 * MIB, Some("add_item"));
        assert!(found.summary.contains("which items holds"), "{}", found.summary);
    }

    #[test]
    fn a_leak_shows_while_other_memory_drains() {
        let draining = || {
            Synthetic::new("")
                .leaks(&STACK, MIB)
                .census(|ledger, second| hold(ledger, Owner::MallocInUse, (80 - second) * 2 * MIB))
                .held(&["pages", "Page"], None, |second| (80 - second) * 2 * MIB)
        };
        let lost = draining().lost(Some(&STACK), |second| second * MIB);
        assert_eq!(lost.expect(Kind::NativeLeak, 80 * MIB, Some("add_item")).confidence, Confidence::High);
        let held = draining().held(&["items", "Item"], Some(&STACK), |second| second * MIB);
        held.expect(Kind::NativeLeak, 80 * MIB, Some("add_item"));
    }

    #[test]
    fn blocks_that_are_lost_after_the_last_look_count_too() {
        // The rate falls and rises again, so the samples alone show no even growth.
        let rate = |second: i64| if second <= 70 { (70 - second).pow(2) * MIB / 100 } else { 20 * MIB };
        let total = |until: i64| (1..=until).map(rate).sum::<i64>();
        let mut recording = Synthetic::new("")
            .samples(Metric::MallocLive, &STACK, rate)
            .census(|ledger, second| hold(ledger, Owner::MallocInUse, total(second)))
            .lost(Some(&STACK), total);
        recording.record().contents.truncate(2);
        assert_eq!(recording.findings()[0].bytes, total(80));
    }

    #[test]
    fn a_batch_in_flight_does_not_count() {
        // Each batch lasts 16 s, and the last one is 15 s old at the end.
        Synthetic::new("").batches(&STACK, 16, 0).expect_healthy();
        let found = Synthetic::new("").batches(&STACK, 16, 2).findings().remove(0);
        assert_eq!(found.bytes, 10 * MIB);
    }

    #[test]
    fn a_brief_gap_changes_nothing() {
        let recording = Synthetic::new("").leaks(&STACK, MIB).unwatched_from(70).watched_from(71);
        assert_eq!(recording.expect(Kind::NativeLeak, 80 * MIB, Some("add_item")).confidence, Confidence::High);
    }

    #[test]
    fn a_wrapper_passes_the_blame_on_and_a_function_that_leaks_for_all_callers_keeps_it() {
        let stack = |caller| ["libc.so.6!malloc", "shop!get_memory", caller, "shop!main"];
        let leak = || Synthetic::new("").leaks(&stack("shop!add_item"), MIB);
        let churn = |recording: Synthetic, caller| recording.samples(Metric::MallocTotal, &stack(caller), |_| MIB);
        ["shop!parse", "shop!reply"].into_iter().fold(leak(), churn).expect(
            Kind::NativeLeak,
            80 * MIB,
            Some("add_item"),
        );
        let all_leak = leak().leaks(&stack("shop!parse"), MIB).leaks(&stack("shop!reply"), MIB);
        all_leak.expect(Kind::NativeLeak, 240 * MIB, Some("get_memory"));
    }

    #[test]
    fn whoever_grows_a_pool_is_not_blamed() {
        let stack = ["libc.so.6!malloc", "io.netty.buffer.PoolArena.allocateNormal()", "shop.Feed.read()"];
        let found = Synthetic::new("OpenJDK 21").leaks(&stack, MIB).expect(Kind::NativeLeak, 80 * MIB, None);
        assert!(found.advice.contains("release()"));
    }

    #[test]
    fn a_runtime_that_warms_up_is_healthy() {
        let compiler = ["libc.so.6!malloc", "libjvm.so!Arena::grow"];
        Synthetic::new("OpenJDK 21").leaks(&compiler, MIB / 8).expect_healthy();
        let found = Synthetic::new("OpenJDK 21").leaks(&compiler, MIB).expect(Kind::NativeLeak, 80 * MIB, None);
        assert!(found.advice.starts_with("The JVM allocates this for itself"));
    }

    #[test]
    fn advice_is_in_the_words_of_the_runtime_and_never_of_another() {
        let stack = ["libc.so.6!malloc", "Shop.Cart.Add()"];
        for (runtime, words) in
            [("OpenJDK 21", "close()"), ("Go 1.22", "C.free"), (".NET 8.0.15", "SafeHandle"), ("", ADVICE)]
        {
            let found = Synthetic::new(runtime).leaks(&stack, MIB).expect(Kind::NativeLeak, 80 * MIB, Some(stack[1]));
            assert!(found.advice.contains(words), "{runtime}: {}", found.advice);
        }
    }
}
