//! What changed, for people.

use memsampler_recording::schema::{Metric, Owner};

use super::page::{Page, Style};
use super::stacks::{self, INDENT};
use crate::culprit::{Blame, Group};
use crate::diff::{Change, Comparison, Diff};
use crate::doubts::distinct;
use crate::escape::printable;
use crate::{metric_name, metrics, units};

/// An owner whose memory changed by less is left out.
const NEGLIGIBLE: u64 = 256 << 10;

pub(crate) fn report(diff: &Diff<'_>, style: Style) -> String {
    let mut page = Page { style, text: String::new() };
    let comparison = diff.compare(diff.metric());
    page.line(&style.bold(&printable(&comparison.headline())));
    page.line("");
    page.line(&format!("before  {}", printable(&super::subject(&diff.before))));
    page.line(&format!("after   {}", printable(&super::subject(&diff.after))));
    section(&mut page, diff, &comparison, 6);

    let mut doubts = diff.notes(diff.metric());
    if diff.after.query.metric.is_none() {
        let is_extra =
            |metric: &Metric| matches!(metric, Metric::GcAlloc | Metric::GcLive | Metric::Events | Metric::Cpu);
        for metric in diff.metrics().filter(is_extra).filter(|&metric| metric != diff.metric()) {
            section(&mut page, diff, &diff.compare(metric), 2);
            doubts.extend(diff.notes(metric));
        }
        owners(&mut page, diff);
    }
    page.line("");
    distinct(doubts).iter().for_each(|doubt| page.paragraph("Note: ", &format!("{doubt}.")));
    format!("{}\n", page.text.trim_end())
}

fn section(page: &mut Page, diff: &Diff<'_>, comparison: &Comparison, limit: usize) {
    page.heading(metric_name(comparison.metric), &comparison.describe(comparison.total()));
    if let Some((mut groups, key)) = comparison.groups().zip(diff.after.query.group_by.as_deref()) {
        groups.retain(|(_, change)| comparison.is_real(*change));
        let changes: Vec<Change> = groups.iter().map(|(_, change)| *change).collect();
        return ranking(page, comparison, &changes, 2 * limit, "other group", |page, index| {
            (format!("  {} {}", printable(key), page.style.bold(&printable(groups[index].0))), None)
        });
    }
    let culprits = comparison.culprits();
    let changes: Vec<Change> = culprits.iter().map(|culprit| culprit.change).collect();
    ranking(page, comparison, &changes, limit, "other place", |page, index| {
        let example = culprits[index].example;
        let blame = Blame::of(&comparison.tables, example.stack);
        let later = comparison.later_stack(&culprits[index], diff.after.tables);
        let title = stacks::title(page, &blame, later.and_then(|stack| Blame::of(diff.after.tables, stack).source()));
        let subject = printable(blame.subject().unwrap_or_default());
        let title = match comparison.metric {
            Metric::GcLive if blame.subject() == Some(blame.culprit()) => {
                format!("  {subject}  in {}", printable(blame.note().unwrap_or_default()))
            }
            Metric::GcLive => {
                format!("  {subject}  in {}  {}", title.trim_start(), printable(blame.note().unwrap_or_default()))
            }
            Metric::Events => format!("  {subject}  in {}", title.trim_start()),
            _ => title,
        };
        (title, Some(example.stack))
    });
}

/// Shows the largest growth and the largest shrinking among `changes`, which are in that order, and sums up the rest.
/// `describe` gives one's title and stack.
fn ranking(
    page: &mut Page,
    comparison: &Comparison,
    changes: &[Change],
    limit: usize,
    noun: &str,
    describe: impl Fn(&Page, usize) -> (String, Option<u32>),
) {
    let least = changes.iter().map(|change| change.delta().unsigned_abs()).max().unwrap_or(0) / 100;
    let matters = |sign: i64| move |&index: &usize| changes[index].delta().saturating_mul(sign) > least as i64;
    let grown = (0..changes.len()).take(limit).take_while(matters(1));
    let shown: Vec<usize> = grown.chain((0..changes.len()).rev().take(limit / 2).take_while(matters(-1))).collect();
    for &index in &shown {
        let change = changes[index];
        let (title, stack) = describe(page, index);
        let details = page.style.dim(&details(comparison, change));
        page.line(&format!("{:>11}      {title}{details}", comparison.signed(change.delta())));
        match stack {
            Some(stack) if comparison.metric == Metric::GcLive => super::heap::through(page, &comparison.tables, stack),
            Some(stack) => stacks::path(page, INDENT, &comparison.tables, &Group::of_stack(stack)),
            None => {}
        }
    }
    let real = changes.iter().copied().collect::<Change>().delta();
    let mut sum_up = |delta: i64, words: &str| {
        page.line(&page.style.dim(&format!("{:>11}        {words}", comparison.signed(delta))));
    };
    if changes.len() > shown.len() {
        let rest = real.saturating_sub(shown.iter().map(|&index| changes[index]).collect::<Change>().delta());
        sum_up(rest, &format!("in {}", units::plural(changes.len() - shown.len(), noun)));
    }
    let noise = comparison.total().delta().saturating_sub(real);
    if noise != 0 && comparison.is_real(comparison.total()) {
        sum_up(noise, "elsewhere, and nowhere more than sampling noise");
    }
}

fn details(comparison: &Comparison, change: Change) -> String {
    let sum = change.as_sum();
    let mut facts = vec![comparison.span(change)];
    if sum.objects() != 0 && !metrics::is_count(comparison.metric) {
        let plural = if sum.objects().unsigned_abs() == 1 { "" } else { "s" };
        let noun = metrics::object_noun(comparison.metric);
        facts.push(format!("{} {noun}{plural}", units::count_change(sum.objects())));
    }
    facts
        .extend(sum.is_estimate().then(|| format!("+/-{}", metrics::quantity(comparison.metric, sum.margin() as i64))));
    format!("  ({})", facts.join(", "))
}

fn owners(page: &mut Page, diff: &Diff<'_>) {
    let Some((before, after)) = diff.before.ledgers().last().zip(diff.after.ledgers().last()) else { return };
    let row =
        |name: &str, [before, after, change]: [String; 3]| format!("{name:<16}{before:>11}{after:>11}{change:>11}");
    let delta = |before: u64, after: u64| (after as i64).saturating_sub(before as i64);
    let cells = |before, after| [units::size(before), units::size(after), units::change(delta(before, after))];
    page.line("");
    page.line(&page.style.bold(&row("resident", ["before", "after", "change"].map(str::to_owned))));
    let mut owners = Owner::ALL.map(|owner| (owner, before.holding(owner).resident, after.holding(owner).resident));
    owners.sort_by_key(|&(_, before, after)| std::cmp::Reverse(delta(before, after)));
    for (owner, before, after) in owners.into_iter().filter(|(_, before, after)| before.abs_diff(*after) >= NEGLIGIBLE)
    {
        page.line(&row(&format!("  {}", owner.name()), cells(before, after)));
    }
    page.line(&page.style.bold(&row("  RSS", cells(before.rss, after.rss))));
}
