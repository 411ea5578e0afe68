//! What the rules for native leaks share.

use memsampler_recording::schema::{Holding, Owner};

use crate::findings::finding::{CONVINCING, MIB};
use crate::findings::growth::{self, Growth, Point};
use crate::view::View;

/// The least growth that is a leak without a culprit in the program. A runtime takes less while it warms up.
pub(super) fn smallest_anonymous_leak(view: &View<'_>) -> i64 {
    view.warm_up_bytes(12 * MIB)
}

/// What the allocators hold in all, over time.
pub(super) struct HeapTotals {
    /// The bytes in use by the count of the allocator that can be read, from the ledgers that have all of it.
    pub(super) counted: Vec<Point>,
    /// Other allocators keep no total that can be read. If there are any, this adds the anonymous pages in use.
    pub(super) in_use: Vec<Point>,
    /// Like `in_use`, but with the accessible address space, since a leaked block may never be touched.
    pub(super) committed: Vec<Point>,
}

impl HeapTotals {
    pub(super) fn of(view: &View<'_>) -> Self {
        let counted = growth::series(view, |ledger| {
            ledger.malloc.filter(|malloc| malloc.unread == 0).map(|_| ledger.holding(Owner::MallocInUse).committed)
        });
        if view.other_allocators().is_none() {
            return Self { in_use: counted.clone(), committed: counted.clone(), counted };
        }
        let in_use = with_anonymous_mappings(view, Holding::needed);
        let committed = with_anonymous_mappings(view, |holding| holding.committed);
        Self { counted, in_use, committed }
    }
}

fn with_anonymous_mappings(view: &View<'_>, measure: fn(&Holding) -> u64) -> Vec<Point> {
    growth::series(view, |ledger| {
        let mapped = [Owner::OtherMmap, Owner::Unknown].map(|owner| measure(&ledger.holding(owner)));
        Some(mapped.into_iter().fold(ledger.holding(Owner::MallocInUse).committed, u64::saturating_add))
    })
}

/// The sentences on where the growth leads and how far to trust it, each with a space before it.
pub(super) fn outlook(view: &View<'_>, growth: Growth) -> String {
    if view.was_oom_killed() {
        return " It was still growing when the OOM killer took the process.".into();
    }
    let caveat = " So short a recording cannot tell a leak from a cache that is filling; if it could be one, record \
                  for some minutes.";
    view.limit_ahead(growth.rate()) + if growth.observed < CONVINCING { caveat } else { "" }
}
