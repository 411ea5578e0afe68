//! A service that grows by starting ever more processes, none of which need grow itself.

use memsampler_facts::units::{self, size};
use memsampler_recording::schema::Owner;

use super::finding::MIB;
use super::growth::Growth;
use super::series;
use super::unexplained::Unexplained;
use crate::view::View;

const FEWEST: i64 = 4;
const SMALLEST: i64 = 6 * MIB;

/// `view` is of the whole service, and `counts` gives the number of its processes over time.
///
/// A pool that is filling looks the same, so this is no finding.
pub(crate) fn find(view: &View<'_>, counts: &[(u64, i64)]) -> Option<Unexplained> {
    let in_range: Vec<_> = counts.iter().copied().filter(|point| (view.from..=view.to).contains(&point.0)).collect();
    let more = Growth::lasting(&in_range).filter(|growth| growth.amount >= FEWEST)?;
    let total = series::of_ledgers(view, |ledger| Some(ledger.needed_rss()));
    let bytes = Some(series::change_since(&total, more.since)).filter(|&bytes| bytes >= SMALLEST)?;
    let rise = |owner: &Owner| series::change_since(&series::footprint(view, *owner), more.since);
    let summary = format!(
        "the number of processes kept growing, by {} in {}, and their total by {}. See that each exits when its work is \
         done.",
        units::count(more.amount),
        units::time(more.observed),
        size(bytes)
    );
    let owner = Owner::ALL.into_iter().max_by_key(rise)?;
    Some(Unexplained { owner, bytes, candidates: Vec::new(), command: view.record_command("5m"), summary })
}
