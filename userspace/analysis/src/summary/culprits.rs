//! Who is charged with one metric.

use std::cmp::Reverse;

use memsampler_facts::units;
use memsampler_recording::schema::Metric;
use rustc_hash::FxHashMap;

use super::owners::RATE_WINDOW;
use super::text::{clean, lines_of};
use crate::culprit::Attribution;
use crate::groups::{self, Group};
use crate::metrics::{amount, details};
use crate::rows::{Sum, rows_of};
use crate::view::View;

/// A culprit's further stacks are only counted.
const STACKS_READ: usize = 24;

/// Which culprits come first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Order {
    /// The largest.
    #[default]
    Size,
    /// Those that have recently grown fastest.
    Growth,
    /// Those with the most blocks or objects.
    Count,
    /// By the alphabet.
    Name,
}

/// One metric, by culprit. Amounts are written as in the text report, so an estimate begins with `~`.
#[derive(Debug, Clone)]
pub struct Culprits {
    /// The metric.
    pub metric: Metric,
    /// What it counts in this view.
    pub meaning: &'static str,
    /// The order of `listed`.
    pub order: Order,
    /// The sum of all, listed or not.
    pub total: String,
    /// The first in that order.
    pub listed: Vec<Culprit>,
    /// Whether the query leaves some stacks out.
    pub is_filtered: bool,
    /// What the rows are: `culprit`, or the key of `--group-by`.
    pub key: String,
    /// How many there are in all.
    pub count: usize,
}

/// The stacks that share the frame which a reader can act on.
#[derive(Debug, Clone)]
pub struct Culprit {
    /// That frame, or the group under `--group-by`.
    pub name: String,
    /// Whether it is the user's own code.
    pub is_own: bool,
    /// For its largest stack: the way to the leaf, the type or event, or under `--group-by` the culprit.
    pub calls: String,
    /// What it is charged with.
    pub amount: String,
    /// That as a fraction of the total.
    pub share: f64,
    /// Its recent change in a second.
    pub rate: String,
    /// Whether that is above zero.
    pub is_growing: bool,
    /// Its blocks or objects, or 0 if the metric has none.
    pub objects: i64,
    /// The count and the confidence interval, in words.
    pub details: String,
    /// Its largest stacks, largest first.
    pub stacks: Vec<Stack>,
}

/// One way to a culprit.
#[derive(Debug, Clone)]
pub struct Stack {
    /// What it is charged with.
    pub amount: String,
    /// That as a fraction of its culprit's.
    pub share: f64,
    /// The threads that took it.
    pub threads: Vec<String>,
    /// As [`crate::outline::lines`] gives them.
    pub lines: Vec<String>,
}

fn fraction(part: Sum, whole: Sum) -> f64 {
    part.value as f64 / whole.value.max(1) as f64
}

/// The change in a second for each stack and label set.
fn rates(view: &View<'_>, metric: Metric) -> FxHashMap<(u32, u32), f64> {
    let since = view.to.saturating_sub(RATE_WINDOW).max(view.from);
    let seconds = units::seconds(view.to.saturating_sub(since).max(1));
    let recent = view.intervals_until(view.to).filter(|interval| interval.end > since);
    let mut rates = FxHashMap::default();
    for row in recent.flat_map(|interval| rows_of(interval, metric)) {
        *rates.entry((row.stack, row.labels)).or_default() += row.sum.value as f64 / seconds;
    }
    rates
}

/// Stacks that differ only in what an outline folds away count as one.
fn stacks(view: &View<'_>, metric: Metric, group: &Group) -> Vec<Stack> {
    let mut merged: Vec<(Vec<String>, Vec<String>, Sum)> = Vec::new();
    for row in group.rows.iter().take(STACKS_READ) {
        let lines = lines_of(view, row.stack);
        let place = merged.iter().position(|known| known.0 == lines).unwrap_or_else(|| {
            merged.push((lines, Vec::new(), Sum::default()));
            merged.len() - 1
        });
        let (_, threads, sum) = &mut merged[place];
        let thread = view.label_of(row, "thread").map(clean).filter(|thread| !threads.contains(thread));
        threads.extend(thread);
        sum.add(row.sum);
    }
    merged.sort_by_key(|(_, _, sum)| Reverse(sum.value));
    let stack =
        |(lines, threads, sum)| Stack { amount: amount(metric, sum), share: fraction(sum, group.sum), threads, lines };
    merged.into_iter().map(stack).collect()
}

fn rate_text(metric: Metric, sum: Sum, rate: f64) -> String {
    let size = amount(metric, Sum { value: rate.abs().round() as i64, ..sum });
    let (mark, size) = size.split_at(usize::from(size.starts_with('~')));
    match rate {
        0.5.. => format!("{mark}+{size}"),
        ..=-0.5 => format!("{mark}-{size}"),
        _ => "0".to_owned(),
    }
}

impl Culprits {
    pub(super) fn of(view: &View<'_>, order: Order, limit: usize) -> Self {
        let metric = view.metric();
        let mut rows = view.rows(metric);
        rows.retain(|row| groups::is_new(view.tables, row));
        let total: Sum = rows.iter().map(|row| row.sum).collect();
        let name = |group: Group| (group.culprit(view.tables).into(), group);
        let by_culprit = |rows| groups::by_culprit_for(metric, view.tables, rows).into_iter().map(name).collect();
        let groups = view.grouped(&rows).unwrap_or_else(|| by_culprit(rows));
        let rates = rates(view, metric);
        let rate = |group: &Group| group.rows.iter().filter_map(|row| rates.get(&(row.stack, row.labels))).sum::<f64>();
        let mut groups: Vec<_> = groups.iter().map(|(name, group)| (group, rate(group), &**name)).collect();
        match order {
            Order::Size => {}
            Order::Growth => groups.sort_by(|one, other| other.1.total_cmp(&one.1)),
            Order::Count => groups.sort_by_key(|(group, ..)| Reverse(group.sum.milli_objects)),
            Order::Name => groups.sort_by_key(|&(.., name)| name),
        }
        let describe = |&(group, rate, name): &(&Group, f64, &str)| {
            let attribution = Attribution::of(view.tables, group.stack());
            let is_grouped = view.query.group_by.is_some();
            let calls = match attribution.subject() {
                _ if is_grouped => attribution.culprit().to_owned(),
                Some(subject) => subject.to_owned(),
                None => attribution.calls().join(" > "),
            };
            Culprit {
                name: clean(name),
                is_own: attribution.is_own() && !is_grouped,
                calls: clean(&calls),
                amount: amount(metric, group.sum),
                share: fraction(group.sum, total),
                rate: rate_text(metric, group.sum, rate),
                is_growing: rate >= 0.5,
                objects: group.sum.objects(),
                details: details(metric, group.sum).trim().to_owned(),
                stacks: stacks(view, metric, group),
            }
        };
        let meaning = view.meaning(metric);
        let listed = groups.iter().take(limit).map(describe).collect();
        let is_filtered = !view.query.labels.is_empty() || view.hidden_note(metric).is_some();
        let key = clean(view.query.group_by.as_deref().unwrap_or("culprit"));
        Self { metric, meaning, order, total: amount(metric, total), listed, is_filtered, key, count: groups.len() }
    }
}
