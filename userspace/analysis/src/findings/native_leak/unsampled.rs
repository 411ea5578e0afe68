//! Growth of malloc's total that the samples do not account for, because they were off, came in bursts, or missed it.

use memsampler_recording::schema::Metric;

use super::trend::{HeapTotals, outlook, smallest_anonymous_leak};
use crate::findings::finalizer_backlog;
use crate::findings::finding::{CONVINCING, Confidence, Finding, Kind, MIB};
use crate::findings::growth::Growth;
use crate::findings::suspects::Suspect;
use crate::groups::Group;
use crate::view::View;

/// The samples account for `sampled` bytes. `candidates` have live blocks from bursts, whose frees may have been
/// missed.
pub(super) fn find(view: &View<'_>, totals: &HeapTotals, sampled: i64, candidates: Vec<Suspect>) -> Option<Finding> {
    let growth = Growth::steady(&totals.in_use)?;
    let hidden = (view.left_out(Metric::MallocLive).value as f64 / view.coverage.share()) as i64;
    let smallest = if candidates.is_empty() && !view.is_shim() { smallest_anonymous_leak(view) } else { MIB };
    if growth.amount < smallest || growth.amount / 3 <= sampled.saturating_add(hidden) {
        return None;
    }
    let candidate = best_candidate(view, candidates, growth).map(|suspect| suspect.group);
    (candidate.is_some() || counts_without_culprit(view, totals, growth)).then(|| report(view, candidate, growth))
}

/// The largest that left blocks behind in several bursts, if it could account for a fair part of the growth.
fn best_candidate(view: &View<'_>, candidates: Vec<Suspect>, growth: Growth) -> Option<Suspect> {
    let recurs = |suspect: &Suspect| suspect.survivors.windows(2).filter(|pair| pair[1].1 > pair[0].1).count() >= 2;
    let matters = |suspect: &Suspect| suspect.live() as f64 / view.coverage.share() >= growth.amount as f64 / 20.0;
    candidates.into_iter().filter(|suspect| recurs(suspect) && matters(suspect)).max_by_key(Suspect::live)
}

fn counts_without_culprit(view: &View<'_>, totals: &HeapTotals, growth: Growth) -> bool {
    // With the shim, warm-up allocations have stacks. So even small growth without stacks means that calls bypass it.
    let is_beyond_warm_up = if view.is_shim() {
        !view.frees_bypass_shim() && growth.amount / 3 > view.total(Metric::MallocLive).value
    } else {
        growth.amount >= smallest_anonymous_leak(view)
    };
    // Growth that is mostly outside the heap that can be read is left to the rule for mappings.
    is_beyond_warm_up && Growth::steady(&totals.counted).is_some_and(|counted| counted.amount > growth.amount / 2)
}

fn report(view: &View<'_>, candidate: Option<Group>, growth: Growth) -> Finding {
    let who = match &candidate {
        Some(group) => format!(
            "The likeliest candidate is {}, whose blocks outlived several bursts; that is no proof.",
            group.culprit(view.tables)
        ),
        None if view.is_shim() => "The samples do not account for it, so some calls bypass the shim, through pointers \
                                   that were bound before the attach."
            .to_owned(),
        None => "No malloc samples say who asked for it.".to_owned(),
    };
    let what = if view.other_allocators().is_some() { "Anonymous memory" } else { "malloc's bytes in use" };
    let summary = format!("{what} grew by {}, steadily. {who}{}", growth.describe(), outlook(view, growth));
    let pending_gc = candidate.as_ref().and_then(|group| finalizer_backlog::pending_gc(view, group, growth.since));
    let kind = if pending_gc.is_some() { Kind::FinalizerBacklog } else { Kind::NativeLeak };
    let advice = match pending_gc {
        _ if view.is_shim() => {
            format!("Probes see every call, at a higher cost: {}", view.malloc_command("probe", "15s"))
        }
        Some(gc) => format!("{} To prove who it is, {}", gc.finalizer_backlog, view.proof_command()),
        None => format!("To prove who it is, {}", view.proof_command()),
    };
    let confidence = if growth.observed < CONVINCING { Confidence::Low } else { Confidence::Medium };
    Finding { confidence, culprit: candidate, ..Finding::growing(kind, view, growth, summary, advice) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::*;

    #[test]
    fn growth_without_samples_has_no_culprit() {
        let found = Synthetic::new("").grows(Owner::MallocInUse, MIB).expect(Kind::NativeLeak, 80 * MIB, None);
        assert!(found.summary.contains("No malloc samples"));
    }

    #[test]
    fn blocks_from_bursts_name_only_a_candidate() {
        let recording = Synthetic::new("").leaks(&["shop!add_item"], MIB).unwatched_from(70);
        let found = recording.expect(Kind::NativeLeak, 80 * MIB, Some("add_item"));
        assert!(found.summary.contains("that is no proof"));
    }

    #[test]
    fn a_warm_up_is_healthy() {
        assert_eq!(Synthetic::new("").grows(Owner::MallocInUse, MIB / 8).kinds(), []);
    }
}
