//! What is large enough for a short report to show. A renderer says only how many lines it has space for.

use std::cmp::Reverse;

use memsampler_recording::Tables;
use memsampler_recording::schema::{Holding, Ledger, Metric, Owner};

use crate::attributor::Attributor;
use crate::context::{delta, total_holding};
use crate::diff::Change;
use crate::groups::{self, Group};
use crate::rows::{self, Row, Sum};
use crate::view::View;

/// An owner that has less than this, or in a diff changed by less, is left out.
const NEGLIGIBLE: u64 = 256 << 10;

/// How many of the first `limit` sums are at least 0.5% of `total`. The sums must come largest first.
pub fn leading_count(metric: Metric, sums: impl Iterator<Item = Sum>, total: i64, limit: usize) -> usize {
    // A rare event may be the very one that is looked for.
    let least = if metric == Metric::Events { 1 } else { (total / 200).max(1) };
    sums.take(limit).take_while(|sum| sum.value >= least).count()
}

/// Whether `part` deserves a line of its own below `whole`.
pub fn is_major_part(part: Sum, whole: Sum) -> bool {
    part.value >= whole.value / 20
}

/// The share of `part` in percent, if it deserves a mention in a list.
pub fn notable_percent(part: Sum, whole: Sum) -> Option<f64> {
    Some(100.0 * part.value as f64 / whole.value.max(1) as f64).filter(|&percent| percent >= 1.0)
}

/// The fraction of a group that has other callers than its largest stack, if that deserves a mention.
pub fn share_of_other_callers(tables: &Tables, group: &Group) -> Option<f64> {
    let callers = group.attribution(tables).callers();
    let attributor = Attributor::new(tables);
    let others = group.rows.iter().filter(|row| group.attribution_of(&attributor, row.stack).callers() != callers);
    let others: Sum = others.map(|row| row.sum).collect();
    Some(others.value as f64 / group.sum.value.max(1) as f64).filter(|&share| share >= 0.05)
}

/// The indexes of up to `limit` changes that grew and half as many that shrank, each over 1% of the largest.
/// `changes` must go from the most growth to the most shrinking.
pub fn leading_changes(changes: &[Change], limit: usize) -> Vec<usize> {
    let least = (changes.iter().map(|change| change.delta().unsigned_abs()).max().unwrap_or(0) / 100) as i64;
    let grown = (0..changes.len()).take(limit).take_while(|&index| changes[index].delta() > least);
    let shrunk = (0..changes.len()).rev().take(limit / 2).take_while(|&index| changes[index].delta() < -least);
    grown.chain(shrunk).collect()
}

/// The holdings in `last` that matter, largest first.
pub fn notable_holdings(first: &Ledger, last: &Ledger) -> Vec<Holding> {
    let total = total_holding(last);
    let least = NEGLIGIBLE.min(last.rss / 100).max(1);
    let mut holdings = Vec::from(Owner::ALL.map(|owner| last.holding(owner)));
    holdings.retain(|now| {
        let explains_a_total = now.committed > total.committed / 20 || now.reserved > total.reserved / 20;
        now.footprint().max(first.holding(now.owner()).resident) >= least || explains_a_total
    });
    holdings.sort_by_key(|now| Reverse(now.footprint()));
    holdings
}

/// The owners whose resident bytes differ notably, from the most growth to the most shrinking.
pub fn changed_owners(before: &Ledger, after: &Ledger) -> Vec<Owner> {
    let mut owners = Vec::from(Owner::ALL);
    owners.retain(|&owner| before.holding(owner).resident.abs_diff(after.holding(owner).resident) >= NEGLIGIBLE);
    owners.sort_by_key(|&owner| Reverse(delta(before.holding(owner).resident, after.holding(owner).resident)));
    owners
}

/// The new pages whose first touch tells their owner, if they are a fair part of the growth of RSS.
pub fn attributable_pages(view: &View<'_>) -> Option<Vec<Row>> {
    // Inside an arena the first touch is seldom the owner's, and in the GC heap it is whoever allocates next.
    let mut heaps = vec![Owner::MallocInUse, Owner::GcHeap, Owner::GcBookkeeping];
    if view.ledgers().last().is_some_and(|ledger| !ledger.other_allocators.is_empty()) {
        heaps.extend([Owner::OtherMmap, Owner::Unknown]);
    }
    let mut pages = view.rows(Metric::Resident);
    pages.retain(|row| {
        let owner = view.label_of(row, "owner");
        heaps.iter().all(|heap| owner != Some(heap.label())) && groups::is_new(view.tables, row)
    });
    let ends = view.ledgers().first().zip(view.ledgers().last());
    let rss_growth = ends.map_or(0, |(first, last)| last.rss.saturating_sub(first.rss));
    (rows::total(&pages).value as u64 > (rss_growth / 5).max(1 << 20)).then_some(pages)
}
