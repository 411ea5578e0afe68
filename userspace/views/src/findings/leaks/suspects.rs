//! The largest culprits of live blocks, each over time.

use memsampler_facts::SECOND;
use memsampler_recording::schema::Metric;
use rustc_hash::FxHashMap;

use crate::culprit::{self, Group};
use crate::findings::MIB;
use crate::findings::growth::{Growth, Point};
use crate::view::{Sum, View, second_after};

const SMALLEST_LEAK: i64 = MIB / 8;
const MAX_CULPRITS: usize = 16;

/// A group of stacks over time.
pub(in crate::findings) struct Suspect {
    pub(in crate::findings) group: Group,
    /// Its live bytes.
    pub(in crate::findings) levels: Vec<Point>,
    /// Its bytes that are live at the end, summed up to each time of birth.
    pub(in crate::findings) survivors: Vec<Point>,
    /// Its bytes that finalizers freed.
    pub(in crate::findings) finalized: i64,
}

/// The largest culprits, and the live bytes of the rest.
pub(super) fn suspects(view: &View<'_>) -> (Vec<Suspect>, Sum) {
    // Also the stacks that a finalizer has just emptied.
    let rows = [Metric::MallocLive, Metric::MallocFinalized].into_iter().flat_map(|metric| view.rows(metric));
    let mut groups = culprit::growth(view.tables, rows.collect());
    let others = groups.split_off(groups.len().min(MAX_CULPRITS));
    let unexamined = others.iter().map(|group| group.sum).collect();
    let index: FxHashMap<u32, usize> =
        groups.iter().enumerate().flat_map(|(at, group)| group.rows.iter().map(move |row| (row.stack, at))).collect();
    // Only blocks from after the last gap are known to be live.
    let from = view
        .coverage
        .last_gap
        .filter(|_| !view.coverage.is_partial(view.length()))
        .map_or(view.from, |gap| gap.div_ceil(SECOND).saturating_mul(SECOND));
    let first_born = second_after(from);
    let start = vec![(from, 0)];
    let mut suspects: Vec<Suspect> = groups
        .into_iter()
        .map(|group| Suspect { group, levels: start.clone(), survivors: start.clone(), finalized: 0 })
        .collect();

    let mut by_birth = vec![std::collections::BTreeMap::<u32, i64>::new(); suspects.len()];
    for interval in view.intervals_until(view.to).filter(|interval| interval.end > from) {
        suspects.iter_mut().for_each(|suspect| suspect.levels.push((interval.end, suspect.live())));
        let in_range = |metric| {
            view.changes_in(interval, metric)
                .filter(|row| row.born >= first_born)
                .filter_map(|row| Some((*index.get(&row.stack)?, row)))
        };
        for (at, row) in in_range(Metric::MallocLive) {
            let level = suspects[at].levels.last_mut().map(|point| &mut point.1);
            for sum in level.into_iter().chain([by_birth[at].entry(row.born).or_default()]) {
                *sum = sum.saturating_add(row.sum.value);
            }
        }
        in_range(Metric::MallocFinalized)
            .for_each(|(at, row)| suspects[at].finalized = suspects[at].finalized.saturating_add(row.sum.value));
    }
    for (suspect, births) in suspects.iter_mut().zip(by_birth) {
        let mut births = births.into_iter().peekable();
        let mut sum = 0i64;
        for &(time, _) in &suspect.levels[1..] {
            while let Some((_, bytes)) = births.next_if(|&(born, _)| u64::from(born) <= time.div_ceil(SECOND)) {
                sum = sum.saturating_add(bytes);
            }
            suspect.survivors.push((time, sum));
        }
    }
    (suspects, unexamined)
}

impl Suspect {
    pub(in crate::findings) fn live(&self) -> i64 {
        self.levels.last().map_or(0, |point| point.1)
    }

    /// Blocks from every part of the range are still there. A pool that grows and replaces its blocks has only young ones.
    pub(super) fn steady_growth(&self) -> Option<Growth> {
        let enough = |growth: &Growth| {
            growth.amount >= SMALLEST_LEAK && self.group.sum.margin() <= 0.7 * self.group.sum.value as f64
        };
        Growth::steady(&self.levels).and(Growth::steady(&self.survivors)).filter(enough)
    }
}
