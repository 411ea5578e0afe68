//! Leaks that the looks at the heap show, though the samples were off, came in bursts, or began too late.

use memsampler_facts::units;
use memsampler_recording::schema::{Owner, Root};

use super::sampled::{LOST_ADVICE, SMALLEST};
use crate::findings::evidence::Evidence;
use crate::findings::finding::{Confidence, Finding, Kind, MIB, claimed, has_any, outlook};
use crate::findings::growth::Growth;
use crate::findings::held;
use crate::findings::piles::{ABANDONED, Pile};
use crate::groups::Group;
use crate::view::View;

/// Many programs lose a little once, as they start.
const SMALLEST_AT_ONE_LOOK: i64 = 4 * MIB;

pub(crate) fn find(evidence: &Evidence<'_>, earlier: &[Finding]) -> Vec<Finding> {
    let mut found = Vec::from_iter(lost(evidence, earlier));
    for pile in evidence.piles.held().filter(|pile| !pile.is_managed() && !held::is_explained(pile, earlier)) {
        let taken = claimed(&found, Owner::MallocInUse);
        let growth = held_growth(evidence, pile, |since| Some(evidence.unclaimed_in_malloc(since, earlier)? - taken));
        found.extend(growth.map(|growth| held::report(evidence, Kind::NativeLeak, pile, growth)));
    }
    found
}

/// Where bursts have caught the blocks being born, their stack says whose they are, as it does where every call is seen.
fn smallest_held(evidence: &Evidence<'_>, pile: &Pile<'_>) -> i64 {
    let by_holder = held::smallest_leak(evidence, pile);
    let culprit = (pile.change() >= MIB).then(|| pile.caught_culprit(evidence.view)).flatten();
    match culprit {
        Some(group) if evidence.is_runtime_work(&group) => evidence.smallest_runtime_leak(false).min(by_holder),
        Some(_) => MIB,
        None => by_holder,
    }
}

fn held_growth(evidence: &Evidence<'_>, pile: &Pile<'_>, unclaimed: impl Fn(u64) -> Option<i64>) -> Option<Growth> {
    let smallest = smallest_held(evidence, pile);
    if pile.change() < smallest.max(evidence.hidden_in_malloc().saturating_mul(2)) {
        return None;
    }
    // The looks are too far apart to rule out batches, so the allocator's count must show lasting growth too.
    let total = evidence.malloc_growth()?;
    let is_main = pile.sizes.len() < 4 && is_main_part(evidence, pile, total.amount);
    let growth = held::growth(evidence, pile).or(is_main.then(|| total.at_most(pile.change())))?;
    let limit = unclaimed(growth.since)?;
    let is_enough = limit >= growth.amount / 2 && growth.amount >= smallest;
    is_enough.then(|| growth.at_most(limit))
}

/// Whether the pile is one of a few that together have most of the allocator's `growth`.
fn is_main_part(evidence: &Evidence<'_>, pile: &Pile<'_>, growth: i64) -> bool {
    let large_part = |pile: &Pile<'_>| Some(evidence.piles.new_bytes(pile)).filter(|&bytes| bytes >= growth / 5);
    let native = evidence.piles.held().filter(|pile| !pile.is_managed());
    large_part(pile).is_some() && native.filter_map(large_part).fold(0, i64::saturating_add) >= growth / 2
}

