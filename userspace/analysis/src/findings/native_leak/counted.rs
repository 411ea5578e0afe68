//! Growth of the allocator's own count that neither the samples nor the looks account for.

use memsampler_recording::schema::{Metric, Owner};

use crate::findings::evidence::Evidence;
use crate::findings::finalizer_backlog;
use crate::findings::finding::{CONVINCING, Confidence, Finding, Kind, MIB, has_any, outlook};
use crate::findings::growth::Growth;
use crate::findings::series;
use crate::findings::suspects::Suspect;
use crate::groups::Group;

const ADVICE: &str =
    "Find out who allocates this with the command below. Then free those blocks, or bound what holds them.";

pub(crate) fn find(evidence: &Evidence<'_>, earlier: &[Finding]) -> Vec<Finding> {
    if has_any(earlier, &[Kind::CodeGrowth, Kind::ThreadGrowth, Kind::FinalizerBlocked]) {
        return Vec::new();
    }
    Vec::from_iter(unaccounted(evidence, earlier))
}

fn unaccounted(evidence: &Evidence<'_>, earlier: &[Finding]) -> Option<Finding> {
    let total = evidence.malloc_growth()?;
    let explained = evidence.explained(Owner::MallocInUse, earlier, total).saturating_add(evidence.hidden_in_malloc());
    // Looks that compare have said all that there is to say, unless they show no growth at all.
    let looked = series::change_since(&evidence.piles.sizes(|row| row.owner() == Owner::MallocInUse), 0);
    if total.amount < MIB
        || total.amount / 3 <= explained
        || (looked >= total.amount / 2 && evidence.piles.looks.len() >= 4)
    {
        return None;
    }
    let growth = total.at_most(total.amount - explained);
    let candidate = best_candidate(evidence, growth).map(|suspect| suspect.group.clone());
    (candidate.is_some() || counts_without_culprit(evidence, growth)).then(|| report(evidence, candidate, growth))
}

/// The largest that left blocks behind in several bursts, if it could account for a fair part of the growth.
fn best_candidate<'e>(evidence: &'e Evidence<'_>, growth: Growth) -> Option<&'e Suspect> {
    let view = evidence.view;
    let matters = |suspect: &Suspect| suspect.live() as f64 / view.coverage.share() >= growth.amount as f64 / 20.0;
    let candidates = evidence.suspects.iter().filter(|suspect| {
        view.has_partial_coverage() && suspect.birth_seconds() >= 2 && !evidence.is_runtime_work(&suspect.group)
    });
    candidates.filter(|suspect| matters(suspect)).max_by_key(|suspect| suspect.live())
}

fn counts_without_culprit(evidence: &Evidence<'_>, growth: Growth) -> bool {
    let view = evidence.view;
    // With the shim, warm-up allocations have stacks. So even small growth without stacks means that calls bypass it.
    let is_beyond_warm_up = if view.is_shim() {
        !view.frees_bypass_shim() && growth.amount / 3 > view.total(Metric::MallocLive).value
    } else {
        growth.amount >= evidence.smallest_anonymous_leak()
    };
    // Growth that is mostly outside the heaps that can be read may be freed memory, or a mapping of the program's.
    let counted = series::of_ledgers(view, |ledger| Some(ledger.holding(Owner::MallocInUse).committed));
    is_beyond_warm_up && series::change_since(&counted, growth.since) > growth.amount / 2
}

fn report(evidence: &Evidence<'_>, candidate: Option<Group>, growth: Growth) -> Finding {
    let view = evidence.view;
    let awaits_gc = candidate.as_ref().is_some_and(|group| finalizer_backlog::may_await_gc(view, group, growth.since));
    let kind = if awaits_gc { Kind::FinalizerBacklog } else { Kind::NativeLeak };
    let mut finding = Finding {
        confidence: if growth.observed < CONVINCING { Confidence::Low } else { Confidence::Medium },
        culprit: candidate,
        claims: vec![(Owner::MallocInUse, growth.amount)],
        ..Finding::growing(kind, view, growth, String::new(), ADVICE)
    };
    let who = match finding.blamed(view.tables) {
        Some(name) => {
            format!("The likeliest candidate is {name}, whose blocks were not seen to be freed; that is no proof.")
        }
        None if view.is_shim() => "The samples do not account for it, so some calls bypass the shim, through pointers \
                                   that were bound before the attach."
            .to_owned(),
        None => "No malloc samples say who asked for it.".to_owned(),
    };
    let what = if view.other_allocators().is_some() { "Anonymous memory" } else { "malloc's bytes in use" };
    finding.summary = format!("{what} grew by {}, steadily. {who}{}", growth.describe(), outlook(view, growth, true));
    match view.runtime().finalizers.filter(|_| awaits_gc) {
        Some(finalizers) => finding.with_tip(view, finalizers.backlog),
        None => finding,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::Verdict;
    use crate::synthetic::*;

    #[test]
    fn growth_without_samples_has_no_culprit() {
        let found = Synthetic::new("").grows(Owner::MallocInUse, MIB).expect(Kind::NativeLeak, 80 * MIB, None);
        assert!(found.summary.contains("No malloc samples"));
    }

    #[test]
    fn blocks_from_bursts_name_only_a_candidate() {
        let recording = Synthetic::new("").leaks(&["shop!add_item"], MIB).unwatched_from(50);
        let found = recording.expect(Kind::NativeLeak, 80 * MIB, Some("add_item"));
        assert!(found.summary.contains("that is no proof"));
        assert!(recording.assess().next_steps[0].contains("--malloc shim"));
    }

    #[test]
    fn growth_that_may_be_a_warm_up_is_unexplained() {
        let assessment = Synthetic::new("").grows(Owner::MallocInUse, MIB / 8).assess();
        assert_eq!((assessment.verdict, assessment.findings.len()), (Verdict::Unexplained, 0));
    }
}
