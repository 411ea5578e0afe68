//! Adds up changes.

use std::collections::BTreeMap;

use crate::schema::{Changes, Interval};

/// The key of a row: its metric, stack, label set and birth time (see `Changes::born`).
type Charge = (i32, u32, u32, u32);
/// The value, thousandths of objects and samples, and the variance.
type Amount = ([i64; 3], f64);

pub(super) fn rows(changes: &Changes) -> usize {
    changes.values.len().max(changes.samples.len())
}

/// The sum of any number of changes. A row that sums to zero is removed.
#[derive(Debug, Clone, Default)]
pub struct Sums(BTreeMap<Charge, Amount>);

impl Sums {
    /// Adds each row, after mapping its birth time with `birth`.
    pub fn add(&mut self, changes: &Changes, birth: impl Fn(u32) -> u32) {
        for row in 0..rows(changes) {
            let key = |column: &[u32]| column.get(row).copied().unwrap_or(0);
            let charge = (changes.metric, key(&changes.stacks), key(&changes.label_sets), birth(key(&changes.born)));
            let (counts, variance) = self.0.entry(charge).or_default();
            for (sum, column) in counts.iter_mut().zip([&changes.values, &changes.milli_objects, &changes.samples]) {
                *sum = sum.saturating_add(column.get(row).copied().unwrap_or(0));
            }
            *variance += changes.variances.get(row).unwrap_or(&0.0);
            // Once all counts are zero, any remaining variance is rounding error.
            if *counts == [0; 3] {
                self.0.remove(&charge);
            }
        }
    }

    /// The sums, by metric.
    pub fn changes(&self) -> Vec<Changes> {
        fn column<T: Default + PartialEq>(values: impl Iterator<Item = T> + Clone) -> Vec<T> {
            if values.clone().all(|value| value == T::default()) { Vec::new() } else { values.collect() }
        }
        let all: Vec<_> = self.0.iter().collect();
        let of_metric = |rows: &[(&Charge, &Amount)]| Changes {
            metric: rows[0].0.0,
            stacks: column(rows.iter().map(|row| row.0.1)),
            label_sets: column(rows.iter().map(|row| row.0.2)),
            born: column(rows.iter().map(|row| row.0.3)),
            values: rows.iter().map(|row| row.1.0[0]).collect(),
            milli_objects: column(rows.iter().map(|row| row.1.0[1])),
            samples: column(rows.iter().map(|row| row.1.0[2])),
            variances: column(rows.iter().map(|row| row.1.1)),
        };
        all.chunk_by(|one, next| one.0.0 == next.0.0).map(of_metric).collect()
    }
}

/// Merges consecutive intervals into one. The originals may be left empty.
pub fn merge(run: &mut [Interval]) -> Option<Interval> {
    if let [only] = run {
        return Some(std::mem::take(only));
    }
    let mut sums = Sums::default();
    for changes in run.iter().flat_map(|interval| &interval.changes) {
        sums.add(changes, |born| born);
    }
    let first = run.first()?;
    let last = run.last()?;
    let peak_time = run.iter().rev().find_map(|interval| interval.peak_time);
    Some(Interval { process: first.process, start: first.start, end: last.end, changes: sums.changes(), peak_time })
}
