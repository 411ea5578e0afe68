//! `map-count`: the process is running out of mappings.

use memsampler_facts::SECOND;
use memsampler_facts::units::{self, count};
use memsampler_recording::schema::Metric;

use super::evidence::Evidence;
use super::finding::{Confidence, Finding, Kind};
use super::growth::Growth;
use super::series;
use crate::groups::{self, Group};
use crate::view::View;

const FEWEST_NEW_MAPPINGS: i64 = 2000;
/// Growth that takes longer than this to reach the limit is not reported.
const HORIZON: u64 = 6 * 3600 * SECOND;

pub(super) fn find(evidence: &Evidence<'_>, _: &[Finding]) -> Vec<Finding> {
    Vec::from_iter(near_limit(evidence.view))
}

fn near_limit(view: &View<'_>) -> Option<Finding> {
    let last = view.ledgers().last().filter(|ledger| ledger.max_mappings > 0)?;
    let mappings = u64::from(last.mappings);
    let limit = last.max_mappings;
    let left = time_to_add(view, limit.saturating_sub(mappings));
    let is_near = mappings >= limit / 10 * 7;
    if !is_near && left.is_none_or(|left| left > HORIZON) {
        return None;
    }
    let mut summary = format!(
        "The process has {} mappings, and at {} mmap fails, which looks like being out of memory.",
        count(mappings),
        count(limit)
    );
    if let Some(left) = left {
        summary += &format!(" At this rate that is {} away.", units::time(left));
    }
    let culprit = left.and_then(|_| largest_mapper(view));
    let then = match &culprit {
        Some(group) => format!("have {} unmap what it maps", group.culprit(view.tables)),
        None => "find who makes them, with `memsampler trace`".to_owned(),
    };
    let advice = format!("For now: sysctl -w vm.max_map_count={}. Then {then}.", limit.saturating_mul(4));
    let evidence = vec![("mappings", mappings as f64), ("max_map_count", limit as f64)];
    let confidence = if is_near { Confidence::of_level(view) } else { Confidence::Medium };
    Some(Finding { confidence, evidence, culprit, ..Finding::new(Kind::MapCount, view, 0, summary, advice) })
}

/// Nanoseconds until the process has this many more mappings, if their number grows steadily.
fn time_to_add(view: &View<'_>, mappings: u64) -> Option<u64> {
    let counts = series::of_ledgers(view, |ledger| Some(ledger.mappings.into()));
    let growth = Growth::lasting(&counts).filter(|growth| growth.amount >= FEWEST_NEW_MAPPINGS)?;
    Some((mappings as f64 / growth.rate() * SECOND as f64) as u64)
}

fn largest_mapper(view: &View<'_>) -> Option<Group> {
    groups::new_by_culprit(view.tables, view.all_rows(Metric::Committed).to_vec()).into_iter().next()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::*;

    fn with_mappings(count: impl Fn(i64) -> i64) -> Synthetic {
        let recording = Synthetic::new("").census(|ledger, second| {
            ledger.max_mappings = 65_530;
            ledger.mappings = count(second) as u32;
        });
        recording.samples(Metric::Committed, &["libc.so.6!mmap", "shop!open_segment"], |_| 4096)
    }

    #[test]
    fn a_growing_count_is_charged_to_the_largest_mapper() {
        with_mappings(|second| 100 * second).expect(Kind::MapCount, 0, Some("open_segment"));
    }

    #[test]
    fn a_steady_count_is_healthy_unless_it_is_near_the_limit() {
        assert_eq!(with_mappings(|_| 20_000).kinds(), []);
        with_mappings(|_| 60_000).expect(Kind::MapCount, 0, None);
    }
}
