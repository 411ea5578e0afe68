//! Owned, printable text for the summary's fields.

use crate::escape::printable;
use crate::outline::{self, Line};
use crate::view::View;

pub(super) fn clean(text: &str) -> String {
    printable(text).into_owned()
}

/// The outline of a stack.
pub(super) fn lines_of(view: &View<'_>, stack: u32) -> Vec<String> {
    outline::lines(view.tables, stack).into_iter().map(Line::into_text).collect()
}
