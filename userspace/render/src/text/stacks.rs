//! The table of culprits.

use memsampler_analysis::culprit::Attribution;
use memsampler_analysis::groups::{self, Group};
use memsampler_analysis::metrics::{amount, details};
use memsampler_analysis::rows::{self, Row, Sum};
use memsampler_analysis::{View, printable, relevance};
use memsampler_facts::units;
use memsampler_recording::Tables;
use memsampler_recording::schema::{Label, Metric};

use super::page::Page;
use crate::outline::outline;

pub(super) const INDENT: &str = "                  ";
/// Under `--group-by`.
const MAX_GROUPS: usize = 12;

/// How much of each group's stack to show.
#[derive(Clone, Copy)]
pub(super) enum Detail<'a> {
    Whole,
    /// Two lines, except for these culprits, whose lines stand further up.
    Brief(&'a [&'a str]),
}

/// Shows the first `limit` culprits that matter, or else the groups of `--group-by`.
pub(super) fn table(
    page: &mut Page,
    view: &View<'_>,
    metric: Metric,
    rows: Vec<Row>,
    limit: usize,
    detail: Detail<'_>,
) {
    if by_group(page, view, metric, &rows) {
        return;
    }
    let groups = match detail {
        Detail::Whole => view.lasting_culprits(metric, rows),
        // These must agree with the findings above them.
        Detail::Brief(_) => view.culprits(metric, rows),
    };
    ranking(page, metric, groups.iter().map(|group| (group, group.sum)), limit, "other place", |page, lead, group| {
        let attribution = group.attribution(view.tables);
        // An event without a stack is its own culprit.
        let event = attribution.subject().filter(|&event| metric == Metric::Events && event != attribution.culprit());
        let event = event.map(|event| format!("  {}  in ", printable(event))).unwrap_or_default();
        let culprit = title(page, &attribution, group.place(view.tables));
        let culprit = if event.is_empty() { &culprit } else { culprit.trim_start() };
        page.line(&format!("{lead}{event}{culprit}{}", page.style.dim(&details(metric, group.sum))));
        if metric == Metric::GcAlloc {
            shares(page, view, &format!("{INDENT} types "), &group.rows, "type");
            shares(page, view, &format!("{INDENT} heaps "), &group.rows, "heap");
        }
        if group.rows.iter().any(|row| view.label_of(row, Label::SPAN).is_some()) {
            shares(page, view, &format!("{INDENT} spans "), &group.rows, Label::SPAN);
        }
        match detail {
            Detail::Whole => {
                let lines = outline(view.tables, group.stack(), page.style);
                let below_subject = lines.iter().skip(usize::from(attribution.subject().is_some()));
                for line in below_subject {
                    page.line(&format!("{INDENT}   {line}"));
                }
            }
            Detail::Brief(shown) if shown.contains(&attribution.culprit()) => {}
            Detail::Brief(_) => path(page, INDENT, view.tables, group),
        }
    });
}

/// Calls `show` with the amount and share of each of the first items that matter, and sums up the rest.
pub(super) fn ranking<T>(
    page: &mut Page,
    metric: Metric,
    items: impl Iterator<Item = (T, Sum)> + Clone,
    limit: usize,
    noun: &str,
    mut show: impl FnMut(&mut Page, &str, T),
) {
    let total = items.clone().map(|(_, sum)| sum).collect::<Sum>().value;
    let shown = relevance::leading_count(metric, items.clone().map(|(_, sum)| sum), total, limit);
    for (item, sum) in items.clone().take(shown) {
        let share = 100.0 * sum.value as f64 / total.max(1) as f64;
        show(page, &format!("{:>11} {share:>3.0}% ", amount(metric, sum)), item);
    }
    let rest: Sum = items.clone().skip(shown).map(|(_, sum)| sum).collect();
    if rest.value > 0 {
        let others = units::plural(items.count() - shown, noun);
        page.line(&page.style.dim(&format!("{:>11}        in {others}", amount(metric, rest))));
    }
}

/// Shows the groups of `--group-by` with their largest culprits, and says whether it was given.
pub(super) fn by_group(page: &mut Page, view: &View<'_>, metric: Metric, rows: &[Row]) -> bool {
    let Some((groups, key)) = view.grouped(rows).zip(view.query.group_by.as_deref()) else { return false };
    let items = groups.iter().map(|part| (part, part.1.sum));
    ranking(page, metric, items, MAX_GROUPS, "other group", |page, lead, (name, group)| {
        let name = page.style.bold(&printable(name));
        let details = page.style.dim(&details(metric, group.sum));
        page.line(&format!("{lead}  {} {name}{details}", printable(key)));
        let culprits = groups::by_culprit(view.tables, group.rows.iter().copied());
        for culprit in culprits.iter().take(2).filter(|culprit| relevance::is_major_part(culprit.sum, group.sum)) {
            let title = title(page, &Attribution::of(view.tables, culprit.stack()), culprit.place(view.tables));
            page.line(&format!("{INDENT}{:>11} {title}", amount(metric, culprit.sum)));
        }
    });
    true
}

