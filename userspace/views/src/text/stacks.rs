//! The table of culprits.

use memsampler_recording::schema::Metric;

use super::page::Page;
use crate::culprit::{Blame, Group};
use crate::escape::printable;
use crate::view::{Sum, View};
use crate::{outline, units};

const INDENT: &str = "                  ";

/// A metric's value, marked when it is an estimate.
pub(super) fn amount(metric: Metric, sum: Sum) -> String {
    match metric {
        Metric::Cpu => units::count(sum.value),
        _ => format!("{}{}", if is_estimate(sum) { "~" } else { "" }, units::size(sum.value)),
    }
}

fn is_estimate(sum: Sum) -> bool {
    sum.margin() >= 1.0
}

/// How much of each group's stack to show.
#[derive(Clone, Copy)]
pub(super) enum Detail<'a> {
    Whole,
    /// Two lines, except for these culprits, whose lines stand further up.
    Brief(&'a [&'a str]),
}

/// Shows the first `limit` groups that matter.
pub(super) fn table(
    page: &mut Page,
    view: &View<'_>,
    metric: Metric,
    groups: &[Group],
    limit: usize,
    detail: Detail<'_>,
) {
    let total: Sum = groups.iter().map(|group| group.sum).collect();
    let shown = groups
        .iter()
        .take(limit)
        .take_while(|group| group.sum.value > 0 && group.sum.value >= total.value / 200)
        .count();
    for group in &groups[..shown] {
        let blame = Blame::of(view.tables, group.stack());
        let culprit = printable(blame.culprit());
        let culprit = if blame.is_own() { page.style.bold(&format!("> {culprit}")) } else { format!("  {culprit}") };
        let share = 100.0 * group.sum.value as f64 / total.value.max(1) as f64;
        page.line(&format!(
            "{:>11} {share:>3.0}% {culprit}{}",
            amount(metric, group.sum),
            page.style.dim(&details(group.sum))
        ));
        match detail {
            Detail::Whole => outline(view.tables, group.stack(), page.style)
                .iter()
                .for_each(|line| page.line(&format!("{INDENT}   {line}"))),
            Detail::Brief(shown) if shown.contains(&blame.culprit()) => {}
            Detail::Brief(_) => path(page, INDENT, view, group),
        }
    }
    let rest: Sum = groups[shown..].iter().map(|group| group.sum).collect();
    if rest.value > 0 {
        let places = units::plural(groups.len() - shown, "other place");
        page.line(&page.style.dim(&format!("{:>11}        in {places}", amount(metric, rest))));
    }
}

fn details(sum: Sum) -> String {
    match sum.objects() {
        0 => String::new(),
        blocks if is_estimate(sum) => {
            let margin = (100.0 * sum.margin() / sum.value.max(1) as f64).ceil();
            format!("  ({}, +/-{margin}%)", units::plural(blocks, "block"))
        }
        blocks => format!("  ({})", units::plural(blocks, "block")),
    }
}

/// Two lines: what the culprit called, and who called it.
pub(super) fn path(page: &mut Page, indent: &str, view: &View<'_>, group: &Group) {
    let blame = Blame::of(view.tables, group.stack());
    let room = page.style.width.saturating_sub(indent.len() + " calls ".len());
    let mut calls = blame.calls();
    while calls.len() > 3 && calls.join(" > ").len() > room {
        calls.remove(calls.len() - 2);
        let before_leaf = calls.len() - 2;
        calls[before_leaf] = "...";
    }
    if !calls.is_empty() {
        page.line(&page.style.dim(&format!("{indent} calls {}", printable(&calls.join(" > ")))));
    }

    let callers = blame.callers();
    let repeated =
        |&(name, times): &(&str, usize)| if times > 1 { format!("{name} (x{times})") } else { name.to_owned() };
    let mut from: Vec<String> = callers.iter().map(repeated).collect();
    // The user's own callers are worth a second line.
    while from.len() > 3 && from.join(" < ").len() > (room * if blame.is_own() { 2 } else { 1 }).saturating_sub(30) {
        from.truncate(from.len() - 2);
        from.push("...".to_owned());
    }
    let elsewhere = group.rows.iter().filter(|row| Blame::of(view.tables, row.stack).callers() != callers);
    let elsewhere = elsewhere.map(|row| row.sum).collect::<Sum>().value as f64 / group.sum.value.max(1) as f64;
    let others =
        if elsewhere >= 0.05 { format!("(and {:.0}% from other callers)", 100.0 * elsewhere) } else { String::new() };
    if !from.is_empty() {
        let steps = from.iter().enumerate().map(|(index, name)| format!("{}{name}", if index > 0 { "< " } else { "" }));
        page.wrap(&format!("{indent} from  "), steps.chain([others]));
    } else if let Some(thread) =
        group.rows.first().and_then(|row| view.label_of(row, "thread")).filter(|_| !blame.is_own())
    {
        page.line(&format!("{indent} on    thread {}", printable(thread)));
    }
}
