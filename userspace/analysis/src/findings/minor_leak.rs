//! Steady growth that is too small for a finding in one process. It counts if other workers of the service show the same.

use memsampler_facts::units;
use memsampler_recording::schema::{Owner, Root};

use super::evidence::Evidence;
use super::finding::{Confidence, Finding, Kind, MIB, Subject, outlook};
use super::growth::Growth;
use super::native_leak::sampled::{ADVICE, LOST_ADVICE};
use super::piles::{ABANDONED, Pile};
use super::suspects::Suspect;
use super::unexplained::{self, Unexplained};
use super::verdict::{LONG_ENOUGH, Verdict};
use super::{held, next_steps, series};
use crate::groups::Group;

/// Less than this is within what an allocator's caches hold.
const SMALLEST_SHARE: i64 = 16 << 10;
/// The least for all workers together. It is more than one process needs, since their warm-ups add up too.
const SMALLEST_LOST: i64 = MIB;
const SMALLEST_HELD: i64 = 4 * MIB;
/// With fewer points than this, a series cannot show that it lasts.
const FEWEST_POINTS: usize = 4;

/// One process's share of what may be a leak of the whole service.
pub(crate) struct MinorLeak {
    /// What is reported if it is one.
    pub(crate) finding: Finding,
    /// The growth of all workers from which on it is one. It is `None` if this process shows no cause.
    pub(crate) threshold: Option<i64>,
    /// What is reported if no worker shows a cause, with the growth of all from which on that counts.
    pub(crate) unexplained: Option<(Unexplained, i64)>,
    /// What would tell more, if it is one.
    pub(crate) next_steps: Vec<String>,
}

/// The growth of the heap that rose most, unless something in `found` grows, or far more is left `unexplained`.
pub(super) fn find(evidence: &Evidence<'_>, found: &[Finding], unexplained: Option<&Unexplained>) -> Option<MinorLeak> {
    let has_growth = found.iter().any(|finding| finding.rate.is_some() || finding.kind.is_leak());
    if has_growth || evidence.view.length() < LONG_ENOUGH {
        return None;
    }
    let leaks = [Owner::MallocInUse, Owner::GcHeap].into_iter().filter_map(|owner| of_owner(evidence, owner));
    let least = unexplained.map_or(0, |growth| growth.bytes / 3);
    leaks.filter(|leak| leak.finding.bytes >= least).max_by_key(|leak| (leak.threshold.is_some(), leak.finding.bytes))
}

fn of_owner(evidence: &Evidence<'_>, owner: Owner) -> Option<MinorLeak> {
    let (growth, is_exact) = steady_growth(evidence, owner)?;
    let pile = main_pile(evidence, owner, growth);
    let (finding, threshold) = match pile {
        Some(pile) if pile.key.0 == Root::Lost => (report_lost(evidence, pile, growth), Some(SMALLEST_LOST)),
        Some(pile) => (report_held(evidence, pile, growth), Some(SMALLEST_HELD)),
        None => {
            let culprit = main_culprit(evidence, growth).filter(|_| owner == Owner::MallocInUse);
            let threshold = culprit.as_ref().map(|_| SMALLEST_HELD);
            (report_growth(evidence, owner, culprit, growth), threshold)
        }
    };
    let unexplained =
        is_exact.then(|| (unexplained::report(evidence, owner, growth), evidence.smallest_anonymous_leak()));
    let next_steps = next_steps::of(evidence, Verdict::Problem, std::slice::from_ref(&finding), None);
    Some(MinorLeak { finding, threshold, unexplained, next_steps })
}

/// The growth of `owner`, and whether that is a count of live bytes and not of pages.
///
/// It must go on within this process. Workers that each warm up once, one after the other, make a steady sum too.
fn steady_growth(evidence: &Evidence<'_>, owner: Owner) -> Option<(Growth, bool)> {
    let (sizes, is_exact) = match unexplained::sizes(evidence, owner) {
        (sizes, _) if sizes.len() < FEWEST_POINTS => (series::footprint(evidence.view, owner), false),
        measured => measured,
    };
    let growth = Growth::lasting(&sizes).or_else(|| Growth::of_looks(&sizes).filter(|_| sizes.len() < 8))?;
    let rest = growth.amount.saturating_sub(unexplained::excused(evidence, owner));
    (rest >= SMALLEST_SHARE.max(growth.amount / 2)).then(|| (growth.at_most(rest), is_exact))
}

