//! Merges old intervals.

use std::collections::BTreeMap;

use memsampler_recording::schema::{Changes, Interval};

use super::Grain;

/// A stack, its labels and a birth.
type Charge = (u32, u32, u32);
/// The value, thousandths of objects and samples, and the variance.
type Amount = ([i64; 3], f64);

pub(super) fn round_births(interval: &mut Interval, grain: Grain) {
    interval.changes.iter_mut().flat_map(|changes| &mut changes.born).for_each(|born| *born = grain.birth(*born));
}

fn add_rows(changes: &Changes, sums: &mut BTreeMap<Charge, Amount>) {
    for row in 0..changes.values.len().max(changes.samples.len()) {
        let key = |column: &[u32]| column.get(row).copied().unwrap_or(0);
        let sum = sums.entry((key(&changes.stacks), key(&changes.label_sets), key(&changes.born))).or_default();
        for (sum, column) in sum.0.iter_mut().zip([&changes.values, &changes.milli_objects, &changes.samples]) {
            *sum = sum.saturating_add(column.get(row).copied().unwrap_or(0));
        }
        sum.1 += changes.variances.get(row).unwrap_or(&0.0);
    }
}

fn columns((metric, mut sums): (i32, BTreeMap<Charge, Amount>)) -> Changes {
    sums.retain(|_, (counts, variance)| *counts != [0; 3] || variance.abs() >= 1.0);
    let count = |which: usize| sums.values().map(|sum| sum.0[which]).collect();
    Changes {
        metric,
        stacks: sums.keys().map(|charge| charge.0).collect(),
        label_sets: sums.keys().map(|charge| charge.1).collect(),
        born: sums.keys().map(|charge| charge.2).collect(),
        values: count(0),
        milli_objects: count(1),
        samples: count(2),
        variances: sums.values().map(|sum| sum.1).collect(),
    }
}

fn merge(run: &mut [Interval]) -> Option<Interval> {
    if let [only] = run {
        return Some(std::mem::take(only));
    }
    let mut sums = BTreeMap::<i32, _>::new();
    for changes in run.iter().flat_map(|interval| &interval.changes) {
        add_rows(changes, sums.entry(changes.metric).or_default());
    }
    let (first, last) = (run.first()?, run.last()?);
    let peak_time = run.iter().rev().find_map(|interval| interval.peak_time);
    let changes = sums.into_iter().map(columns).collect();
    Some(Interval { process: first.process, start: first.start, end: last.end, changes, peak_time })
}

pub(super) fn thin(intervals: &mut Vec<Interval>, grain: Grain) {
    intervals.iter_mut().for_each(|interval| round_births(interval, grain));
    *intervals = intervals.chunk_by_mut(|one, next| grain.joins(one.end, next.end, 1)).filter_map(merge).collect();
}
