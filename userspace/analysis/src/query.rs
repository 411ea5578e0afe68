//! What a report is asked to show.

use std::time::Duration;

use memsampler_recording::schema::Metric;
use regex::Regex;

use crate::suppressions::Suppressions;

/// What a report should show.
#[derive(Debug, Clone, Default)]
pub struct Query {
    /// Absent for each format's own choice.
    pub metric: Option<Metric>,
    /// Only what was acquired from this time on.
    pub from: Option<Duration>,
    /// The state at this time.
    pub to: Option<Duration>,
    /// Only samples that have all these labels, themselves or through their process.
    pub labels: Vec<(String, String)>,
    /// If there are any, only stacks with a frame that matches one.
    pub focus: Vec<Pattern>,
    /// No stacks with a frame that matches one.
    pub ignore: Vec<Pattern>,
    /// `module`, or the key of a sample label.
    pub group_by: Option<String>,
    /// Known allocations to hide.
    pub suppressions: Suppressions,
    /// Whether pprof output also gets the infrastructure labels.
    pub infrastructure_labels: bool,
}

/// A regular expression for a frame's name, library or source file.
#[derive(Debug, Clone)]
pub struct Pattern(pub(crate) Regex);

impl Pattern {
    /// The expression as it was written.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// Compiles `text`. The error is one line.
    pub fn new(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err("it is empty, and would match every frame".to_owned());
        }
        Regex::new(text).map(Self).map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ").trim_end_matches('.');
            format!("it is no regular expression ({cause}); for that very text, write '{}'", regex::escape(text))
        })
    }
}

/// Why a recording cannot answer a query.
#[derive(Debug)]
pub struct QueryError(pub(crate) String);

impl std::fmt::Display for QueryError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for QueryError {}
