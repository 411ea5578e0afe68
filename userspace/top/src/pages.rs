//! Turns the state into cells: a title, one page, and the keys.

mod contents;
mod culprits;
mod findings;
mod help;
mod ledger;
mod overview;
mod processes;
mod text;

use memsampler_analysis::printable;
use memsampler_analysis::summary::Summary;
use memsampler_facts::SECOND;
use memsampler_facts::units;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use crate::app::{App, Page};
use text::{Layout, Lines};

/// The least height at which the line of keys is shown. With fewer rows, all of them go to the page.
const MIN_HEIGHT_FOR_KEYS: usize = 6;

fn title(app: &App, layout: Layout) -> Line<'static> {
    let Some(summary) = &app.summary else { return Line::from(" memsampler") };
    let seconds = summary.length / SECOND;
    let state = if app.is_paused() { "PAUSED (still recording) at" } else { "live" };
    let clock = format!(" {state} {}:{:02}:{:02} ", seconds / 3600, seconds / 60 % 60, seconds % 60);
    let rss = summary.rss.as_ref().map(|rss| format!("  {} {}", rss.name, units::size(rss.now.resident)));
    let rss = rss.unwrap_or_default();
    let others = summary.processes.len().saturating_sub(1);
    let others = if others > 0 { format!(" and {} more", units::count(others)) } else { String::new() };
    let runtime = if summary.runtime.is_empty() { String::new() } else { format!("  {}", summary.runtime) };
    let who = vec![format!(" {}", summary.comm).bold(), format!("  pid {}{others}{runtime}{rss}", summary.pid).into()];
    let clock = if app.is_paused() { clock.bold().yellow() } else { clock.into() };
    layout.justify(who, clock).reversed()
}

fn keys(app: &App, layout: Layout, position: String) -> Line<'static> {
    let pause = ("p", if app.is_paused() { "resume" } else { "pause" });
    let mut keys = match app.page {
        Page::Overview => {
            let pages = [("Enter", "stacks"), ("f", "findings"), ("c", "contents")];
            [&[("Tab", "metric")], &pages[..], &[("o", "sort"), pause, ("s", "save")]].concat()
        }
        Page::Contents => vec![("Enter", "holders"), ("Esc", "back"), pause],
        _ => vec![("Esc", "back"), pause],
    };
    if app.page == Page::Overview && app.has_processes() {
        keys.insert(0, ("a", "processes"));
    }
    // The last keys are the first to go from a narrow line, and the way out of a pause must stay.
    keys.sort_by_key(|&key| key != ("p", "resume"));
    keys.extend([("?", "help"), ("q", "quit")]);
    let available = layout.width.saturating_sub(position.len());
    while keys.len() > 2 && keys.iter().map(|(key, what)| key.len() + what.len() + 3).sum::<usize>() > available {
        keys.remove(keys.len() - 3);
    }

    let spans = keys.into_iter().flat_map(|(key, what)| [format!(" {key}").bold().cyan(), format!(" {what} ").into()]);
    layout.justify(spans.collect(), position.dim())
}

/// The end of a long name stays in sight, since that is where the typing goes.
fn prompt(name: &str, layout: Layout) -> Line<'static> {
    let hint = if layout.width >= 70 { "Enter saves, Esc cancels " } else { "" };
    let name = text::tail(&printable(name), layout.width.saturating_sub(hint.len() + 12)).to_owned();
    layout.justify(vec![" save as: ".bold().cyan(), name.into(), "_".bold()], hint.dim())
}

/// Returns warnings about what makes the numbers on the screen unreliable right now.
fn quality_warnings(summary: &Summary) -> impl Iterator<Item = String> + use<> {
    let lost = format!("{} events or stacks were lost for want of room", units::count(summary.lost));
    let unread = format!("unknown holds {} of malloc's that could not be read", units::size(summary.unread));
    let is_much = summary.rss.as_ref().is_some_and(|rss| summary.unread > rss.now.resident / 50);
    [(summary.lost > 0).then_some(lost), is_much.then_some(unread)].into_iter().flatten()
}

