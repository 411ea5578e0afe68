//! Where the memory is, and how that moves.

use memsampler_analysis::summary::{Holder, Summary};
use memsampler_facts::units::{change, size};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::text::{Layout, Lines};

const NAME: usize = 16;
const CELL: usize = 11;
const SHORTEST_TREND: usize = 12;
const LONGEST_TREND: usize = 60;

/// A heading, and the cell of one owner.
type Column = (&'static str, fn(&Holder) -> String);

const COLUMNS: [Column; 6] = [
    ("resident", |owner| size(owner.now.resident)),
    ("change", |owner| owner.rate.map(|_| change(owner.change)).unwrap_or_default()),
    ("per second", |owner| owner.rate.map(change).unwrap_or_default()),
    ("swap", |owner| size(owner.now.swap)),
    ("committed", |owner| size(owner.now.committed)),
    ("reserved", |owner| size(owner.now.reserved)),
];

/// Draws a sparkline. Its full height is the owner's own range, but at least `floor`, so that noise looks flat.
fn trend(points: &[u64], cells: usize, floor: u64, layout: Layout) -> String {
    let bars: Vec<char> = layout.symbol("▁▂▃▄▅▆▇", "_.-=*#").chars().collect();
    let low = points.iter().copied().min().unwrap_or(0);
    let range = points.iter().map(|point| point - low).fold(floor.max(1), u64::max);
    let bar = |point: &u64| bars[((point - low) as f64 / range as f64 * (bars.len() - 1) as f64).round() as usize];
    let place = |cell: usize| cell * points.len().saturating_sub(1) / cells.saturating_sub(1).max(1);
    (0..cells).filter_map(|cell| points.get(place(cell))).map(bar).collect()
}

/// Picks the `count` owners that are largest or have changed most, and keeps their order.
fn most_significant(owners: &[Holder], count: usize) -> impl Iterator<Item = &Holder> {
    let weight = |owner: &Holder| owner.now.footprint().saturating_add(owner.change.unsigned_abs().saturating_mul(10));
    owners
        .iter()
        .filter(move |one| owners.iter().filter(|other| weight(other) > weight(one)).count() < count)
        .take(count)
}

/// Returns at most `height` lines. The total is the last to be left out.
pub(super) fn ledger(summary: &Summary, layout: Layout, height: usize) -> Lines {
    let Some(rss) = &summary.rss else { return Vec::new() };
    let available = layout.width.saturating_sub(NAME + 1);
    let count = (available.saturating_sub(SHORTEST_TREND + 2) / CELL).max((available / CELL).clamp(1, 3));
    let columns: Vec<_> = COLUMNS.iter().filter(|column| column.0 != "swap" || rss.now.swap > 0).take(count).collect();
    let cells = available.saturating_sub(columns.len() * CELL + 2).min(LONGEST_TREND);
    let cells = if cells < 6 { 0 } else { cells };
    let floor = rss.now.resident / 10;

    let row = |owner: &Holder| {
        let is_rising = owner.rate > Some(0) && owner.change > (floor / 4) as i64;
        let moving = if is_rising { Style::new().yellow() } else { Style::new() };
        let mut line = Line::from(format!("  {:<1$}", owner.name, NAME - 2));
        line.extend(columns.iter().map(|(heading, cell)| {
            let style = if matches!(*heading, "change" | "per second") { moving } else { Style::new() };
            Span::styled(format!("{:>CELL$}", cell(owner)), style)
        }));
        let bars = format!("  {}", trend(&owner.trend, cells, floor, layout));
        line.extend((cells > 0).then(|| Span::styled(bars, if is_rising { moving } else { moving.dim() })));
        line
    };
    let headings: String = columns.iter().map(|column| format!("{:>CELL$}", column.0)).collect();
    let headings = format!("{:<1$}{headings}", "where it is", NAME - 2).bold();
    let heading = if cells > 0 { layout.rule(vec![headings, "  trend".bold()]) } else { layout.rule(vec![headings]) };
    let cgroup = summary.cgroup.as_ref().filter(|words| height >= 12 || (height >= 7 && !words.contains("no limit")));
    let owners = height.saturating_sub(2 + usize::from(cgroup.is_some()));

    let mut lines: Lines = (height >= 2).then_some(heading).into_iter().collect();
    lines.extend(most_significant(&summary.owners, owners).map(row));
    lines.push(row(rss).bold());
    lines.extend(cgroup.map(|words| Line::from(format!("  cgroup  {words}"))));
    lines
}
