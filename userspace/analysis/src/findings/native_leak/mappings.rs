//! Growth in mappings that do not come from the malloc whose heap can be read.

use memsampler_recording::schema::{Metric, Owner};

use super::trend::{outlook, smallest_anonymous_leak};
use crate::descriptors::{self, Advice};
use crate::findings::finding::{Finding, Kind, has_any};
use crate::findings::growth::{self, Growth};
use crate::groups::{self, Group};
use crate::rows::{self, Row};
use crate::view::View;

pub(crate) fn find_anonymous(view: &View<'_>, earlier: &[Finding]) -> Vec<Finding> {
    let may_be_malloc =
        view.other_allocators().is_some() || view.ledgers().iter().all(|ledger| ledger.malloc.is_none());
    let finding = if !may_be_malloc {
        own_mappings(view, Owner::OtherMmap)
    } else if has_any(earlier, &[Kind::NativeLeak, Kind::FinalizerBacklog]) {
        // The other allocator's heap is among these mappings, so the finding about malloc covers them.
        None
    } else {
        unreadable_heap(view)
    };
    Vec::from_iter(finding)
}

pub(crate) fn find_shared(view: &View<'_>) -> Option<Finding> {
    own_mappings(view, Owner::SharedMemory)
}

/// In mappings that the program makes itself, the first touch of a page tells its owner.
fn own_mappings(view: &View<'_>, owner: Owner) -> Option<Finding> {
    let growth = Growth::steady(&growth::footprint(view, owner))?;
    let (shown, hidden): (Vec<Row>, Vec<Row>) = view.pages_of(owner).into_iter().partition(|row| view.selects(row));
    let growth = without_hidden(view, growth, rows::total(&hidden).value)?;
    // Stacks keep their lazily freed pages, so the largest is to blame only if those cannot be most of what it has.
    let lazy_free = view.ledgers().last()?.holding(owner).lazy_free;
    let largest = groups::by_culprit(view.tables, shown).into_iter().next();
    let culprit = largest.filter(|group| lazy_free <= group.sum.value.max(0) as u64 / 2);
    let advice = how_to_unmap(view, owner, culprit.as_ref());
    Some(report(view, owner, growth, culprit, advice))
}

/// In an allocator's heap the first touch of a page says nothing, so there is no culprit.
fn unreadable_heap(view: &View<'_>) -> Option<Finding> {
    let growth = Growth::steady(&growth::footprint(view, Owner::OtherMmap))?;
    let growth = without_hidden(view, growth, view.left_out(Metric::MallocLive).value)?;
    let (readable, _) = descriptors::inspected_allocator()?;
    let name = view.other_allocators().unwrap_or_else(|| format!("a malloc other than {readable}'s"));
    let advice = if view.runtime().maps_its_heap {
        how_to_unmap(view, Owner::OtherMmap, None).to_owned()
    } else if view.total(Metric::MallocTotal).value > 0 && !view.has_partial_coverage() {
        format!(
            "The samples show no leak, so {name} may be keeping freed memory, or the program maps it itself. \
             `--metric reserved` shows who mapped it."
        )
    } else {
        format!("This may be the heap of {name}. To see who calls it, {}", view.proof_command())
    };
    Some(report(view, Owner::OtherMmap, growth, None, &advice))
}

/// `growth` less the bytes that the query hides, if that is still enough for a leak.
fn without_hidden(view: &View<'_>, growth: Growth, hidden: i64) -> Option<Growth> {
    let amount = growth.amount.saturating_sub(hidden);
    (amount >= smallest_anonymous_leak(view)).then_some(Growth { amount, ..growth })
}

fn how_to_unmap(view: &View<'_>, owner: Owner, culprit: Option<&Group>) -> &'static str {
    let text: fn(&Advice) -> Option<&'static str> = match owner {
        Owner::SharedMemory => |advice| advice.shared_memory,
        _ => |advice| advice.anonymous_mappings,
    };
    // The fallback's words on mappings are given whoever touched the pages.
    let is_fallback = view.runtime().is_fallback || text(view.runtime()).is_none();
    let own_work = culprit.filter(|_| !is_fallback).and_then(|group| view.own_work_advice(group.stack()));
    own_work.unwrap_or_else(|| view.advice(text))
}

fn report(view: &View<'_>, owner: Owner, growth: Growth, culprit: Option<Group>, advice: &str) -> Finding {
    let by = culprit.as_ref().map(|group| format!(", first touched by {}", group.culprit(view.tables)));
    let by = by.unwrap_or_default();
    let summary = format!("{} grew by {}, steadily{by}.{}", owner.name(), growth.describe(), outlook(view, growth));
    Finding { culprit, ..Finding::growing(Kind::NativeLeak, view, growth, summary, advice) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::finding::MIB;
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
    fn the_heap_of_another_allocator_has_no_culprit() {
        let recording =
            touching(Owner::OtherMmap).census(|ledger, _| ledger.other_allocators = vec!["jemalloc".into()]);
        assert!(recording.expect(Kind::NativeLeak, 80 * MIB, None).advice.contains("jemalloc"));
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
