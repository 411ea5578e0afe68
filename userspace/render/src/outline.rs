//! A stack's outline for a terminal.

use memsampler_analysis::outline::{self, Line};
use memsampler_recording::Tables;

use crate::style::Style;

/// The lines of a stack, leaf first. The user's own frames are bold and marked with `>`.
pub fn outline(tables: &Tables, stack: u32, style: Style) -> Vec<String> {
    let styled = |line| match line {
        Line::Own(text) => style.bold(&text),
        Line::Note(text) => text,
        Line::Library(text) => style.dim(&text),
    };
    outline::lines(tables, stack).into_iter().map(styled).collect()
}
