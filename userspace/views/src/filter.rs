//! Which stacks `--focus`, `--ignore` and `--suppressions` hide, and how much that is.

use std::cell::RefCell;

use memsampler_recording::Tables;
use memsampler_recording::schema::{Frame, Metric};

use crate::inherited::Inherited;
use crate::query::{Pattern, Query};
use crate::view::{Sum, View};
use crate::{frames, metric_name, metrics};

/// What matches a frame, or any frame of a stack.
#[derive(Clone, Copy, Default)]
struct Marks {
    focused: bool,
    ignored: bool,
    suppressed_by: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Shown,
    Filtered,
    Suppressed(usize),
}

pub(crate) struct Filter {
    is_active: bool,
    has_focus: bool,
    frames: Vec<Marks>,
    /// For each suppression, whether any frame matches it.
    is_used: Vec<bool>,
    stacks: RefCell<Inherited<Marks>>,
}

impl Filter {
    pub(crate) fn new(tables: &Tables, query: &Query) -> Self {
        let has_focus = !query.focus.is_empty();
        let mut is_used = vec![false; query.suppressions.patterns.len()];
        let is_active = has_focus || !query.ignore.is_empty() || !is_used.is_empty();
        let marks = |frame: &Frame| {
            let name = frames::name(tables, frame);
            let texts = [&name, frames::module_name(tables, frame).unwrap_or_default(), frames::file_name(&frame.file)];
            let texts = || texts.iter().filter(|text| !text.is_empty());
            let any = |patterns: &[Pattern]| patterns.iter().any(|one| texts().any(|text| one.0.is_match(text)));
            let suppressions = texts().flat_map(|text| query.suppressions.matches(text));
            let suppressed_by = suppressions.inspect(|&index| is_used[index] = true).min();
            Marks { focused: any(&query.focus), ignored: any(&query.ignore), suppressed_by }
        };
        let frames = tables.frames().iter().filter(|_| is_active).map(marks).collect();
        Self { is_active, has_focus, frames, is_used, stacks: RefCell::default() }
    }

    fn fate(&self, tables: &Tables, stack: u32) -> Fate {
        if !self.is_active {
            return Fate::Shown;
        }
        let marks = self.stacks.borrow_mut().of(tables, stack, |caller, index| {
            let own = self.frames[index];
            let focused = own.focused || caller.focused;
            let ignored = own.ignored || caller.ignored;
            Marks { focused, ignored, suppressed_by: own.suppressed_by.or(caller.suppressed_by) }
        });
        match marks.suppressed_by {
            Some(index) => Fate::Suppressed(index),
            None if marks.ignored || (self.has_focus && !marks.focused) => Fate::Filtered,
            None => Fate::Shown,
        }
    }
}

/// What is left out of one metric.
pub(crate) struct Hidden {
    /// By `--focus` and `--ignore`.
    pub(crate) filtered: Sum,
    /// By each suppression.
    pub(crate) suppressed: Vec<Sum>,
}

impl Hidden {
    pub(crate) fn all_suppressed(&self) -> Sum {
        self.suppressed.iter().copied().collect()
    }

    pub(crate) fn total(&self) -> Sum {
        [self.filtered, self.all_suppressed()].into_iter().collect()
    }
}

impl View<'_> {
    /// Whether the stack passes `--focus`, `--ignore` and `--suppressions`.
    pub(crate) fn shows(&self, stack: u32) -> bool {
        self.filter.fate(self.tables, stack) == Fate::Shown
    }

    pub(crate) fn hidden(&self, metric: Metric) -> Hidden {
        let mut hidden =
            Hidden { filtered: Sum::default(), suppressed: vec![Sum::default(); self.filter.is_used.len()] };
        for row in if self.filter.is_active { self.unfiltered_rows(metric) } else { &[] } {
            match self.filter.fate(self.tables, row.stack) {
                Fate::Shown => {}
                Fate::Filtered => hidden.filtered.add(row.sum),
                Fate::Suppressed(index) => hidden.suppressed[index].add(row.sum),
            }
        }
        hidden
    }

    /// Such as `4.0 MiB of malloc-live hidden by suppressions`, if anything is.
    pub(crate) fn hidden_note(&self, metric: Metric) -> Option<String> {
        let hidden = self.hidden(metric);
        let options = match (self.query.focus.is_empty(), self.query.ignore.is_empty()) {
            (false, false) => "--focus and --ignore",
            (false, true) => "--focus",
            (true, _) => "--ignore",
        };
        let amount = |sum| metrics::amount(metric, sum);
        let name = metric_name(metric);
        match [(hidden.filtered, options), (hidden.all_suppressed(), "suppressions")] {
            [(filtered, _), (suppressed, _)] if filtered.value > 0 && suppressed.value > 0 => Some(format!(
                "{} of {name} hidden by {options}, and {} by suppressions",
                amount(filtered),
                amount(suppressed)
            )),
            parts => {
                let (sum, by) = parts.into_iter().find(|(sum, _)| sum.value > 0)?;
                Some(format!("{} of {name} hidden by {by}", amount(sum)))
            }
        }
    }

    /// The suppressions that match no frame, which is how a typing mistake shows.
    pub(crate) fn unused_suppressions(&self) -> Vec<&str> {
        let patterns = self.query.suppressions.patterns.iter().zip(&self.filter.is_used);
        patterns.filter(|(_, is_used)| !**is_used).map(|(pattern, _)| pattern.as_str()).collect()
    }
}

/// A warning that names the first few.
pub(crate) fn unused_note(unused: &[&str]) -> Option<String> {
    let named: Vec<String> = unused.iter().take(3).map(|pattern| format!("`{pattern}`")).collect();
    let more = if unused.len() > 3 { format!(" and {} more", unused.len() - 3) } else { String::new() };
    (!unused.is_empty()).then(|| format!("no frame matches the suppression {}{more}", named.join(", ")))
}