/// Shows the outcome of a save, or else the most pressing warning.
fn messages(app: &App, layout: Layout, rows: usize) -> Lines {
    let quality_warnings: Vec<String> = app.summary.iter().flat_map(quality_warnings).collect();
    let count = app.warnings.len() + quality_warnings.len();
    let (lead, message, style) = match (&app.notice, quality_warnings.first().or(app.warnings.last())) {
        (Some(Ok(done)), _) => (" ".to_owned(), done, Style::new().green()),
        (Some(Err(error)), _) => (" error: ".to_owned(), error, Style::new().red()),
        (None, Some(warning)) if app.page == Page::Overview => {
            (format!(" w: {}: ", units::plural(count, "warning")), warning, Style::new().yellow())
        }
        (None, _) => return Vec::new(),
    };
    layout.paragraph(Span::styled(lead, style.bold()), message, style, if app.notice.is_some() { 3 } else { rows })
}

fn document(app: &App, summary: &Summary, layout: Layout) -> Lines {
    match app.page {
        Page::Stacks => culprits::stacks(app, summary, layout),
        Page::Findings => findings::in_full(summary, layout),
        Page::Holders => contents::holders(app, layout),
        Page::Processes => processes::table(summary, layout, usize::MAX),
        Page::Warnings => findings::warnings(&app.warnings, summary, layout),
        Page::Help | Page::Overview | Page::Contents => help::help(layout),
    }
}

/// Returns the visible lines of the page, and a text that says where in the page they are.
fn page(app: &mut App, layout: Layout, height: usize) -> (Lines, String) {
    let Some(summary) = &app.summary else { return (vec![" waiting for the first census...".into()], String::new()) };
    if app.page == Page::Overview {
        let (lines, rows) = overview::overview(app, summary, layout, height);
        app.table.first_row = rows.start;
        app.page_length = rows.len();
        return (lines, String::new());
    }
    if app.page == Page::Contents {
        let (lines, rows) = contents::types(app, layout, height);
        app.types.first_row = rows.start;
        app.page_length = rows.len();
        return (lines, String::new());
    }
    let lines = document(app, summary, layout);
    let last_start = lines.len().saturating_sub(height);
    app.first_line = app.first_line.min(last_start);
    app.page_length = height;
    let position = format!("lines {}-{} of {} ", app.first_line + 1, app.first_line + height, lines.len());
    (lines.into_iter().skip(app.first_line).collect(), if last_start > 0 { position } else { String::new() })
}

pub(crate) fn render(app: &mut App, area: Rect) -> Buffer {
    let layout = Layout { width: area.width.into(), unicode: app.look.unicode };
    let height = usize::from(area.height);
    let has_keys = height >= MIN_HEIGHT_FOR_KEYS || app.prompt.is_some();
    let has_messages = height >= 2 * MIN_HEIGHT_FOR_KEYS || app.notice.is_some();
    let mut footer = if has_messages { messages(app, layout, if height >= 40 { 2 } else { 1 }) } else { Vec::new() };
    let page_height = height.saturating_sub(1 + footer.len() + usize::from(has_keys));
    let (mut lines, position) = page(app, layout, page_height);
    lines.resize(page_height, Line::default());
    footer.extend(
        has_keys.then(|| app.prompt.as_ref().map_or_else(|| keys(app, layout, position), |name| prompt(name, layout))),
    );

    let mut buffer = Buffer::empty(area);
    for (y, line) in (0..area.height).zip([title(app, layout)].into_iter().chain(lines).chain(footer)) {
        buffer.set_style(Rect::new(0, y, area.width, 1), line.style);
        buffer.set_line(0, y, &layout.fit(line), area.width);
    }
    if !app.look.color {
        buffer.set_style(area, Style::reset());
    }
    buffer
}
