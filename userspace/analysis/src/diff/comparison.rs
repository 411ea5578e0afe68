//! One metric of two recordings, stack by stack.

use std::cell::OnceCell;
use std::cmp::Reverse;

use memsampler_facts::units;
use memsampler_recording::Tables;
use memsampler_recording::schema::Metric;
use rustc_hash::FxHashMap;

use super::merge::Merger;
use super::noise::{self, Change};
use crate::attributor::Attributor;
use crate::culprit::{Attribution, STATIC};
use crate::metrics::{self, metric_name};
use crate::rows::Row;
use crate::view::View;
use crate::{grouping, groups};

/// The stack that takes the changes that cannot be told from noise.
const NOISE: &str = "[within sampling noise]";

/// One stack in both recordings.
#[derive(Clone, Copy)]
pub struct Pair {
    /// In the comparison's tables.
    pub stack: u32,
    /// Under `--group-by`, the index of its group's name.
    group: u32,
    /// A stack in the later recording's own tables, which have the lines, or 0 if the culprit is on several.
    later_stack: u32,
    /// Its value in the two recordings.
    pub change: Change,
}

/// The pairs that share a culprit.
pub struct Culprit {
    /// The sum of its pairs' changes.
    pub change: Change,
    /// The pair that changed most in the same direction.
    pub example: Pair,
    /// Indexes into [`Comparison::pairs`].
    pub pairs: Vec<usize>,
}

/// One metric of two recordings, stack by stack.
pub struct Comparison {
    /// The metric.
    pub metric: Metric,
    /// The merged frames and stacks of both recordings.
    pub tables: Tables,
    /// Every stack that either recording has.
    pub pairs: Vec<Pair>,
    /// By how many standard deviations a change must stand out to be real.
    pub threshold: f64,
    group_by: Option<String>,
    group_names: Vec<String>,
    noise_stack: u32,
    culprits: OnceCell<Vec<Culprit>>,
}

/// The first of `stacks`, if the culprits of all are on the same line.
fn on_one_line(attributor: &Attributor<'_>, mut stacks: impl Iterator<Item = u32>) -> Option<u32> {
    let first = stacks.next()?;
    let source = |stack| attributor.inner(stack).source();
    stacks.all(|stack| stack == first || source(stack) == source(first)).then_some(first)
}

