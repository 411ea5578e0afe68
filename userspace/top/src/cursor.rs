//! The selected row of a table, and which rows are in sight.

use std::ops::Range;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Cursor {
    pub(crate) row: usize,
    /// The first row that was last drawn.
    pub(crate) first_row: usize,
}

impl Cursor {
    /// Selects `row`, or the last of a table of `length` rows.
    pub(crate) fn select(&mut self, row: usize, length: usize) {
        self.row = row.min(length.saturating_sub(1));
    }

    /// The `count` rows to draw of a table of `length`. They scroll only as far as the selection needs.
    pub(crate) fn visible(self, count: usize, length: usize) -> Range<usize> {
        let first = self.first_row.min(length.saturating_sub(count));
        let first = first.clamp((self.row + 1).saturating_sub(count.max(1)), self.row);
        first..first + count
    }
}
