//! Adds up changes.

use std::collections::BTreeMap;

use crate::schema::{Changes, Interval};

/// The key of a row: its metric, stack, label set and birth time (see `Changes::born`).
pub(super) type Charge = (i32, u32, u32, u32);
/// The value, thousandths of objects and samples, and the variance.
pub(super) type Amount = ([i64; 3], f64);

pub(crate) fn rows(changes: &Changes) -> usize {
    changes.values.len().max(changes.samples.len())
}

/// Each row of `changes`.
pub(super) fn entries(changes: &Changes) -> impl Iterator<Item = (Charge, Amount)> {
    (0..rows(changes)).map(move |row| {
        let key = |column: &[u32]| column.get(row).copied().unwrap_or(0);
        let charge = (changes.metric, key(&changes.stacks), key(&changes.label_sets), key(&changes.born));
        let columns = [&changes.values, &changes.milli_objects, &changes.samples];
        let counts = columns.map(|column| column.get(row).copied().unwrap_or(0));
        (charge, (counts, changes.variances.get(row).copied().unwrap_or(0.0)))
    })
}

/// The sum of any number of changes. A row that sums to zero is removed.
#[derive(Debug, Clone, Default)]
pub struct Sums(BTreeMap<Charge, Amount>);

impl Sums {
    /// Adds each row, after mapping its birth time with `birth`.
    pub fn add(&mut self, changes: &Changes, birth: impl Fn(u32) -> u32) {
        for ((metric, stack, labels, born), amount) in entries(changes) {
            self.add_one((metric, stack, labels, birth(born)), amount);
        }
    }

    pub(super) fn add_one(&mut self, charge: Charge, amount: Amount) {
        let (counts, variance) = self.0.entry(charge).or_default();
        for (sum, count) in counts.iter_mut().zip(amount.0) {
            *sum = sum.saturating_add(count);
        }
        *variance += amount.1;
        // Once all counts are zero, any remaining variance is rounding error.
        if *counts == [0; 3] {
            self.0.remove(&charge);
        }
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (Charge, Amount)> {
        self.0.iter().map(|(&charge, &amount)| (charge, amount))
    }

    /// The latest birth up to that of `charge` at which its stack and labels have anything, and the value there.
    pub(super) fn youngest_until(&self, charge: Charge) -> Option<(u32, i64)> {
        let (metric, stack, labels, _) = charge;
        let births = self.0.range((metric, stack, labels, 0)..=charge).rev();
        births.map(|(charge, amount)| (charge.3, amount.0[0])).find(|&(_, value)| value > 0)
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
