//! A recording's changes, summed within the steps of a grid. A range between two edges therefore has its exact total.

use memsampler_analysis::rows::{Row, Sum};
use memsampler_analysis::{METRICS, View};
use memsampler_recording::schema::{Interval, Metric};
use rustc_hash::FxHashMap;

use super::grid::Grid;

/// A cell takes two to five bytes of the page.
pub(super) const BUDGET: usize = 1_500_000;

/// What one stack with one set of labels gained or lost in one step, of the memory that was born in one step.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cell {
    pub(super) stack: u32,
    pub(super) labels: u32,
    /// The edges that end those two steps.
    pub(super) at: u32,
    pub(super) born: u32,
    pub(super) value: i64,
    pub(super) milli_objects: i64,
    pub(super) is_estimate: bool,
}

impl Cell {
    pub(super) fn of(row: Row, at: u32) -> Self {
        let Row { stack, labels, born, sum } = row;
        let is_estimate = sum.is_estimate();
        Self { stack, labels, at, born, value: sum.value, milli_objects: sum.milli_objects, is_estimate }
    }
}

/// The cells of each of [`METRICS`] in the order of time, on the finest grid on which there are about `budget`.
pub(super) fn collect(view: &View<'_>, budget: usize) -> (Grid, Vec<Vec<Cell>>) {
    let choices = Grid::choices(view);
    let attempts = choices.iter().enumerate().map(|(index, &grid)| {
        let is_coarsest = index + 1 == choices.len();
        Some((grid, within(view, grid, (!is_coarsest).then_some(budget))?))
    });
    attempts.flatten().next().unwrap_or((Grid::whole(view), Vec::new()))
}

fn change_count(intervals: &[Interval]) -> usize {
    intervals.iter().flat_map(|interval| &interval.changes).map(|changes| changes.values.len()).sum()
}

/// Gives up as soon as the cells are well on their way past `budget`.
fn within(view: &View<'_>, grid: Grid, budget: Option<usize>) -> Option<Vec<Vec<Cell>>> {
    let intervals = &view.record.intervals[..view.intervals_until(view.to).count()];
    let all_changes = change_count(intervals);
    let mut changes_seen = 0;
    let mut cells = vec![Vec::new(); METRICS.len()];
    let mut sums: FxHashMap<(u32, u32, u32), Sum> = FxHashMap::default();
    for step in intervals.chunk_by(|one, next| grid.edge_after(one.end) == grid.edge_after(next.end)) {
        let at = grid.edge_after(step[0].end);
        for (&(metric, ..), cells) in METRICS.iter().zip(&mut cells).filter(|(row, _)| row.0 != Metric::GcLive) {
            // A peak holds older blocks too, and within a range it is taken from malloc-live.
            let first_born =
                if matches!(metric, Metric::MallocLive | Metric::MallocPeak) { 0 } else { view.first_born() };
            for interval in step {
                for row in view.changes_in(interval, metric).filter(|row| row.born >= first_born) {
                    let born = grid.edge_after_second(row.born.into());
                    sums.entry((row.stack, row.labels, born)).or_default().add(row.sum);
                }
            }
            let left = sums.drain().filter(|(_, sum)| (sum.value, sum.milli_objects) != (0, 0));
            cells.extend(left.map(|((stack, labels, born), sum)| Cell::of(Row { stack, labels, born, sum }, at)));
        }
        changes_seen += change_count(step);
        let share = (changes_seen as f64 / all_changes.max(1) as f64 + 0.03).min(1.0);
        let count: usize = cells.iter().map(Vec::len).sum();
        if budget.is_some_and(|budget| all_changes > budget && count as f64 > budget as f64 * share) {
            return None;
        }
    }
    Some(cells)
}
