//! What `code-growth` and `thread-growth` share. A runtime allocates in several places for each method and thread.

use memsampler_recording::schema::{Owner, Root};

use super::evidence::Evidence;
use super::finding::Finding;
use super::growth::Growth;
use super::series::{self, signed};
use crate::groups::Group;
use crate::view::View;

/// The growth of `owners`, and the growth of the heaps that is not the doing of other code than `culprit`.
pub(super) fn claims(
    evidence: &Evidence<'_>,
    earlier: &[Finding],
    growth: Growth,
    owners: &[Owner],
    culprit: Option<&Group>,
) -> Vec<(Owner, i64)> {
    let tables = evidence.view.tables;
    let unclaimed = |owner| evidence.unclaimed(owner, growth.since, earlier);
    let others = evidence.suspects.iter().filter(|suspect| {
        let attribution = suspect.group.attribution(tables);
        let is_same = culprit.is_some_and(|group| group.culprit(tables) == attribution.culprit());
        attribution.is_own() && !is_same && !evidence.is_runtime_work(&suspect.group)
    });
    let others =
        others.filter_map(|suspect| suspect.surviving()).map(|growth| growth.amount).fold(0, i64::saturating_add);
    // Garbage is nobody's, and what a variable holds may be a leak of its own.
    let objects =
        evidence.piles.sizes(|row| row.owner() == Owner::GcHeap && !matches!(row.root(), Root::Garbage | Root::Global));
    let mut claims: Vec<_> = owners.iter().map(|&owner| (owner, unclaimed(owner))).collect();
    claims.push((Owner::MallocInUse, (unclaimed(Owner::MallocInUse) - others).max(0)));
    claims.push((Owner::GcHeap, series::change_since(&objects, growth.since).clamp(0, unclaimed(Owner::GcHeap))));
    claims
}

/// What `owners` have at the last census.
pub(super) fn size_of(view: &View<'_>, owners: &[Owner]) -> i64 {
    view.ledgers().last().map_or(0, |ledger| owners.iter().map(|&owner| signed(ledger.holding(owner).needed())).sum())
}

/// The first of `groups` whose culprit is the user's own code.
pub(super) fn first_own(view: &View<'_>, groups: Vec<Group>) -> Option<Group> {
    groups.into_iter().find(|group| group.attribution(view.tables).is_own())
}

/// The clause that names the culprit, if there is one.
pub(super) fn mostly_from(view: &View<'_>, culprit: Option<&Group>) -> String {
    culprit.map(|group| format!(", mostly from {}", group.culprit(view.tables))).unwrap_or_default()
}
