//! The largest culprits of live blocks, each over time.

use std::collections::BTreeMap;

use memsampler_facts::SECOND;
use memsampler_recording::schema::Metric;
use rustc_hash::FxHashMap;

use super::finding::MIB;
use super::growth::{Growth, Point};
use crate::groups::{self, Group};
use crate::rows::{Row, Sum};
use crate::view::{View, second_after};

const SMALLEST_LEAK: i64 = MIB / 8;
const MAX_CULPRITS: usize = 16;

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
}

/// The largest culprits, and the live bytes of the rest.
pub(super) fn suspects(view: &View<'_>) -> (Vec<Suspect>, Sum) {
    // A stack that a finalizer has just emptied has no live bytes, and is a suspect all the same.
    let rows = [Metric::MallocLive, Metric::MallocFinalized].into_iter().flat_map(|metric| view.rows(metric));
    let mut groups = groups::new_by_culprit(view.tables, rows.collect());
    let others = groups.split_off(groups.len().min(MAX_CULPRITS));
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
            suspects[index].add_live(row);
        }
        for (index, row) in changes(Metric::MallocFinalized) {
            suspects[index].finalized = suspects[index].finalized.saturating_add(row.sum.value);
        }
    }
    suspects.iter_mut().for_each(Suspect::sum_survivors);
    (suspects, others.iter().map(|group| group.sum).collect())
}

/// The time from which blocks count. Only those from after the last gap are known to be live, but if the gaps leave
/// too little for a proof, all blocks count as candidates.
fn start_of_proof(view: &View<'_>) -> u64 {
    let gap = view.coverage.last_gap.filter(|_| !view.has_partial_coverage());
    gap.map_or(view.from, |gap| gap.div_ceil(SECOND).saturating_mul(SECOND))
}

impl Suspect {
    fn new(group: Group, from: u64) -> Self {
        Self { group, levels: vec![(from, 0)], survivors: vec![(from, 0)], finalized: 0, by_birth: BTreeMap::new() }
    }

    fn add_live(&mut self, row: Row) {
        if let Some((_, level)) = self.levels.last_mut() {
            *level = level.saturating_add(row.sum.value);
        }
        let born = self.by_birth.entry(row.born).or_default();
        *born = born.saturating_add(row.sum.value);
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

    /// Its growth, if blocks from every part of the range are still live. A pool that grows while it replaces its
    /// blocks has only young ones.
    pub(super) fn steady_growth(&self) -> Option<Growth> {
        let enough = |growth: &Growth| {
            growth.amount >= SMALLEST_LEAK && self.group.sum.margin() <= 0.7 * self.group.sum.value as f64
        };
        Growth::steady(&self.levels).and(Growth::steady(&self.survivors)).filter(enough)
    }
}
