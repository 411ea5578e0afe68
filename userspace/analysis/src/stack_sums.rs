//! Sums millions of changes by stack and label set.

use memsampler_recording::Tables;
use rustc_hash::FxHashMap;

use crate::rows::{Row, Sum};

/// The tables are too large for the processor's cache. In a short loop over this many changes, it waits for many of
/// their entries at once.
const BATCH: usize = 256;
/// The index of a sum that does not exist yet.
const NONE: u32 = u32::MAX;

/// The sum of each stack and label set, in the order of their first changes.
pub(crate) fn sum_by_stack(tables: &Tables, changes: impl Iterator<Item = Row>) -> Vec<Row> {
    let mut sums = Sums { first: vec![(0, NONE); tables.stack_count() + 1], ..Sums::default() };
    let mut batch = Vec::with_capacity(BATCH);
    changes.for_each(|row| {
        batch.push(row);
        if batch.len() == BATCH {
            sums.add(&batch);
            batch.clear();
        }
    });
    sums.add(&batch);
    sums.rows
}

/// Most stacks have one set of labels in a metric, so their sums are found without hashing.
#[derive(Default)]
struct Sums {
    rows: Vec<Row>,
    /// By stack, its first label set and the index of that row.
    first: Vec<(u32, u32)>,
    /// The indexes of the other rows, by stack and label set.
    further: FxHashMap<(u32, u32), u32>,
}

impl Sums {
    fn add(&mut self, batch: &[Row]) {
        let mut indexes = [NONE; BATCH];
        for (index, row) in indexes.iter_mut().zip(batch) {
            let first = self.first.get(row.stack as usize);
            *index = first.map_or(NONE, |&(labels, first)| if labels == row.labels { first } else { NONE });
        }
        for (index, row) in indexes.into_iter().zip(batch) {
            let index = if index == NONE { self.find_or_insert(row) } else { index };
            self.rows[index as usize].sum.add(row.sum);
        }
    }

    fn find_or_insert(&mut self, row: &Row) -> u32 {
        let index = match self.first.get_mut(row.stack as usize) {
            Some((labels, index)) if *index == NONE || *labels == row.labels => {
                *labels = row.labels;
                index
            }
            _ => self.further.entry((row.stack, row.labels)).or_insert(NONE),
        };
        if *index == NONE {
            *index = self.rows.len() as u32;
            self.rows.push(Row { born: 0, sum: Sum::default(), ..*row });
        }
        *index
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn each_stack_and_label_set_has_one_sum_across_batches_even_if_it_is_undefined() {
        let change = |number: u32| {
            let sum = Sum { value: number.into(), ..Sum::default() };
            Row { stack: number % 2, labels: number % 7, born: number, sum }
        };
        let changes = (3..1000).map(change);
        let mut expected = BTreeMap::new();
        changes.clone().for_each(|row| *expected.entry((row.stack, row.labels)).or_insert(0) += row.sum.value);
        let sums = sum_by_stack(&Tables::default(), changes);
        let mut sums = Vec::from_iter(sums.iter().map(|row| ((row.stack, row.labels), row.sum.value)));
        sums.sort_unstable();
        assert_eq!(sums, Vec::from_iter(expected));
    }
}
