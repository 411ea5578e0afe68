//! The first page: findings, the processes, the ledger and the culprits, each with its share of the rows.

use std::ops::Range;

use memsampler_analysis::summary::Summary;
use ratatui::text::Line;

use super::text::{Layout, Lines};
use super::{culprits, findings, ledger, processes};
use crate::app::App;

/// With this many rows, the selected culprit's stack shows below the table.
const TALL: usize = 36;
/// With fewer rows than this, the table is left out.
const SHORT: usize = 9;

/// Returns the page's lines and the visible rows of the table. The parts keep their places while the findings come and
/// go.
pub(super) fn overview(app: &App, summary: &Summary, layout: Layout, height: usize) -> (Lines, Range<usize>) {
    if height < SHORT {
        let mut lines = findings::in_brief(summary, layout, 1);
        lines.extend(ledger::ledger(summary, layout, height.saturating_sub(1)));
        return (lines, 0..0);
    }
    let is_tall = height >= TALL;
    let gap = || is_tall.then(Line::default);
    let for_findings = (height / 5).min(10);
    let mut lines: Lines = gap().into_iter().chain(findings::in_brief(summary, layout, for_findings)).collect();
    lines.resize(for_findings + 2 * usize::from(is_tall), Line::default());
    let table = processes::table(summary, layout, (height - for_findings) / 3);
    let for_the_rest = height - for_findings - table.len();
    if !table.is_empty() {
        lines.extend(table.into_iter().chain(gap()));
    }
    lines.extend(ledger::ledger(summary, layout, for_the_rest * 4 / 9).into_iter().chain(gap()));
    lines.extend(culprits::heading(summary, layout));

    let left = height.saturating_sub(lines.len());
    let rows = if is_tall { left / 2 } else { left }.max(1);
    let visible = app.table.visible(rows, app.culprits().len());
    let end = lines.len() + rows;
    lines.extend(culprits::rows(summary, layout, visible.clone(), app.table.row));
    if let Some(culprit) = app.culprits().get(app.table.row).filter(|_| is_tall) {
        lines.resize(end + 1, Line::default());
        lines.extend(culprits::largest_stack(culprit, layout));
    }
    (lines, visible)
}