/// The lost blocks, or the user's own holder, that grew at least half as fast as `owner`.
fn main_pile<'e, 'a>(evidence: &'e Evidence<'a>, owner: Owner, growth: Growth) -> Option<&'e Pile<'a>> {
    let is_suspicious = |pile: &Pile<'_>| match pile.key.0 {
        Root::Lost => {
            pile.key != ABANDONED && !pile.culprits(evidence.view).iter().any(|one| evidence.is_runtime_work(one))
        }
        Root::Garbage | Root::FinalizerQueue | Root::Unknown => false,
        _ => held::is_users(pile) && evidence.piles.new_bytes(pile) >= pile.change() / 2,
    };
    evidence.piles.piles.iter().find(|pile| {
        let rise =
            if pile.sizes.len() < FEWEST_POINTS { Growth::overall(&pile.sizes) } else { Growth::of_looks(&pile.sizes) };
        let is_fast = rise.is_some_and(|rise| rise.amount >= SMALLEST_SHARE && rise.rate() >= growth.rate() / 2.0);
        is_fast && pile.is_managed() == (owner == Owner::GcHeap) && is_suspicious(pile)
    })
}

/// The function that keeps adding blocks and frees none, if those make up half of the growth.
fn main_culprit(evidence: &Evidence<'_>, growth: Growth) -> Option<Group> {
    let view = evidence.view;
    let piles_up = |suspect: &&Suspect| {
        let in_whole_time = suspect.live() as f64 / view.coverage.share();
        suspect.birth_seconds() >= 3
            && suspect.freed() <= suspect.live() / 50
            && in_whole_time >= growth.amount as f64 / 2.0
    };
    let group = &evidence.suspects.iter().find(piles_up)?.group;
    let attribution = group.attribution(view.tables);
    // Under a runtime, a block that is not the user's may only wait for the collector.
    let is_to_blame = attribution.is_own() || view.record.process.runtime.is_empty();
    let is_dead = evidence.fate(group).is_some_and(|fate| matches!(fate.root(), Root::Garbage | Root::FinalizerQueue));
    (is_to_blame && attribution.deserves_blame() && !evidence.is_runtime_work(group) && !is_dead).then(|| group.clone())
}

fn report_lost(evidence: &Evidence<'_>, pile: &Pile<'_>, growth: Growth) -> Finding {
    let view = evidence.view;
    let mut finding = Finding {
        culprit: pile.culprits(view).into_iter().next().or_else(|| main_culprit(evidence, growth)),
        subject: pile.subject(),
        confidence: Confidence::High,
        claims: vec![(Owner::MallocInUse, growth.amount)],
        ..Finding::growing(Kind::NativeLeak, view, growth, String::new(), LOST_ADVICE)
    };
    let who = finding.blamed(view.tables).unwrap_or("The process");
    let outlook = outlook(view, growth, false);
    finding.summary = format!("{who} has lost {}: nothing alive points to those blocks.{outlook}", growth.describe());
    finding.with_tip(view, view.runtime().free)
}

fn report_held(evidence: &Evidence<'_>, pile: &Pile<'_>, growth: Growth) -> Finding {
    let kind = if pile.is_managed() { Kind::ManagedLeak } else { Kind::NativeLeak };
    let growth = Growth::of_looks(&pile.sizes).unwrap_or(growth).at_most(pile.bytes());
    held::report(evidence, kind, pile, growth)
}

fn report_growth(evidence: &Evidence<'_>, owner: Owner, culprit: Option<Group>, growth: Growth) -> Finding {
    let view = evidence.view;
    let kind = if owner == Owner::GcHeap { Kind::ManagedLeak } else { Kind::NativeLeak };
    let mut finding = Finding {
        subject: culprit.as_ref().and_then(|group| evidence.fate(group)).map(|fate| Subject::of(fate.row)),
        culprit,
        claims: vec![(owner, growth.amount)],
        ..Finding::growing(kind, view, growth, String::new(), ADVICE)
    };
    let mut summary = format!("{} grew steadily, by {}.", owner.name(), growth.describe());
    if let Some((group, name)) = finding.culprit.as_ref().zip(finding.blamed(view.tables)) {
        summary += &format!(" {name} has {} in blocks that were not seen to be freed.", units::size(group.sum.value));
    }
    finding.summary = summary + &outlook(view, growth, true);
    if view.has_partial_coverage() {
        finding.confidence = Confidence::Medium;
    }
    finding.with_tip(view, view.runtime().free)
}
