//! What the heaps hold: a table of types, and the paths to the selected one's holders.

use std::ops::Range;

use memsampler_analysis::summary::{Inventory, PathRow, TypeRow};
use memsampler_facts::units::{self, change, size};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::text::{Layout, Lines, selected};
use crate::app::App;

/// The cells of a bar that stands for all of the heaps.
const BAR: usize = 12;
/// Further paths are only counted.
const MAX_PATHS: usize = 50;
/// The lines above the table's rows.
const HEADING: usize = 3;
/// With fewer lines than this, the selected type's paths are left to a page of their own.
const SHORT: usize = 12;

const NO_LOOK: &str = "No look at the heaps has ended yet. The first comes after some seconds, and none with \
                       --no-contents or where `w` gives a reason.";

/// Returns the page's lines and the visible rows of the table.
pub(super) fn types(app: &App, layout: Layout, height: usize) -> (Lines, Range<usize>) {
    let featured = app.summary.as_ref().and_then(|summary| summary.featured.as_ref());
    let whose = featured.map(|name| format!("  in {name}")).unwrap_or_default();
    let rule = layout.rule(vec!["what it is".bold(), whose.into()]);
    let Some(inventory) = app.inventory() else {
        let text = if app.is_up_to_date() { layout.prose(" ", NO_LOOK) } else { Vec::new() };
        return ([vec![rule], text].concat(), 0..0);
    };
    let left = height.saturating_sub(HEADING);
    let count = if height >= SHORT { left * 3 / 5 } else { left }.min(inventory.types.len()).max(1);
    let rows = app.types.visible(count, inventory.types.len());
    let titles = numbers(inventory, layout, ["size", "share", "change", "count"], &" ".repeat(BAR));
    let owner = owner_cell("owner", layout);
    let mut lines = vec![rule, total(inventory), format!(" {}{}  {owner}type", titles[0], titles[1]).bold().into()];
    for (index, row) in inventory.types.iter().enumerate().skip(rows.start).take(count) {
        lines.push(type_line(inventory, row, index == app.types.row, layout));
    }
    if let Some(row) = inventory.types.get(app.types.row).filter(|_| height >= SHORT) {
        lines.extend(paths(row, layout));
    }
    (lines, rows)
}

/// The page of the selected type.
pub(super) fn holders(app: &App, layout: Layout) -> Lines {
    let Some(inventory) = app.inventory() else { return Vec::new() };
    let Some(row) = inventory.types.get(app.types.row) else { return Vec::new() };
    let mut lines = layout.paragraph(" ".into(), &row.name, Style::new().bold().cyan(), usize::MAX);
    lines.push(format!(" {} in {}", size(row.amount.bytes), row.owner).into());
    lines.extend(paths(row, layout));
    for note in &inventory.notes {
        lines.extend(layout.prose(" note  ", note));
    }
    lines
}

fn total(inventory: &Inventory) -> Line<'static> {
    let mut text = format!(" in the heaps, {} in", units::time(inventory.time));
    let parts = [(inventory.lost, "lost"), (inventory.garbage, "garbage"), (inventory.unread as i64, "more not read")];
    for (bytes, words) in parts.into_iter().filter(|&(bytes, _)| bytes > 0) {
        text += &format!(", {} {words}", size(bytes));
    }
    text.extend(inventory.change.map(|bytes| format!("; {} since the first look", change(bytes))));
    vec![format!("  {}", size(inventory.bytes)).bold(), text.into()].into()
}

/// The columns that fit the width: those of the size, and those of the change and the count.
fn numbers(inventory: &Inventory, layout: Layout, [size, share, change, count]: [&str; 4], bar: &str) -> [String; 2] {
    let share = if layout.width >= 60 { format!("{share:>6}") } else { String::new() };
    let bar = if layout.width >= 100 { format!(" {bar:<BAR$}") } else { String::new() };
    let change = if layout.width >= 50 && inventory.change.is_some() { format!("{change:>11}") } else { String::new() };
    let count = if layout.width >= 120 { format!("{count:>12}") } else { String::new() };
    [format!("{size:>10}{share}{bar}"), change + &count]
}

fn owner_cell(owner: &str, layout: Layout) -> String {
    if layout.width >= 80 { format!("{owner:<15}") } else { String::new() }
}

fn type_line(inventory: &Inventory, row: &TypeRow, is_selected: bool, layout: Layout) -> Line<'static> {
    let share = (row.amount.bytes as f64 / inventory.bytes.max(1) as f64).clamp(0.0, 1.0);
    let bar = layout.symbol("█", "#").repeat((share * BAR as f64).round() as usize);
    let percent = format!("{:.0}%", 100.0 * share);
    let cells = [&size(row.amount.bytes), &percent, &change(row.change), &units::count(row.amount.blocks)];
    let [amount, movement] = numbers(inventory, layout, cells.map(String::as_str), &bar);
    let cursor = if is_selected { layout.symbol("▶", "*") } else { " " };
    let movement = if row.change > 0 { movement.yellow() } else { movement.into() };
    let owner = format!("  {}", owner_cell(row.owner, layout)).dim();
    let line = Line::from(vec![cursor.into(), amount.into(), movement, owner, row.name.clone().into()]);
    if is_selected { selected(line) } else { line }
}

fn paths(row: &TypeRow, layout: Layout) -> Lines {
    let mut lines = vec![layout.rule(vec!["who holds it".bold()])];
    lines.extend(row.paths.iter().take(MAX_PATHS).flat_map(|path| path_lines(path, layout)));
    let more = row.paths.len().saturating_sub(MAX_PATHS);
    lines.extend((more > 0).then(|| format!("  and {}", units::plural(more, "smaller path")).dim().into()));
    lines
}

fn path_lines(path: &PathRow, layout: Layout) -> Lines {
    let lead = Span::from(format!("{:>11}  ", size(path.amount.bytes)));
    let indent = Span::from(" ".repeat(lead.width()));
    let steps = (!path.steps.is_empty()).then(|| path.steps.join(" > "));
    let words: Vec<String> = steps.into_iter().chain(path.fate().map(str::to_owned)).collect();
    let mut lines = layout.paragraph(lead.bold(), &words.join("; "), Style::new(), usize::MAX);
    if let Some(origin) = &path.origin {
        lines.extend(layout.paragraph(indent, &format!("from {} (inferred)", origin.place), Style::new().dim(), 2));
    }
    lines
}
