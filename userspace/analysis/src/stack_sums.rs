//! Sums millions of changes by stack and label set.

use memsampler_recording::Tables;
use rustc_hash::FxHashMap;

use crate::rows::{Row, Sum};

/// Most stacks have one set of labels in a metric, so their sums are found without hashing.
pub(crate) struct StackSums {
    rows: Vec<Row>,
    /// By stack, the index of its first row, or [`NONE`].
    first_rows: Vec<u32>,
    /// The indexes of the other rows, by stack and label set.
    further_rows: FxHashMap<(u32, u32), u32>,
}

const NONE: u32 = u32::MAX;

impl StackSums {
    pub(crate) fn new(tables: &Tables) -> Self {
        Self { rows: Vec::new(), first_rows: vec![NONE; tables.stack_count() + 1], further_rows: FxHashMap::default() }
    }

    pub(crate) fn add(&mut self, row: Row) {
        let is_for_row = |index: u32| index == NONE || self.rows[index as usize].labels == row.labels;
        let index = match self.first_rows.get_mut(row.stack as usize) {
            Some(index) if is_for_row(*index) => index,
            _ => self.further_rows.entry((row.stack, row.labels)).or_insert(NONE),
        };
        if *index == NONE {
            *index = self.rows.len() as u32;
            self.rows.push(Row { born: 0, sum: Sum::default(), ..row });
        }
        self.rows[*index as usize].sum.add(row.sum);
    }

    /// The sums, in the order of their first changes.
    pub(crate) fn into_rows(self) -> Vec<Row> {
        self.rows
    }
}
