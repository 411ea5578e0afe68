//! What changed, for people.

use memsampler_analysis::context::delta;
use memsampler_analysis::culprit::Attribution;
use memsampler_analysis::descriptions::subject;
use memsampler_analysis::diff::{Change, Comparison};
use memsampler_analysis::groups::Group;
use memsampler_analysis::notes::distinct;
use memsampler_analysis::{Diff, metric_name, metrics, printable, relevance};
use memsampler_facts::units;
use memsampler_recording::schema::Metric;

use super::page::Page;
use super::stacks::{self, INDENT};
use crate::style::Style;

pub(crate) fn report(diff: &Diff<'_>, style: Style) -> String {
    let mut page = Page { style, text: String::new() };
    let comparison = diff.compare(diff.metric());
    page.line(&style.bold(&printable(&comparison.headline())));
    page.line("");
    page.line(&format!("before  {}", printable(&subject(&diff.before))));
    page.line(&format!("after   {}", printable(&subject(&diff.after))));
    section(&mut page, diff, &comparison, 6);

    let mut notes = diff.notes(diff.metric());
    if diff.after.query.metric.is_none() {
        for metric in diff.secondary_metrics() {
            section(&mut page, diff, &diff.compare(metric), 2);
            notes.extend(diff.notes(metric));
        }
        super::contents::diff(&mut page, diff);
        owners(&mut page, diff);
    }
    page.line("");
    for note in distinct(notes) {
        page.paragraph("Note: ", &format!("{note}."));
    }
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
        let attribution = Attribution::of(&comparison.tables, example.stack);
        let later = comparison.later_stack(&culprits[index], diff.after.tables);
        let title = stacks::title(
            page,
            &attribution,
            later.and_then(|stack| Attribution::of(diff.after.tables, stack).source()),
        );
        let subject = printable(attribution.subject().unwrap_or_default());
        let title = match comparison.metric {
            Metric::GcLive if attribution.subject() == Some(attribution.culprit()) => {
                format!("  {subject}  in {}", printable(attribution.note().unwrap_or_default()))
            }
            Metric::GcLive => {
                format!("  {subject}  in {}  {}", title.trim_start(), printable(attribution.note().unwrap_or_default()))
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
    let shown = relevance::leading_changes(changes, limit);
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
    let mut facts = vec![comparison.before_and_after(change)];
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
    let cells = |before, after| [units::size(before), units::size(after), units::change(delta(before, after))];
    page.line("");
    page.line(&page.style.bold(&row("resident", ["before", "after", "change"].map(str::to_owned))));
    for owner in relevance::changed_owners(before, after) {
        let cells = cells(before.holding(owner).resident, after.holding(owner).resident);
        page.line(&row(&format!("  {}", owner.name()), cells));
    }
    page.line(&page.style.bold(&row("  RSS", cells(before.rss, after.rss))));
}