/// The culprit, marked if it is the user's own, with its place in the source.
pub(super) fn title(page: &Page, attribution: &Attribution<'_>, place: Option<String>) -> String {
    let name = printable(attribution.culprit());
    let name = if attribution.is_own() { page.style.bold(&format!("> {name}")) } else { format!("  {name}") };
    place.map_or(name.clone(), |source| format!("{name}  {}", printable(&source)))
}

/// A line with the largest shares of `rows` by the label `key`.
pub(super) fn shares(page: &mut Page, view: &View<'_>, lead: &str, rows: &[Row], key: &str) {
    let parts = view.by_label(rows, key);
    let total = rows::total(rows);
    let shown =
        parts.iter().take(4).filter_map(|(name, group)| Some((name, relevance::notable_percent(group.sum, total)?)));
    let mut pieces: Vec<String> = shown.map(|(name, percent)| format!("{name} {percent:.0}%")).collect();
    pieces.extend((parts.len() > pieces.len()).then(|| format!("{} more", units::count(parts.len() - pieces.len()))));
    page.list(lead, &pieces);
}

/// Puts `...` for the steps before the last `tail`, until they fit in `columns` or are three.
fn elide<'a, T: AsRef<str> + From<&'a str>>(steps: &mut Vec<T>, tail: usize, columns: usize) {
    const SEPARATOR: usize = " > ".len();
    let width = |step: &T| step.as_ref().len() + SEPARATOR;
    let mut length = steps.iter().map(width).sum::<usize>().saturating_sub(SEPARATOR);
    if steps.len() <= 3 || length <= columns {
        return;
    }
    let mark = T::from("...");
    let end = steps.len() - tail;
    let mut kept = end - 2;
    length = length + width(&mark) - steps[kept..end].iter().map(width).sum::<usize>();
    while kept + 1 + tail > 3 && length > columns {
        kept -= 1;
        length -= width(&steps[kept]);
    }
    steps.splice(kept..end, [mark]);
}

/// Two lines: what the culprit called, and who called it.
pub(super) fn path(page: &mut Page, indent: &str, tables: &Tables, group: &Group) {
    let attribution = group.attribution(tables);
    let columns = page.style.width.saturating_sub(indent.len() + " calls ".len());
    let mut calls = attribution.calls();
    elide(&mut calls, 1, columns);
    if !calls.is_empty() {
        page.line(&page.style.dim(&format!("{indent} calls {}", printable(&calls.join(" > ")))));
    }

    let callers = attribution.callers();
    let repeated =
        |&(name, times): &(&str, usize)| if times > 1 { format!("{name} (x{times})") } else { name.to_owned() };
    let mut from: Vec<String> = callers.iter().map(repeated).collect();
    // The user's own callers are worth a second line.
    elide(&mut from, 0, (columns * if attribution.is_own() { 2 } else { 1 }).saturating_sub(30));
    if !from.is_empty() {
        let others = relevance::share_of_other_callers(tables, group);
        let others = others.map(|share| format!("(and {:.0}% from other callers)", 100.0 * share));
        let steps = from.iter().enumerate().map(|(index, name)| format!("{}{name}", if index > 0 { "< " } else { "" }));
        page.wrap(&format!("{indent} from  "), steps.chain(others));
        return;
    }
    let thread =
        group.rows.first().and_then(|row| tables.labels(row.labels).iter().find(|label| label.key == "thread"));
    if let Some(thread) = thread.filter(|_| !attribution.is_own()) {
        page.line(&format!("{indent} on    thread {}", printable(&thread.text)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_as_many_steps_as_fit() {
        let elided = |count: usize, tail, columns| {
            let mut steps: Vec<String> = (0..count).map(|step| format!("s{step}")).collect();
            elide(&mut steps, tail, columns);
            steps.join(" > ")
        };
        assert_eq!(elided(5, 1, 22), "s0 > s1 > s2 > s3 > s4");
        assert_eq!(elided(5, 1, 21), "s0 > s1 > ... > s4");
        assert_eq!(elided(5, 1, 17), "s0 > ... > s4");
        assert_eq!(elided(3, 1, 0), "s0 > s1 > s2");
        assert_eq!(elided(100_000, 0, 18), "s0 > s1 > s2 > ...");
        assert_eq!(elided(4, 0, 0), "s0 > s1 > ...");
    }
}
