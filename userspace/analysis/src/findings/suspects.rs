//! The largest culprits of live blocks, each over time and by the age of its blocks.

use std::collections::BTreeMap;

use memsampler_facts::SECOND;
use memsampler_recording::schema::Metric;
use rustc_hash::FxHashMap;

use super::growth::Growth;
use super::series::{self, Point};
use crate::groups::{self, Group};
use crate::rows::Row;
use crate::view::{View, second_after};

const MAX_CULPRITS: usize = 24;

/// A group of stacks over time.
pub(super) struct Suspect {
    pub(super) group: Group,
    /// Its live bytes.
    pub(super) levels: Vec<Point>,
    /// Its bytes that are live at the end, summed up to each time of birth.
    pub(super) survivors: Vec<Point>,
    /// Its bytes that finalizers freed.
    pub(super) finalized: i64,
    /// Its live bytes, by their second of birth.
    by_birth: BTreeMap<u32, i64>,
    /// Its freed bytes, by the seconds for which they had lived. Those freed within their own second do not show.
    by_lifetime: BTreeMap<u64, i64>,
}

/// The largest culprits.
pub(super) fn suspects(view: &View<'_>) -> Vec<Suspect> {
    // A stack that a finalizer has just emptied has no live bytes, and is a suspect all the same.
    let rows = [Metric::MallocLive, Metric::MallocFinalized].into_iter().flat_map(|metric| view.rows(metric));
    let mut groups = view.culprits(Metric::MallocLive, rows.filter(|row| groups::is_new(view.tables, row)).collect());
    groups.truncate(MAX_CULPRITS);
    let index_of_stack: FxHashMap<u32, usize> =
        groups.iter().enumerate().flat_map(|(at, group)| group.rows.iter().map(move |row| (row.stack, at))).collect();
    let from = start_of_proof(view);
    let first_born = second_after(from);
    let mut suspects: Vec<Suspect> = groups.into_iter().map(|group| Suspect::new(group, from)).collect();
    for interval in view.intervals_until(view.to).filter(|interval| interval.end > from) {
        for suspect in &mut suspects {
            suspect.levels.push((interval.end, suspect.live()));
        }
        let changes = |metric| {
            let in_range = view.changes_in(interval, metric).filter(|row| row.born >= first_born);
            in_range.filter_map(|row| Some((*index_of_stack.get(&row.stack)?, row)))
        };
        for (index, row) in changes(Metric::MallocLive) {
            suspects[index].add_live(row, interval.end);
        }
        for (index, row) in changes(Metric::MallocFinalized) {
            suspects[index].finalized = suspects[index].finalized.saturating_add(row.sum.value);
        }
    }
    suspects.iter_mut().for_each(Suspect::sum_survivors);
    suspects
}

/// The time from which blocks count. After a long gap only the later ones are known to be live, but if the gaps leave
/// too little for a proof, all blocks count as candidates.
fn start_of_proof(view: &View<'_>) -> u64 {
    let gap = view.coverage.last_gap.filter(|_| !view.has_partial_coverage() && !view.coverage.has_only_brief_gaps());
    gap.map_or(view.from, |gap| gap.div_ceil(SECOND).saturating_mul(SECOND))
}

impl Suspect {
    fn new(group: Group, from: u64) -> Self {
        let start = vec![(from, 0)];
        Self {
            group,
            levels: start.clone(),
            survivors: start,
            finalized: 0,
            by_birth: BTreeMap::new(),
            by_lifetime: BTreeMap::new(),
        }
    }

    fn add_live(&mut self, row: Row, time: u64) {
        if let Some((_, level)) = self.levels.last_mut() {
            *level = level.saturating_add(row.sum.value);
        }
        let born = self.by_birth.entry(row.born).or_default();
        *born = born.saturating_add(row.sum.value);
        if row.sum.value < 0 {
            let freed = self.by_lifetime.entry(time.div_ceil(SECOND).saturating_sub(row.born.into())).or_default();
            *freed = freed.saturating_sub(row.sum.value);
        }
    }

    fn sum_survivors(&mut self) {
        let mut births = self.by_birth.iter().peekable();
        let mut sum = 0i64;
        for &(time, _) in &self.levels[1..] {
            while let Some((_, &bytes)) = births.next_if(|&(&born, _)| u64::from(born) <= time.div_ceil(SECOND)) {
                sum = sum.saturating_add(bytes);
            }
            self.survivors.push((time, sum));
        }
    }

    pub(super) fn live(&self) -> i64 {
        self.levels.last().map_or(0, |point| point.1)
    }

    /// Its bytes that were freed after their own second.
    pub(super) fn freed(&self) -> i64 {
        self.by_lifetime.values().copied().fold(0, i64::saturating_add)
    }

    /// The nanoseconds within which nearly all of its freed blocks were freed. A block that is younger may still be in use.
    fn usual_lifetime(&self) -> u64 {
        let mut rare = self.freed().max(self.live()) / 50;
        let longest = self.by_lifetime.iter().rev().find(|(_, bytes)| {
            rare = rare.saturating_sub(**bytes);
            rare < 0
        });
        longest.map_or(0, |(seconds, _)| seconds.saturating_add(1).saturating_mul(SECOND))
    }

    /// The growth of its blocks that have outlived their kind. That leaves out a batch in flight, and a pool that
    /// replaces its blocks.
    pub(super) fn surviving(&self) -> Option<Growth> {
        let end = self.levels.last()?.0;
        let lifetime = self.usual_lifetime();
        let settled =
            &self.survivors[..self.survivors.partition_point(|point| point.0 <= end.saturating_sub(lifetime))];
        let whole = Growth::overall(settled).filter(|whole| whole.observed >= lifetime)?;
        if self.group.sum.margin() > 0.7 * self.group.sum.value as f64 {
            return None;
        }
        // Blocks that are left from two batches, when the rest of each was freed, are no single event.
        let fewest_steps = if self.freed() > whole.amount { 2 } else { 3 };
        let growth =
            Growth::slope(settled, self.group.sum.margin()).or_else(|| Growth::steps(settled, fewest_steps))?;
        // The troughs give the rate more exactly than a few steps do.
        let by_cycles = Growth::lasting(&self.levels).filter(|_| series::troughs(&self.levels).len() >= 2);
        let growth = by_cycles.unwrap_or(growth.over(growth.since, end)).at_most(self.live());
        // A full cache with random replacement has some old blocks too, but its size has long been constant.
        let later = series::change_since(&series::floor(&self.levels), growth.since + growth.observed / 3);
        (later >= growth.amount / 4).then_some(growth)
    }

    /// The growth of its live bytes, however young they are, as in one buffer that realloc keeps growing, or in a queue.
    pub(super) fn swelling(&self) -> Option<Growth> {
        let has_cycles = series::troughs(&self.levels).len() >= 2;
        Growth::lasting(&self.levels).filter(|_| self.freed() > 0 && !has_cycles)
    }

    /// In how many different seconds the blocks were born that are live at the end.
    pub(super) fn birth_seconds(&self) -> usize {
        self.by_birth.values().filter(|&&bytes| bytes > 0).count()
    }
}
