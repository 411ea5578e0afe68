//! What `code-growth` and `thread-growth` share.

use memsampler_recording::schema::Owner;

use super::growth::{self, Growth};
use crate::culprit::Attribution;
use crate::groups::Group;
use crate::view::View;

/// How much `owner` and malloc grew while `growth` lasted. A runtime mallocs a good deal for each method and thread.
pub(super) fn cost(view: &View<'_>, growth: Growth, owner: Owner) -> Growth {
    let rise = |owner| growth::rise(&growth::footprint(view, owner), growth.since, view.to);
    Growth { amount: rise(owner) + rise(Owner::MallocInUse), ..growth }
}

/// The first of `groups` whose culprit is the user's own code.
pub(super) fn first_own(view: &View<'_>, groups: Vec<Group>) -> Option<Group> {
    groups.into_iter().find(|group| Attribution::of(view.tables, group.stack()).is_own())
}

/// The clause that names the culprit, if there is one.
pub(super) fn mostly_from(view: &View<'_>, culprit: Option<&Group>) -> String {
    culprit.map(|group| format!(", mostly from {}", group.culprit(view.tables))).unwrap_or_default()
}