fn lost(evidence: &Evidence<'_>, earlier: &[Finding]) -> Option<Finding> {
    let view = evidence.view;
    let rss = view.ledgers().last().map_or(0, |ledger| ledger.needed_rss() as i64);
    let counts = |pile: &&Pile<'_>| pile.key != ABANDONED || pile.bytes() >= (4 * SMALLEST_AT_ONE_LOOK).max(rss / 8);
    let pile = evidence
        .piles
        .piles
        .iter()
        .filter(|pile| pile.key.0 == Root::Lost)
        .filter(counts)
        .max_by_key(|pile| pile.bytes())?;
    let is_about_lost = |finding: &&Finding| finding.subject.as_ref().is_some_and(|subject| subject.root == Root::Lost);
    // A runtime reaches some of what it allocates for code and threads only by offsets.
    if earlier.iter().any(|finding| is_about_lost(&finding)) || has_any(earlier, &[Kind::CodeGrowth]) {
        return None;
    }
    let total = units::size(pile.bytes());
    let subject = pile.subject()?;
    let mut culprits = pile.culprits(view).into_iter();
    let culprit = culprits.next();
    let is_sampled_work = culprit.as_ref().is_some_and(|group| evidence.is_runtime_work(group));
    let smallest = if is_sampled_work { evidence.smallest_runtime_leak(true) } else { 2 * SMALLEST };
    let mut finding = match growth_of_lost(pile).filter(|growth| growth.amount >= smallest) {
        Some(growth) => {
            let mut finding =
                Finding { culprit, ..Finding::growing(Kind::NativeLeak, view, growth, String::new(), LOST_ADVICE) };
            let who = finding.blamed(view.tables).unwrap_or("The process");
            let outlook = outlook(view, growth, false);
            let size = growth.describe();
            let others = other_names(view, who, culprits);
            finding.summary = format!(
                "{who} has lost {size}: nothing alive points to those blocks.{others} In all, {total} is lost.{outlook}"
            );
            finding
        }
        None => {
            (pile.bytes() >= SMALLEST_AT_ONE_LOOK.max(rss / 50)).then_some(())?;
            let summary =
                format!("{total} is lost: nothing alive points to those blocks. The most is {}.", subject.type_name);
            let culprit = culprit.filter(|group| group.sum.value >= pile.bytes() / 4);
            Finding { culprit, ..Finding::new(Kind::NativeLeak, view, pile.bytes(), summary, LOST_ADVICE) }
        }
    };
    finding.confidence = if pile.key == ABANDONED { Confidence::Medium } else { Confidence::High };
    finding.subject = Some(subject);
    finding.claims = vec![(Owner::MallocInUse, finding.bytes.min(pile.change()).max(0))];
    finding.evidence = vec![("lost_bytes", pile.bytes() as f64)];
    Some(finding.with_tip(view, view.runtime().free))
}

/// A sentence, with a space before it, if others than `first` have a fair share of the blocks.
fn other_names(view: &View<'_>, first: &str, others: impl Iterator<Item = Group>) -> String {
    let blamed = others.filter(|group| group.attribution(view.tables).deserves_blame());
    let mut names: Vec<&str> =
        blamed.map(|group| group.culprit(view.tables)).filter(|name| *name != first).take(3).collect();
    names.dedup();
    if names.is_empty() { String::new() } else { format!(" Some of them come from {}.", names.join(" and ")) }
}

