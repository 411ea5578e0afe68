//! The ledger, with how fast each row changes.

use memsampler_facts::{SECOND, units};
use memsampler_recording::schema::{Holding, Ledger, Owner};

use crate::context::total_holding;
use crate::view::View;

/// Rates are averages over this many nanoseconds before the end of the view.
pub const RATE_WINDOW: u64 = 10 * SECOND;
/// The length of a [`Holder::trend`].
pub const TREND_POINTS: usize = 120;

/// One row of the ledger. Sizes are bytes.
#[derive(Debug, Clone)]
pub struct Holder {
    /// The owner's name, or `RSS`.
    pub name: &'static str,
    /// What it has now.
    pub now: Holding,
    /// How its resident bytes changed over the view.
    pub change: i64,
    /// Its recent change in bytes a second, once there are two censuses.
    pub rate: Option<i64>,
    /// Its resident bytes at even steps from the first census to the last.
    pub trend: Vec<u64>,
}

fn holder(name: &'static str, ledgers: &[Ledger], holding: impl Fn(&Ledger) -> Holding) -> Option<Holder> {
    let first = ledgers.first()?;
    let last = ledgers.last()?;
    let at = |time| &ledgers[ledgers.partition_point(|ledger| ledger.time <= time).saturating_sub(1)];
    let now = holding(last);
    let since = |ledger| (now.resident as i64).saturating_sub(holding(ledger).resident as i64);
    let earlier = at(last.time.saturating_sub(RATE_WINDOW));
    let rate =
        (last.time > earlier.time).then(|| (since(earlier) as f64 / units::seconds(last.time - earlier.time)) as i64);
    let step = last.time.saturating_sub(first.time) / (TREND_POINTS as u64 - 1);
    let trend = (0..TREND_POINTS as u64).rev().map(|back| holding(at(last.time - back * step)).resident).collect();
    Some(Holder { name, now, change: since(first), rate, trend })
}

/// The owners that have or had anything, and their sum.
pub(super) fn of(view: &View<'_>) -> (Vec<Holder>, Option<Holder>) {
    let ledgers = view.ledgers();
    let all = Owner::ALL.into_iter().filter_map(|owner| holder(owner.name(), ledgers, |ledger| ledger.holding(owner)));
    let mut owners: Vec<Holder> = all.filter(|owner| owner.now.footprint() > 0 || owner.change != 0).collect();
    owners.sort_by_key(|owner| std::cmp::Reverse(owner.now.footprint()));
    (owners, holder("RSS", ledgers, total_holding))
}
