//! The table of a service's processes.

use memsampler_analysis::summary::{ProcessRow, Summary};
use memsampler_facts::units::{self, change, size};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::text::{Layout, Lines};

const NAME: usize = 17;
/// The cells that are kept for a process's status.
const STATUS: usize = 14;

/// A heading, its width, and the cell of one process.
type Column = (&'static str, usize, fn(&ProcessRow) -> String);

/// A narrow terminal gets only the first.
const COLUMNS: [Column; 6] = [
    ("pid", 8, |row| row.pid.to_string()),
    ("resident", 11, |row| size(row.resident)),
    ("change", 11, |row| change(row.change)),
    ("private", 11, |row| size(row.private)),
    ("share", 11, |row| size(row.share)),
    ("parent", 8, |row| row.parent.to_string()),
];

/// Returns at most `height` lines, and none for a process that is alone.
pub(super) fn table(summary: &Summary, layout: Layout, height: usize) -> Lines {
    let rows = &summary.processes;
    if rows.is_empty() || height < 2 {
        return Vec::new();
    }
    let fits =
        |count: &usize| NAME + COLUMNS[..*count].iter().map(|column| column.1).sum::<usize>() + STATUS <= layout.width;
    let columns = &COLUMNS[..(1..=COLUMNS.len()).rfind(fits).unwrap_or(1)];
    let line = |row: &ProcessRow| {
        let cells: String = columns.iter().map(|(_, width, cell)| format!("{:>width$}", cell(row))).collect();
        let status = format!("  {}", row.status);
        let status = if row.has_findings { status.red() } else { status.into() };
        Line::from(vec![format!("  {:<1$.1$}{cells}", row.comm, NAME - 2).into(), status])
    };
    let titles: String = columns.iter().map(|(title, width, _)| format!("{title:>width$}")).collect();
    let mut heading = vec![format!("{:<1$}{titles}", "processes", NAME - 2).bold()];
    let hidden = rows.len().saturating_sub(height - 1);
    heading.extend((hidden > 0).then(|| format!("  a: {} more", units::count(hidden)).dim()));
    [layout.rule(heading)].into_iter().chain(rows.iter().take(height - 1).map(line)).collect()
}
