//! What a report that can show many things should show first, and where each finding's evidence is.

use memsampler_recording::schema::{Metric, Owner};

use crate::diff::Diff;
use crate::findings::{Assessment, Finding};
use crate::metrics::metric_name;
use crate::query::Query;
use crate::relevance::changed_owners;
use crate::summary::Inventory;
use crate::view::View;

/// An owner must rise by this much, and by a 50th of RSS, to be the one that grew.
const SMALLEST_RISE: i64 = 256 << 10;
/// Where a finding's stack is looked for.
const WITH_CULPRITS: [Metric; 7] = [
    Metric::MallocLive,
    Metric::GcLive,
    Metric::Resident,
    Metric::Committed,
    Metric::GcAlloc,
    Metric::MallocFinalized,
    Metric::MallocTotal,
];

/// One way to show the memory in detail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exhibit {
    /// The types and holders of the last look.
    Contents,
    /// The stacks of a metric.
    Stacks(Metric),
}

impl Exhibit {
    /// `contents`, or the metric's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Contents => "contents",
            Self::Stacks(metric) => metric_name(metric),
        }
    }
}

/// What to show first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Opening {
    /// The owner that the verdict is about, or else the one that grew most. At one moment it is the largest.
    pub owner: Option<Owner>,
    /// What tells most about it.
    pub exhibit: Exhibit,
}

impl Opening {
    /// Options that choose among stacks ask for stacks.
    pub fn of(view: &View<'_>, assessment: &Assessment) -> Self {
        let first = assessment.findings.first();
        let unexplained = assessment.unexplained.as_ref().map(|growth| growth.owner);
        let owner = first.and_then(owner_of).or(unexplained).or_else(|| leading_owner(view));
        let exhibit = if asks_for_stacks(view.query) || view.is_heap_snapshot() {
            None
        } else {
            first.and_then(|finding| exhibit_of_finding(view, finding)).or_else(|| exhibit_of_owner(view, owner))
        };
        Self { owner, exhibit: exhibit.unwrap_or(Exhibit::Stacks(view.metric())) }
    }
}

/// What a diff should show first. The stacks of malloc say nothing of a GC heap that grew, and the looks do.
pub fn exhibit_of_diff(diff: &Diff<'_>, inventory: Option<&Inventory>) -> Exhibit {
    let ends = diff.before.ledgers().last().zip(diff.after.ledgers().last());
    let grown = ends.and_then(|(before, after)| changed_owners(before, after).first().copied());
    let has_grown = inventory.is_some_and(|inventory| inventory.change >= Some(SMALLEST_RISE));
    let is_of_objects = matches!(diff.metric(), Metric::GcLive | Metric::GcAlloc);
    if grown == Some(Owner::GcHeap) && has_grown && !is_of_objects && !asks_for_stacks(diff.after.query) {
        return Exhibit::Contents;
    }
    Exhibit::Stacks(diff.metric())
}

fn asks_for_stacks(query: &Query) -> bool {
    query.metric.is_some() || query.group_by.is_some() || !query.labels.is_empty() || !query.focus.is_empty()
}

/// The owner that has most of a finding's bytes.
pub fn owner_of(finding: &Finding) -> Option<Owner> {
    finding.claims.iter().max_by_key(|(_, bytes)| *bytes).map(|(owner, _)| *owner)
}

/// A metric that has a finding's stack.
pub fn metric_of(view: &View<'_>, finding: &Finding) -> Option<Metric> {
    let stack = finding.culprit.as_ref()?.stack();
    let has_stack = |metric| view.rows(metric).iter().any(|row| row.stack == stack && row.sum.value > 0);
    WITH_CULPRITS.into_iter().find(|&metric| view.has(metric) && has_stack(metric))
}

fn leading_owner(view: &View<'_>) -> Option<Owner> {
    let last = view.ledgers().last()?;
    if view.recording.header.is_snapshot {
        return Owner::ALL.into_iter().max_by_key(|&owner| last.holding(owner).resident);
    }
    let rises = Owner::ALL.map(|owner| (view.ledger_change(|ledger| ledger.holding(owner).resident), owner));
    let least = SMALLEST_RISE.max((last.rss / 50) as i64);
    rises.into_iter().max().filter(|&(rise, _)| rise >= least).map(|(_, owner)| owner)
}

fn contents(view: &View<'_>) -> Option<Exhibit> {
    view.contents().filter(|look| !look.rows.is_empty()).map(|_| Exhibit::Contents)
}

/// A runtime's objects stay because of their holder, and other memory because of the code that acquired it.
fn exhibit_of_finding(view: &View<'_>, finding: &Finding) -> Option<Exhibit> {
    let holder = finding.subject.as_ref().and_then(|_| contents(view));
    let stack = || metric_of(view, finding).map(Exhibit::Stacks);
    if owner_of(finding) == Some(Owner::GcHeap) { holder.or_else(stack) } else { stack().or(holder) }
}

fn exhibit_of_owner(view: &View<'_>, owner: Option<Owner>) -> Option<Exhibit> {
    let stacks = |metric| view.has(metric).then_some(Exhibit::Stacks(metric));
    match owner {
        _ if view.recording.header.is_snapshot => contents(view),
        Some(Owner::GcHeap | Owner::GcBookkeeping) => {
            contents(view).or_else(|| [Metric::GcLive, Metric::GcAlloc, Metric::Resident].into_iter().find_map(stacks))
        }
        Some(Owner::MallocInUse) if samples_explain_malloc(view) => stacks(Metric::MallocLive),
        Some(Owner::MallocInUse | Owner::MallocFree) | None => contents(view),
        Some(_) => stacks(Metric::Resident),
    }
}

/// Whether the sampled blocks that are still live make up half of what malloc gained.
fn samples_explain_malloc(view: &View<'_>) -> bool {
    let rise = view.ledger_change(|ledger| ledger.holding(Owner::MallocInUse).resident);
    view.has(Metric::MallocLive) && view.total(Metric::MallocLive).value >= rise / 2
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::assess;
    use crate::synthetic::*;

    const MIB: i64 = 1 << 20;

    fn opening(recording: &Synthetic) -> (Option<Owner>, Exhibit) {
        let Opening { owner, exhibit } = recording.with_view(|view| Opening::of(view, &assess(view)));
        (owner, exhibit)
    }

    #[test]
    fn opens_on_what_tells_most_about_the_owner_that_grew() {
        let native = Synthetic::new("").leaks(&["libc.so.6!malloc", "shop!keep", "shop!main"], MIB);
        assert_eq!(opening(&native), (Some(Owner::MallocInUse), Exhibit::Stacks(Metric::MallocLive)));

        let managed = || Synthetic::new(".NET 8.0.15").grows(Owner::GcHeap, MIB);
        assert_eq!(opening(&managed()), (Some(Owner::GcHeap), Exhibit::Stacks(Metric::Resident)));
        let looked_at = managed().objects(&["Shop.carts", "Cart"], |second| second * MIB);
        assert_eq!(opening(&looked_at), (Some(Owner::GcHeap), Exhibit::Contents));

        let mapped = Synthetic::new("").grows(Owner::OtherMmap, MIB);
        assert_eq!(opening(&mapped), (Some(Owner::OtherMmap), Exhibit::Stacks(Metric::Resident)));
        assert_eq!(opening(&Synthetic::new("")), (None, Exhibit::Stacks(Metric::MallocLive)));
    }
}
