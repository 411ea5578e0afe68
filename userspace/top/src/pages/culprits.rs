//! The table of culprits, and the stacks of one.

use std::ops::Range;

use memsampler_analysis::metric_name;
use memsampler_analysis::summary::{Culprit, Order, Stack, Summary};
use memsampler_facts::units;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::text::{self, Layout, Lines};
use crate::app::App;

/// The shown metric is in brackets, and as many of its neighbours as fit are beside it.
fn tabs(summary: &Summary, layout: Layout) -> Line<'static> {
    let shown = summary.culprits.metric;
    let tab = |&metric| match metric_name(metric) {
        name if metric == shown => format!("[{name}]").bold().cyan(),
        name => format!(" {name} ").dim(),
    };
    let tabs: Vec<Span<'static>> = summary.metrics.iter().map(tab).collect();
    let place = summary.metrics.iter().position(|&metric| metric == shown).unwrap_or(0);
    let mut visible = 0..tabs.len();
    while visible.len() > 1 && tabs[visible.clone()].iter().map(Span::width).sum::<usize>() + 6 > layout.width {
        if visible.end > place + 2 || visible.start == place { visible.end -= 1 } else { visible.start += 1 }
    }
    let [before, after] =
        [(visible.start > 0, "<"), (visible.end < tabs.len(), ">")].map(|(is_cut, mark)| is_cut.then(|| mark.dim()));
    layout.rule(before.into_iter().chain(tabs[visible].iter().cloned()).chain(after).collect())
}

/// Formats the numeric columns that fit the width.
fn numbers(summary: &Summary, layout: Layout, [amount, share, rate, count]: [&str; 4]) -> [String; 3] {
    let has_count = summary.culprits.listed.iter().any(|culprit| culprit.objects > 0)
        && (layout.width >= 100 || summary.culprits.order == Order::Count);
    let share = if layout.width >= 60 { format!("{share:>6}") } else { String::new() };
    let rate = if layout.width >= 50 { format!("{rate:>12}") } else { String::new() };
    [format!("{amount:>10}{share}"), rate, if has_count { format!("{count:>11}") } else { String::new() }]
}

pub(super) fn heading(summary: &Summary, layout: Layout) -> Lines {
    let culprits = &summary.culprits;
    let places = match units::plural(culprits.count, "place") {
        places if culprits.count > culprits.listed.len() => format!(" first {} of {places} ", culprits.listed.len()),
        places => format!(" {places} "),
    };
    let filtered = if culprits.is_filtered { " (filtered)" } else { "" };
    let total =
        vec![format!("  {}", culprits.total).bold(), filtered.yellow(), format!(" {}", culprits.meaning).into()];
    let mark =
        |order, name| if order == culprits.order { format!("{}{name}", layout.symbol("▼", "v ")) } else { name };
    let [size, rate, count, name] =
        [(Order::Size, "amount"), (Order::Growth, "per second"), (Order::Count, "count"), (Order::Name, &culprits.key)]
            .map(|(order, name)| mark(order, name.to_owned()));
    let columns = numbers(summary, layout, [&size, "share", &rate, &count]).concat();
    let total = if layout.width >= 70 { layout.justify(total, places.dim()) } else { total.into() };
    vec![tabs(summary, layout), total, format!(" {columns}    {name}").bold().into()]
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub(super) fn rows(summary: &Summary, layout: Layout, rows: Range<usize>, selected: usize) -> Lines {
    let row = |(index, culprit): (usize, &Culprit)| {
        let texts = [&culprit.amount, &percent(culprit.share), &culprit.rate, &units::count(culprit.objects)];
        let [size, rate, count] = numbers(summary, layout, texts.map(String::as_str));
        let name = if culprit.is_own {
            format!("  > {}", culprit.name).bold()
        } else {
            format!("    {}", culprit.name).into()
        };
        let cursor = if index == selected { layout.symbol("▶", "*") } else { " " };
        let rate = if culprit.is_growing { rate.yellow() } else { rate.into() };
        let mut line = Line::from(vec![cursor.into(), size.into(), rate, count.into(), name]);
        if line.width() + 12 < layout.width {
            line.push_span(format!("  {}", culprit.calls).dim());
        }
        if index == selected { text::selected(line) } else { line }
    };
    let listed = &summary.culprits.listed;
    let none = listed.is_empty().then(|| "  Nothing since the attach.".dim().into());
    listed.iter().enumerate().skip(rows.start).take(rows.len()).map(row).chain(none).collect()
}

fn one_stack(lead: String, stack: &Stack, layout: Layout) -> Lines {
    let threads = match &stack.threads[..] {
        [] => String::new(),
        [one] => format!(", on thread {one}"),
        several => format!(", on threads {}", several.join(", ")),
    };
    let heading =
        layout.rule(vec![lead.bold(), format!("  {} ({}){threads}", stack.amount, percent(stack.share)).into()]);
    [vec![heading], layout.outline(&stack.lines)].concat()
}

pub(super) fn largest_stack(culprit: &Culprit, layout: Layout) -> Lines {
    culprit.stacks.first().map(|stack| one_stack("its largest stack".to_owned(), stack, layout)).unwrap_or_default()
}

/// The page of the chosen culprit, which stays though the culprit may have left the list.
pub(super) fn stacks(app: &App, summary: &Summary, layout: Layout) -> Lines {
    let listed = app.chosen_row().and_then(|row| app.culprits().get(row));
    let Some(culprit) = listed.or(app.chosen.as_ref()) else { return Vec::new() };
    let mut lines = layout.paragraph(" ".into(), &culprit.name, Style::new().bold().cyan(), usize::MAX);
    let Culprit { amount, rate, details, .. } = culprit;
    let metric = metric_name(summary.culprits.metric);
    let meaning = summary.culprits.meaning;
    lines.extend(layout.prose(" ", &format!("{amount} {meaning} {details}")));
    lines.extend(layout.prose(" ", &format!("{} of {metric}, {rate} per second", percent(culprit.share))));
    lines.extend(
        listed.is_none().then(|| " It has left the list; this is how it was when you chose it.".yellow().into()),
    );
    for (index, stack) in culprit.stacks.iter().enumerate() {
        lines.push(Line::default());
        lines.extend(one_stack(format!("stack {} of {}", index + 1, culprit.stacks.len()), stack, layout));
    }
    let rest = 1.0 - culprit.stacks.iter().map(|stack| stack.share).sum::<f64>();
    if rest >= 0.005 {
        lines.extend([Line::default(), format!(" {} is in smaller stacks.", percent(rest)).dim().into()]);
    }
    lines
}
