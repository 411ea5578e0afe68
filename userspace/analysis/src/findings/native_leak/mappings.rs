//! Growth in mappings that the program makes itself.

use memsampler_recording::schema::{Metric, Owner};

use crate::findings::evidence::Evidence;
use crate::findings::finding::{Finding, Kind, MIB, claimed, outlook};
use crate::findings::growth::Growth;
use crate::findings::series;
use crate::groups::{self, Group};
use crate::rows::{self, Row};

const SMALLEST: i64 = 4 * MIB;
const ADVICE: &str = "This memory does not come from malloc. Unmap it, and close what it maps; `--metric reserved` shows \
                      who mapped it.";

pub(crate) fn find(evidence: &Evidence<'_>, earlier: &[Finding]) -> Vec<Finding> {
    let view = evidence.view;
    // The heap of an allocator or a runtime that cannot be read is among the anonymous mappings.
    let may_be_heap =
        view.other_allocators().is_some() || view.ledgers().iter().any(|ledger| !ledger.unread_heaps.is_empty());
    let anonymous = growth(evidence, Owner::OtherMmap, earlier).filter(|_| !may_be_heap);
    // A segment of a fixed size grows in RSS as it is first touched, which is no leak.
    let mapped = series::of_ledgers(view, |ledger| Some(ledger.holding(Owner::SharedMemory).committed));
    let shared = growth(evidence, Owner::SharedMemory, earlier).filter(|_| Growth::lasting(&mapped).is_some());
    let grown = [(Owner::OtherMmap, anonymous), (Owner::SharedMemory, shared)];
    grown.into_iter().filter_map(|(owner, growth)| report(evidence, owner, growth?)).collect()
}

fn growth(evidence: &Evidence<'_>, owner: Owner, earlier: &[Finding]) -> Option<Growth> {
    let growth = Growth::lasting(&series::footprint(evidence.view, owner))?;
    Some(growth.at_most(growth.amount.saturating_sub(claimed(earlier, owner))))
}

/// The user's code that keeps making mappings of about this much, with no allocator or runtime in between.
fn mapper(evidence: &Evidence<'_>, growth: Growth) -> Option<Group> {
    let view = evidence.view;
    let groups = groups::new_by_culprit(view.tables, view.all_rows(Metric::Committed).to_vec());
    let mut direct = groups.into_iter().filter(|group| {
        let attribution = group.attribution(view.tables);
        attribution.is_own() && attribution.calls().iter().all(|call| call.contains("mmap") || call.contains("mremap"))
    });
    direct.next().filter(|group| (growth.amount / 2..growth.amount.saturating_mul(2)).contains(&group.sum.value))
}

/// Within one large mapping, the first touch of a page tells its owner.
fn report(evidence: &Evidence<'_>, owner: Owner, growth: Growth) -> Option<Finding> {
    let view = evidence.view;
    let (shown, hidden): (Vec<Row>, Vec<Row>) = view.pages_of(owner).into_iter().partition(|row| view.selects(row));
    let growth = growth.at_most(growth.amount.saturating_sub(rows::total(&hidden).value));
    // Stacks keep their lazily freed pages, so the largest is to blame only if those cannot be most of what it has.
    let lazy_free = view.ledgers().last()?.holding(owner).lazy_free;
    let largest = groups::by_culprit(view.tables, shown).into_iter().next();
    let toucher = largest.filter(|group| lazy_free <= group.sum.value.max(0) as u64 / 2);
    let mapper = mapper(evidence, growth);
    let verb = if mapper.is_some() { "mapped" } else { "first touched" };
    let culprit = mapper.or(toucher);
    let is_users = culprit
        .as_ref()
        .is_some_and(|group| group.attribution(view.tables).is_own() && !evidence.is_runtime_work(group));
    if growth.amount < if is_users { SMALLEST } else { evidence.smallest_anonymous_leak() } {
        return None;
    }
    let own_work = culprit.as_ref().and_then(|group| view.own_work_advice(group.stack()));
    let advice = own_work.or(view.runtime().mappings).unwrap_or(ADVICE);
    let mut finding = Finding {
        culprit,
        claims: vec![(owner, growth.amount)],
        ..Finding::growing(Kind::NativeLeak, view, growth, String::new(), advice)
    };
    let by = finding.blamed(view.tables).map(|name| format!(", {verb} by {name}")).unwrap_or_default();
    finding.summary =
        format!("{} grew by {}, steadily{by}.{}", owner.name(), growth.describe(), outlook(view, growth, true));
    Some(finding)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::Verdict;
    use crate::synthetic::*;

    fn touching(owner: Owner) -> Synthetic {
        Synthetic::new("").grows(owner, MIB).pages(owner, &["shop!fill_ring"], MIB)
    }

    #[test]
    fn mappings_are_charged_to_their_first_touch() {
        for owner in [Owner::OtherMmap, Owner::SharedMemory] {
            touching(owner).expect(Kind::NativeLeak, 80 * MIB, Some("fill_ring"));
        }
    }

    #[test]
    fn a_heap_that_cannot_be_read_is_unexplained() {
        let recording =
            touching(Owner::OtherMmap).census(|ledger, _| ledger.other_allocators = vec!["jemalloc".into()]);
        assert_eq!((recording.assess().verdict, recording.kinds()), (Verdict::Unexplained, Vec::new()));
    }

    #[test]
    fn shared_memory_of_a_fixed_size_that_is_being_touched_is_healthy() {
        let fixed = touching(Owner::SharedMemory).census(|ledger, _| ledger.holdings[0].committed = 128 << 20);
        fixed.expect_healthy();
    }

    #[test]
    fn a_segment_that_has_been_filled_is_healthy() {
        for owner in [Owner::OtherMmap, Owner::SharedMemory] {
            assert_eq!(
                Synthetic::new("").census(|ledger, second| hold(ledger, owner, second.min(30) * MIB)).kinds(),
                []
            );
        }
    }
}
