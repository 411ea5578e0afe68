//! What changed between two recordings.

mod comparison;
mod files;
mod merge;
pub(crate) mod noise;

use memsampler_facts::units;
use memsampler_recording::Recording;
use memsampler_recording::schema::Metric;

use crate::hidden;
use crate::metrics::{self, METRICS, metric_name};
use crate::notes::distinct;
use crate::query::{Query, QueryError};
use crate::view::View;
pub use comparison::{Comparison, Culprit, Pair};
pub use noise::Change;

/// Two recordings under one query.
pub struct Diff<'a> {
    /// The earlier recording.
    pub before: View<'a>,
    /// The later recording.
    pub after: View<'a>,
    metric: Metric,
}

impl<'a> Diff<'a> {
    /// Fails unless both recordings have the metric, or without one any metric in common.
    pub fn new(before: &'a Recording, after: &'a Recording, query: &'a Query) -> Result<Self, QueryError> {
        let view = |side: &str, recording| {
            let view = View::new(recording, query).and_then(|view| match query.metric {
                // Otherwise the other recording's whole value would pass for a change.
                Some(metric) if !view.has(metric) => {
                    Err(QueryError("malloc was not watched; record again without --malloc off".into()))
                }
                _ => Ok(view),
            });
            view.map_err(|error| QueryError(format!("in {side}, {error}")))
        };
        let before = view("BEFORE", before)?;
        let after = view("AFTER", after)?;
        let common = || after.by_preference().find(|&metric| before.has(metric) && after.has(metric));
        let metric = query.metric.or_else(common).ok_or_else(|| {
            let [before, after] = [&before, &after].map(|view| match view.metric() {
                metric if view.has(metric) => metric_name(metric),
                _ => "only GCs",
            });
            QueryError(format!(
                "the two have no metric in common: BEFORE has {before}, and AFTER has {after}; make both in the same way"
            ))
        })?;
        Ok(Self { before, after, metric })
    }

    /// The metric of a format that shows just one.
    pub fn metric(&self) -> Metric {
        self.metric
    }

    /// The metrics that both recordings have.
    pub fn metrics(&self) -> impl Iterator<Item = Metric> {
        METRICS.iter().map(|row| row.0).filter(|&metric| self.before.has(metric) && self.after.has(metric))
    }

    /// Compares one metric, stack by stack.
    pub fn compare(&self, metric: Metric) -> Comparison {
        let scale = |view: &View<'_>| match metric {
            Metric::Cpu if view.recording.header.cpu_period > 0 => {
                view.recording.header.cpu_period as f64 / self.cpu_period().max(1) as f64
            }
            _ => 1.0,
        };
        Comparison::new(&self.before, &self.after, metric, [&self.before, &self.after].map(scale))
    }

    /// Each recording with its name on the command line.
    pub(crate) fn sides(&self) -> [(&'static str, &View<'a>); 2] {
        [("BEFORE", &self.before), ("AFTER", &self.after)]
    }

    /// The other metrics that a report shows briefly when none was asked for.
    pub fn secondary_metrics(&self) -> impl Iterator<Item = Metric> {
        // These are recorded only on request, so the user wants to see them.
        let is_optional = |metric| matches!(metric, Metric::GcAlloc | Metric::GcLive | Metric::Events | Metric::Cpu);
        self.metrics().filter(move |&metric| is_optional(metric) && metric != self.metric)
    }

    /// The caveats of `metric`, and what each side's recorder left out or warned of.
    pub fn notes(&self, metric: Metric) -> Vec<String> {
        let of_side = |(side, view): (&'static str, &View<'_>)| {
            view.recorder_notes(metric)
                .into_iter()
                .map(move |note| format!("in {side}, {}", note.trim_end_matches('.')))
        };
        distinct(self.metric_caveats(metric).into_iter().chain(self.sides().into_iter().flat_map(of_side)))
    }

    /// The CPU time of one sample in a comparison: the shorter of the two recordings'.
    pub fn cpu_period(&self) -> u64 {
        self.before.recording.header.cpu_period.min(self.after.recording.header.cpu_period)
    }

    fn periods_note(&self) -> Option<String> {
        let [before, after] = [&self.before, &self.after].map(|view| view.recording.header.cpu_period);
        (before != after).then(|| {
            let [before, after, both] = [before, after, self.cpu_period()].map(|period| period as f64 / 1e6);
            format!("a CPU sample is {before} ms in BEFORE and {after} ms in AFTER, so both are counted in samples of {both} ms")
        })
    }

    /// Says so if the recordings differ in length by over a tenth, and `metric` grows with time.
    fn lengths_note(&self, metric: Metric) -> Option<String> {
        let before = self.before.length();
        let after = self.after.length();
        let has_lengths = !self.sides().iter().any(|(_, view)| view.recording.header.is_snapshot);
        let grows_with_time = metrics::is_cumulative(metric) || metric == Metric::MallocLive;
        if !has_lengths || !grows_with_time || before.abs_diff(after) <= before.max(after) / 10 {
            return None;
        }
        let before = units::time(before);
        let after = units::time(after);
        let has_times = !self.before.is_pprof() && !self.after.is_pprof();
        let remedy = if has_times { "; --to cuts both to one length" } else { "" };
        Some(format!("BEFORE lasts {before} and AFTER {after}, which alone may change {}{remedy}", metric_name(metric)))
    }

    /// Why a change in `metric` may not be what it seems.
    pub fn metric_caveats(&self, metric: Metric) -> Vec<String> {
        let of_side = |(side, view): (&'static str, &View<'_>)| {
            let caveats =
                view.metric_caveats(metric).into_iter().chain(view.loss_note(metric)).chain(view.where_note());
            caveats.map(move |caveat| format!("in {side}, {caveat}"))
        };
        let mut unused = self.before.unused_suppressions();
        let also_unused = self.after.unused_suppressions();
        unused.retain(|pattern| also_unused.contains(pattern));
        let periods = self.periods_note().filter(|_| metric == Metric::Cpu);
        let others =
            [self.lengths_note(metric), periods, hidden::unused_note(&unused), self.after.grouping_note(metric)];
        self.sides().into_iter().flat_map(of_side).chain(others.into_iter().flatten()).collect()
    }
}
