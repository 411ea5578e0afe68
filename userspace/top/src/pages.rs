//! Turns the state into cells: a title, one page, and the keys.

mod culprits;
mod findings;
mod help;
mod ledger;
mod overview;
mod text;

use memsampler_facts::SECOND;
use memsampler_views::summary::Summary;
use memsampler_views::{printable, units};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use crate::app::{App, Page};
use text::{Lines, Pen};

/// With fewer rows, all of them go to the page.
const ROOM_FOR_KEYS: usize = 6;

fn title(app: &App, pen: Pen) -> Line<'static> {
    let Some(summary) = &app.summary else { return Line::from(" memsampler") };
    let seconds = summary.length / SECOND;
    let state = if app.is_paused() { "PAUSED (still recording) at" } else { "live" };
    let clock = format!(" {state} {}:{:02}:{:02} ", seconds / 3600, seconds / 60 % 60, seconds % 60);
    let rss = summary.rss.as_ref().map(|rss| format!("  RSS {}", units::size(rss.now.resident))).unwrap_or_default();
    let runtime = if summary.runtime.is_empty() { String::new() } else { format!("  {}", summary.runtime) };
    let who = vec![format!(" {}", summary.comm).bold(), format!("  pid {}{runtime}{rss}", summary.pid).into()];
    let clock = if app.is_paused() { clock.bold().yellow() } else { clock.into() };
    pen.apart(who, clock).reversed()
}

fn keys(app: &App, pen: Pen, position: String) -> Line<'static> {
    let pause = ("p", if app.is_paused() { "resume" } else { "pause" });
    let overview = [("Tab", "metric"), ("o", "sort"), ("Enter", "stacks"), ("f", "findings"), pause, ("s", "save")];
    let mut keys = if app.page == Page::Overview { overview.to_vec() } else { vec![("Esc", "back"), pause] };
    keys.extend([("?", "help"), ("q", "quit")]);
    let room = pen.width.saturating_sub(position.len());
    while keys.len() > 2 && keys.iter().map(|(key, what)| key.len() + what.len() + 3).sum::<usize>() > room {
        keys.remove(keys.len() - 3);
    }

    let spans = keys.into_iter().flat_map(|(key, what)| [format!(" {key}").bold().cyan(), format!(" {what} ").into()]);
    pen.apart(spans.collect(), position.dim())
}

/// The end of a long name stays in sight, since that is where the typing goes.
fn prompt(name: &str, pen: Pen) -> Line<'static> {
    let hint = if pen.width >= 70 { "Enter saves, Esc cancels " } else { "" };
    let name = text::tail(&printable(name), pen.width.saturating_sub(hint.len() + 12)).to_owned();
    pen.apart(vec![" save as: ".bold().cyan(), name.into(), "_".bold()], hint.dim())
}

/// What makes the numbers on the screen doubtful right now.
fn doubts(summary: &Summary) -> impl Iterator<Item = String> + use<> {
    let lost = format!("{} events or stacks were lost for want of room", units::count(summary.lost));
    let unread = format!("unknown holds {} of malloc's that could not be read", units::size(summary.unread));
    let is_much = summary.rss.as_ref().is_some_and(|rss| summary.unread > rss.now.resident / 50);
    [(summary.lost > 0).then_some(lost), is_much.then_some(unread)].into_iter().flatten()
}

/// The outcome of a save, or else the most pressing warning.
fn messages(app: &App, pen: Pen, rows: usize) -> Lines {
    let doubts: Vec<String> = app.summary.iter().flat_map(doubts).collect();
    let count = app.warnings.len() + doubts.len();
    let (lead, message, style) = match (&app.notice, doubts.first().or(app.warnings.last())) {
        (Some(Ok(done)), _) => (" ".to_owned(), done, Style::new().green()),
        (Some(Err(error)), _) => (" error: ".to_owned(), error, Style::new().red()),
        (None, Some(warning)) if app.page == Page::Overview => {
            (format!(" w: {}: ", units::plural(count, "warning")), warning, Style::new().yellow())
        }
        (None, _) => return Vec::new(),
    };
    pen.paragraph(Span::styled(lead, style.bold()), message, style, if app.notice.is_some() { 3 } else { rows })
}

fn document(app: &App, summary: &Summary, pen: Pen) -> Lines {
    match app.page {
        Page::Stacks => culprits::stacks(app, summary, pen),
        Page::Findings => findings::in_full(summary, pen),
        Page::Warnings => findings::warnings(&app.warnings, summary, pen),
        Page::Help | Page::Overview => help::help(pen),
    }
}

/// The visible lines of the page, and where in it they are.
fn page(app: &mut App, pen: Pen, height: usize) -> (Lines, String) {
    let Some(summary) = &app.summary else { return (vec![" waiting for the first census...".into()], String::new()) };
    if app.page == Page::Overview {
        let (lines, rows) = overview::overview(app, summary, pen, height);
        app.first_row = rows.start;
        app.page_length = rows.len();
        return (lines, String::new());
    }
    let lines = document(app, summary, pen);
    let last_start = lines.len().saturating_sub(height);
    app.first_line = app.first_line.min(last_start);
    app.page_length = height;
    let position = format!("lines {}-{} of {} ", app.first_line + 1, app.first_line + height, lines.len());
    (lines.into_iter().skip(app.first_line).collect(), if last_start > 0 { position } else { String::new() })
}

pub(crate) fn render(app: &mut App, area: Rect) -> Buffer {
    let pen = Pen { width: area.width.into(), unicode: app.look.unicode };
    let height = usize::from(area.height);
    let has_keys = height >= ROOM_FOR_KEYS || app.prompt.is_some();
    let has_messages = height >= 2 * ROOM_FOR_KEYS || app.notice.is_some();
    let mut footer = if has_messages { messages(app, pen, if height >= 40 { 2 } else { 1 }) } else { Vec::new() };
    let page_height = height.saturating_sub(1 + footer.len() + usize::from(has_keys));
    let (mut lines, position) = page(app, pen, page_height);
    lines.resize(page_height, Line::default());
    footer.extend(
        has_keys.then(|| app.prompt.as_ref().map_or_else(|| keys(app, pen, position), |name| prompt(name, pen))),
    );

    let mut buffer = Buffer::empty(area);
    for (y, line) in (0..area.height).zip([title(app, pen)].into_iter().chain(lines).chain(footer)) {
        buffer.set_style(Rect::new(0, y, area.width, 1), line.style);
        buffer.set_line(0, y, &pen.fit(line), area.width);
    }
    if !app.look.color {
        buffer.set_style(area, Style::reset());
    }
    buffer
}
