//! How much `--focus`, `--ignore` and `--suppressions` hide.

use memsampler_recording::schema::Metric;

use crate::filter::Visibility;
use crate::metrics::{self, metric_name};
use crate::rows::Sum;
use crate::view::View;

/// What is left out of one metric.
pub struct Hidden {
    /// By `--focus` and `--ignore`.
    pub filtered: Sum,
    /// By each suppression.
    pub suppressed: Vec<Sum>,
}

impl Hidden {
    /// What all suppressions hide together.
    pub fn all_suppressed(&self) -> Sum {
        self.suppressed.iter().copied().collect()
    }

    /// What the whole query hides.
    pub fn total(&self) -> Sum {
        [self.filtered, self.all_suppressed()].into_iter().collect()
    }
}

impl View<'_> {
    /// Whether the stack passes `--focus`, `--ignore` and `--suppressions`.
    pub fn shows(&self, stack: u32) -> bool {
        self.filter.visibility(self.tables, stack) == Visibility::Shown
    }

    /// What the query hides of `metric`.
    pub fn hidden(&self, metric: Metric) -> Hidden {
        let mut hidden =
            Hidden { filtered: Sum::default(), suppressed: vec![Sum::default(); self.filter.is_used.len()] };
        for row in if self.filter.is_active { self.unfiltered_rows(metric) } else { &[] } {
            match self.filter.visibility(self.tables, row.stack) {
                Visibility::Shown => {}
                Visibility::Filtered => hidden.filtered.add(row.sum),
                Visibility::Suppressed(index) => hidden.suppressed[index].add(row.sum),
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
        let name = metric_name(metric);
        let amount = |sum: Sum| (sum.value > 0).then(|| metrics::amount(metric, sum));
        match (amount(hidden.filtered), amount(hidden.all_suppressed())) {
            (Some(filtered), Some(suppressed)) => {
                Some(format!("{filtered} of {name} hidden by {options}, and {suppressed} by suppressions"))
            }
            (Some(filtered), None) => Some(format!("{filtered} of {name} hidden by {options}")),
            (None, Some(suppressed)) => Some(format!("{suppressed} of {name} hidden by suppressions")),
            (None, None) => None,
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