impl Comparison {
    /// `scales` bring the two recordings' values to one unit.
    pub(super) fn new<'a>(before: &View<'a>, after: &View<'a>, metric: Metric, scales: [f64; 2]) -> Self {
        let mut merger = Merger::new(before.tables, after.tables);
        let mut groups = FxHashMap::default();
        if metric == Metric::GcLive {
            merger.pair_fields([before, after]);
        }
        // The merged stack and the group, then whether it is from the later recording.
        let mut entries: Vec<((u32, u32), bool, Row)> = Vec::new();
        // The later recording first, so that a frame takes its file from there.
        for (is_later, view) in [(true, after), (false, before)] {
            let mut rows = view.rows(metric);
            let mut merged = merger.stacks_of(view.tables);
            rows.sort_unstable_by_key(|row| (row.stack, row.labels));
            entries.extend(rows.into_iter().map(|row| {
                let next = groups.len() as u32;
                let group = *groups.entry(view.group_of(&row).unwrap_or_default()).or_insert(next);
                ((merged(row.stack), group), is_later, row)
            }));
        }
        entries.sort_by_key(|entry| entry.0);
        let later_attributor = &after.attributor;
        let weights = [noise::weight(before, metric) * scales[0], noise::weight(after, metric) * scales[1]];
        let pairs = entries.chunk_by(|one, next| one.0 == next.0).map(|same| {
            let rows = |is_later: bool| same.iter().filter(move |entry| entry.1 == is_later).map(|entry| entry.2);
            let [before, after] = [false, true].map(|side| {
                let sum = noise::with_variance(metric, rows(side).map(|row| row.sum).collect());
                noise::scaled(sum, scales[usize::from(side)])
            });
            let later_stack = on_one_line(later_attributor, rows(true).map(|row| row.stack)).unwrap_or(0);
            Pair { stack: same[0].0.0, group: same[0].0.1, later_stack, change: Change::new(before, after, weights) }
        });
        let pairs: Vec<Pair> = pairs.collect();
        let mut group_names = vec![String::new(); groups.len()];
        for (name, index) in groups {
            group_names[index as usize] = name.into_owned();
        }
        let threshold = noise::threshold(pairs.iter().filter(|pair| pair.change.variance >= 1.0).count());
        let noise_stack = merger.note(NOISE);
        let tables = merger.finish();
        let group_by = after.query.group_by.clone();
        Self { metric, tables, pairs, threshold, group_by, group_names, noise_stack, culprits: OnceCell::new() }
    }

    /// Whether sampling alone cannot explain the change.
    pub fn is_real(&self, change: Change) -> bool {
        change.exceeds(self.threshold)
    }

    /// The change of all stacks together.
    pub fn total(&self) -> Change {
        let total: Change = self.pairs.iter().map(|pair| pair.change).collect();
        // Only the split of resident pages between stacks comes from samples.
        if self.metric == Metric::Resident { Change { variance: 0.0, ..total } } else { total }
    }

    /// The key and the value of its group, under `--group-by`.
    pub fn label_of(&self, pair: &Pair) -> Option<(&str, &str)> {
        Some((self.group_by.as_deref()?, &self.group_names[pair.group as usize]))
    }

    /// Such as `[thread=worker]`, under `--group-by`.
    pub fn root_of(&self, pair: &Pair) -> Option<String> {
        self.label_of(pair).map(|(key, value)| grouping::root_name(key, value))
    }

    /// The groups of `--group-by`, from the most growth to the most shrinking.
    pub fn groups(&self) -> Option<Vec<(&str, Change)>> {
        self.group_by.as_ref()?;
        let mut groups: Vec<_> = self.group_names.iter().map(|name| (name.as_str(), Change::default())).collect();
        for pair in &self.pairs {
            let sum = &mut groups[pair.group as usize].1;
            *sum = sum.plus(pair.change);
        }
        groups.sort_by_key(|(_, change)| Reverse(change.delta()));
        Some(groups)
    }

    /// The culprits whose change is real, from the most growth to the most shrinking.
    pub fn culprits(&self) -> &[Culprit] {
        self.culprits.get_or_init(|| {
            let mut parts = FxHashMap::<_, Vec<usize>>::default();
            let key_of = groups::keys(self.metric, &self.tables);
            for (index, pair) in self.pairs.iter().enumerate() {
                parts.entry(key_of(pair.stack)).or_default().push(index);
            }
            let real = parts.into_values().filter_map(|pairs| {
                let members = || pairs.iter().map(|&index| self.pairs[index]);
                let change =
                    Some(members().map(|pair| pair.change).collect()).filter(|&change| self.is_real(change))?;
                let example =
                    members().max_by_key(|pair| pair.change.delta().saturating_mul(change.delta().signum()))?;
                Some(Culprit { change, example, pairs })
            });
            let mut culprits: Vec<Culprit> = real.collect();
            culprits.sort_by_key(|culprit| (Reverse(culprit.change.delta()), culprit.example.stack));
            culprits
        })
    }

    /// A stack of the later recording, whose `tables` these are, if it has the one line on which the culprit changed.
    pub fn later_stack(&self, culprit: &Culprit, tables: &Tables) -> Option<u32> {
        let changed = culprit.pairs.iter().map(|&index| self.pairs[index]).filter(|pair| pair.change.delta() != 0);
        let stack = on_one_line(&Attributor::new(tables), changed.map(|pair| pair.later_stack))?;
        Attribution::of(tables, stack).source().map(|_| stack)
    }

    /// What the real culprits leave of the total change.
    pub fn unexplained(&self) -> i64 {
        self.culprits().iter().fold(self.total().delta(), |rest, culprit| rest.saturating_sub(culprit.change.delta()))
    }

    /// The pairs that changed. A pair whose change is real neither alone nor as a part of its culprit's is moved to
    /// one shared stack for noise.
    pub fn without_noise(&self) -> Vec<Pair> {
        let moved =
            |pair: &Pair| if self.is_real(pair.change) { *pair } else { Pair { stack: self.noise_stack, ..*pair } };
        let mut pairs: Vec<Pair> = self.pairs.iter().map(moved).collect();
        for &index in self.culprits().iter().flat_map(|culprit| &culprit.pairs) {
            pairs[index] = self.pairs[index];
        }
        pairs.retain(|pair| pair.change.delta() != 0 || (pair.change.milli_objects != 0 && pair.change.variance < 1.0));
        pairs
    }

    /// A difference with its sign.
    pub fn signed(&self, delta: i64) -> String {
        if metrics::is_time(self.metric) {
            return format!("{}{}", if delta > 0 { "+" } else { "" }, metrics::quantity(self.metric, delta));
        }
        if metrics::is_count(self.metric) { units::count_change(delta) } else { units::change(delta) }
    }

    /// Such as `from 1.0 MiB to 3.0 MiB`.
    pub fn before_and_after(&self, change: Change) -> String {
        let [before, after] = [change.before, change.after].map(|value| metrics::quantity(self.metric, value));
        format!("from {before} to {after}")
    }

    /// Such as `+2.0 MiB, from 1.0 MiB to 3.0 MiB`.
    pub fn describe(&self, change: Change) -> String {
        match change.delta() {
            0 => format!("unchanged at {}", metrics::quantity(self.metric, change.after)),
            delta if self.is_real(change) => format!("{}, {}", self.signed(delta), self.before_and_after(change)),
            _ => format!("{}, which is within sampling noise", self.before_and_after(change)),
        }
    }

    fn headline_of_fall(&self, total: Change) -> String {
        let amount = |change: Change| metrics::quantity(self.metric, change.delta().saturating_abs());
        let name = |culprit: &Culprit| Attribution::of(&self.tables, culprit.example.stack).culprit();
        let mut text = format!("{} fell by {}", metric_name(self.metric), amount(total));
        if let Some(shrunk) = self.culprits().last().filter(|culprit| culprit.change.delta() < 0) {
            text += &format!(", most in {}", name(shrunk));
        }
        // A leak can hide behind a larger fall.
        match self.culprits().first().filter(|culprit| culprit.change.delta() > total.delta() / -10) {
            Some(grown) => format!("{text}, though {} grew by {}.", name(grown), amount(grown.change)),
            None => format!("{text}."),
        }
    }

    /// The answer in one sentence.
    pub fn headline(&self) -> String {
        let name = metric_name(self.metric);
        let total = self.total();
        if total.delta() < 0 && self.is_real(total) {
            return self.headline_of_fall(total);
        }
        let Some(first) = self.culprits().first().filter(|culprit| culprit.change.delta() > 0) else {
            return match (total.delta() > 0 && self.is_real(total), total.variance >= 1.0) {
                (true, _) => format!("{name} grew, but in no one place by more than sampling noise."),
                (false, true) => format!("Nothing in {name} grew by more than sampling noise."),
                (false, false) => format!("Nothing in {name} grew."),
            };
        };
        if total.delta() <= 0 && self.metric != Metric::Events {
            let culprit = Attribution::of(&self.tables, first.example.stack).culprit();
            let amount = metrics::quantity(self.metric, first.change.delta());
            return format!("{name} did not grow in all, though {culprit} grew by {amount}.");
        }
        let attribution = Attribution::of(&self.tables, first.example.stack);
        let amount = metrics::quantity(self.metric, first.change.delta());
        match (self.metric, attribution.subject(), attribution.note()) {
            (Metric::GcLive, Some(subject), root) => {
                let holder = match root {
                    Some(STATIC) => format!("the static field {}", attribution.culprit()),
                    Some(root) if attribution.culprit() == subject => root.to_owned(),
                    _ => format!("{} from {}", attribution.culprit(), root.unwrap_or("a root")),
                };
                format!("{subject} grew by {amount}, held by {holder}.")
            }
            (Metric::Events, Some(event), _) => format!("{} raised {amount} more of {event}.", attribution.culprit()),
            _ => format!("{name} grew most in {}, by {amount}.", attribution.culprit()),
        }
    }
}