/// Lost blocks never come back, so it is enough that more were lost in the second half of the time.
fn growth_of_lost(pile: &Pile<'_>) -> Option<Growth> {
    let whole = Growth::overall(&pile.sizes)?;
    let later = crate::findings::series::change_since(&pile.sizes, whole.since + whole.observed / 2);
    Growth::of_looks(&pile.sizes).or((later >= whole.amount / 5).then_some(whole))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::Verdict;
    use crate::synthetic::*;

    const STACK: [&str; 2] = ["libc.so.6!malloc", "shop!drop_receipt"];

    #[test]
    fn lost_blocks_prove_a_candidate_from_bursts() {
        let recording =
            Synthetic::new("").leaks(&STACK, MIB / 16).unwatched_from(10).lost(Some(&STACK), |t| t * MIB / 16);
        assert_eq!(recording.expect(Kind::NativeLeak, 5 * MIB, Some("drop_receipt")).confidence, Confidence::High);
    }

    #[test]
    fn a_small_block_that_a_burst_saw_is_not_blamed_for_the_rest() {
        let innocent = ["libc.so.6!calloc", "shop!make_table"];
        let recording = Synthetic::new("").leaks(&innocent, 100).unwatched_from(10);
        let recording = recording.lost(None, |t| t * MIB).lost(Some(&innocent), |t| t * 100);
        assert!(recording.findings()[0].culprit.is_none());
    }

    /// Marks the samples of the first row of each look as those of a stack that frees blocks unseen.
    fn with_first_row_doubtful(mut recording: Synthetic) -> Synthetic {
        recording.record().contents.iter_mut().for_each(|look| look.rows[0].births[0].is_doubtful = true);
        recording
    }

    #[test]
    fn a_stack_that_frees_its_blocks_is_named_only_for_a_type_in_which_no_other_was_caught() {
        let churn = ["libc.so.6!malloc", "shop!split_line"];
        let recording =
            Synthetic::new("").leaks(&STACK, MIB / 16).unwatched_from(10).lost(Some(&churn), |t| t * 40_000);
        let doubtful = with_first_row_doubtful(recording.lost(Some(&STACK), |t| t * 10_000));
        let found = doubtful.clone().expect(Kind::NativeLeak, 4_000_000, Some("split_line"));
        assert!(found.summary.contains("Some of them come from drop_receipt."), "{}", found.summary);

        let mut in_one_row = doubtful;
        for look in &mut in_one_row.record().contents {
            let other = look.rows.pop().unwrap();
            look.rows[0].births.extend(other.births);
        }
        let found = in_one_row.expect(Kind::NativeLeak, 3_200_000, Some("drop_receipt"));
        assert!(!found.summary.contains("split_line"), "{}", found.summary);
    }

    #[test]
    fn lost_blocks_that_stale_pointers_still_hide_count_in_the_rate() {
        let recording = Synthetic::new("").leaks(&STACK, 100_000).unwatched_from(10);
        let mut recording = recording.lost(Some(&STACK), |t| t * 40_000).lost(Some(&STACK), |t| t * 60_000);
        recording.record().contents.iter_mut().for_each(|look| look.rows[1].root = Root::Unknown.into());
        let found = recording.expect(Kind::NativeLeak, 8_000_000, Some("drop_receipt"));
        assert_eq!((found.rate, found.subject.unwrap().root), (Some(100_000.0), Root::Lost));
    }

    #[test]
    fn a_slow_leak_in_the_runtime_itself_counts_if_it_is_lost() {
        let engine = ["libc.so.6!malloc", "libjvm.so!os::malloc"];
        let recording = || Synthetic::new("OpenJDK 21").leaks(&engine, 40_000).unwatched_from(10);
        recording().lost(Some(&engine), |t| t * 40_000).expect(Kind::NativeLeak, 3_200_000, None);
    }

    #[test]
    fn blocks_that_were_lost_before_the_attach_count_if_they_are_many() {
        let found = Synthetic::new("").lost(None, |_| 19 * MIB).expect(Kind::NativeLeak, 19 * MIB, None);
        assert_eq!(found.rate, None);
        Synthetic::new("").lost(None, |_| MIB).expect_healthy();
    }

    #[test]
    fn a_holder_that_grows_is_named_without_samples() {
        let recording = Synthetic::new("").grows(Owner::MallocInUse, MIB).held(&["routes", "Route"], None, |t| t * MIB);
        let found = recording.expect(Kind::NativeLeak, 80 * MIB, None);
        assert!(found.summary.starts_with("routes holds more and more of Route"), "{}", found.summary);
    }

    #[test]
    fn two_looks_name_each_of_several_holders_that_share_the_growth() {
        let holders = [["routes", "Route"], ["replies", "Reply"], ["users", "User"]];
        let growing = Synthetic::new("").grows(Owner::MallocInUse, 3 * MIB);
        let mut recording = holders.iter().fold(growing, |so_far, holder| so_far.held(holder, None, |t| t * MIB));
        let looks = &mut recording.record().contents;
        looks.drain(1..looks.len() - 1);
        assert_eq!(recording.kinds(), [Kind::NativeLeak; 3]);
    }

    #[test]
    fn a_large_holder_is_a_fact_and_no_finding() {
        let large = || {
            let recording = Synthetic::new("").census(|ledger, _| hold(ledger, Owner::MallocInUse, 57 * MIB));
            recording.held(&["routes", "Route"], None, |_| 57 * MIB)
        };
        large().expect_healthy();
        let seen_once = large().one_look().assess();
        assert_eq!((seen_once.verdict, seen_once.findings.len()), (Verdict::Unexplained, 0));
        assert!(seen_once.headline.contains("routes holds 57.0 MiB"), "{}", seen_once.headline);
    }
}
