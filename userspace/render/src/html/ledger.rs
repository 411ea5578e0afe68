//! The ledger's table at each edge of the grid, so that the page only looks a range up.

use std::collections::BTreeSet;

use memsampler_analysis::context::total_holding;
use memsampler_analysis::{View, levels};
use memsampler_recording::schema::{Holding, Ledger, Owner};
use serde_json::{Value, json};

use super::columns::Columns;
use super::grid::Grid;

/// The most parts of one owner. A recording is untrusted, and each part takes columns.
const MAX_PARTS: usize = 8;

/// An edge's time, and the last census by then.
type Edge<'a> = (u64, &'a Ledger);

/// `None` for a recording without a ledger.
pub(super) fn table(view: &View<'_>, grid: Grid, columns: &mut Columns) -> Option<Value> {
    let ledgers = view.ledgers();
    let last_by = |time| ledgers.get(ledgers.partition_point(|ledger| ledger.time <= time).saturating_sub(1));
    let edges: Vec<Edge<'_>> = grid.times(view).map(|time| Some((time, last_by(time)?))).collect::<Option<_>>()?;
    let mut owners = Vec::new();
    for owner in Owner::ALL.into_iter().filter(|&owner| has_any(ledgers, owner)) {
        let mut described = row(view, &edges, owner.name(), |ledger| ledger.holding(owner), columns);
        let names: BTreeSet<&str> = edges.iter().flat_map(|edge| edge.1.parts_of(owner)).map(|part| part.0).collect();
        let part = |name| row(view, &edges, name, |ledger| ledger.part(name).unwrap_or_default(), columns);
        described["parts"] = names.into_iter().take(MAX_PARTS).map(part).collect();
        owners.push(described);
    }
    Some(json!({
        "owners": owners,
        "total": row(view, &edges, "RSS", total_holding, columns),
        "isInterpolated": columns.add(edges.iter().map(|&(time, _)| view.is_between_censuses(time))),
        "interpolated": levels::INTERPOLATED,
    }))
}

fn has_any(ledgers: &[Ledger], owner: Owner) -> bool {
    ledgers.iter().map(|ledger| ledger.holding(owner)).any(|holding| holding.reserved > 0 || holding.footprint() > 0)
}

fn row(
    view: &View<'_>,
    edges: &[Edge<'_>],
    name: &str,
    holding: impl Fn(&Ledger) -> Holding,
    columns: &mut Columns,
) -> Value {
    let levels = edges.iter().map(|&(time, _)| view.ledger_level(time, |ledger| holding(ledger).resident));
    let level = columns.add_differences(levels);
    let holdings: Vec<Holding> = edges.iter().map(|(_, ledger)| holding(ledger)).collect();
    let mut column = |field: fn(&Holding) -> u64| columns.add_differences(holdings.iter().map(field));
    json!({
        "name": name,
        "level": level,
        "resident": column(|holding| holding.resident),
        "committed": column(|holding| holding.committed),
        "reserved": column(|holding| holding.reserved),
        "swap": column(|holding| holding.swap),
        "huge": column(|holding| holding.huge),
        "lazyFree": column(|holding| holding.lazy_free),
        "hugetlb": column(|holding| holding.hugetlb),
    })
}
