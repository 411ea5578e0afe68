//! Which stacks `--focus`, `--ignore` and `--suppressions` hide.

use std::cell::RefCell;

use memsampler_recording::Tables;
use memsampler_recording::schema::Frame;

use crate::frames;
use crate::query::{Pattern, Query};
use crate::stack_memo::StackMemo;

/// What matches a frame, or any frame of a stack.
#[derive(Clone, Copy, Default)]
struct Matches {
    focused: bool,
    ignored: bool,
    suppressed_by: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Visibility {
    Shown,
    Filtered,
    Suppressed(usize),
}

pub(crate) struct Filter {
    pub(crate) is_active: bool,
    has_focus: bool,
    frames: Vec<Matches>,
    /// For each suppression, whether any frame matches it.
    pub(crate) is_used: Vec<bool>,
    stacks: RefCell<StackMemo<Matches>>,
}

impl Filter {
    pub(crate) fn new(tables: &Tables, query: &Query) -> Self {
        let has_focus = !query.focus.is_empty();
        let mut is_used = vec![false; query.suppressions.patterns.len()];
        let is_active = has_focus || !query.ignore.is_empty() || !is_used.is_empty();
        let matches = |frame: &Frame| {
            let name = frames::name(tables, frame);
            let texts = [&name, frames::module_name(tables, frame).unwrap_or_default(), frames::file_name(&frame.file)];
            let texts = || texts.iter().filter(|text| !text.is_empty());
            let any = |patterns: &[Pattern]| patterns.iter().any(|one| texts().any(|text| one.0.is_match(text)));
            let suppressions = texts().flat_map(|text| query.suppressions.matches(text));
            let suppressed_by = suppressions.inspect(|&index| is_used[index] = true).min();
            Matches { focused: any(&query.focus), ignored: any(&query.ignore), suppressed_by }
        };
        let frames = tables.frames().iter().filter(|_| is_active).map(matches).collect();
        Self { is_active, has_focus, frames, is_used, stacks: RefCell::default() }
    }

    pub(crate) fn visibility(&self, tables: &Tables, stack: u32) -> Visibility {
        if !self.is_active {
            return Visibility::Shown;
        }
        let matches = self.stacks.borrow_mut().of(tables, stack, |caller, index| {
            let own = self.frames[index];
            let focused = own.focused || caller.focused;
            let ignored = own.ignored || caller.ignored;
            Matches { focused, ignored, suppressed_by: own.suppressed_by.or(caller.suppressed_by) }
        });
        match matches.suppressed_by {
            Some(index) => Visibility::Suppressed(index),
            None if matches.ignored || (self.has_focus && !matches.focused) => Visibility::Filtered,
            None => Visibility::Shown,
        }
    }
}
