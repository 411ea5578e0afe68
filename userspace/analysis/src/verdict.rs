//! The answer to `--fail-on-leak`.

use memsampler_facts::units;
use memsampler_recording::notes;
use memsampler_recording::schema::Metric;

use crate::diff::{Change, Diff, noise};
use crate::findings::{self, Confidence};
use crate::metrics::{self, metric_name};
use crate::rows::Sum;
use crate::view::View;
use crate::{frames, groups};

/// With a chance of 95%, a leak of this many samples' worth gets at least one.
const SAMPLES_TO_BE_SURE: f64 = 3.0;

/// Whether more than a limit has leaked, with the reason in words.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// No more than the limit has leaked.
    Passed(String),
    /// More than the limit has leaked.
    Leaked(String),
    /// The recording cannot tell.
    Unknown(String),
}

impl Verdict {
    /// The same verdict, with its reason in other words.
    pub fn reworded(self, reword: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Passed(reason) => Self::Passed(reword(reason)),
            Self::Leaked(reason) => Self::Leaked(reword(reason)),
            Self::Unknown(reason) => Self::Unknown(reword(reason)),
        }
    }

    /// Turns a pass into [`Verdict::Unknown`] if there is a `reason` to think that a leak could have been missed.
    pub fn unless_missed(self, reason: Option<String>) -> Self {
        match (self, reason) {
            (Self::Passed(_), Some(reason)) => Self::Unknown(reason),
            (verdict, _) => verdict,
        }
    }

    /// `amount` is known to within its margin, and `weight` is what one sample stands for.
    fn of(amount: Sum, weight: f64, limit: u64, words: String) -> Self {
        let uncertainty = amount.margin().max(SAMPLES_TO_BE_SURE * weight);
        if amount.value as f64 - amount.margin() > limit as f64 {
            Self::Leaked(words)
        } else if amount.value as f64 + uncertainty > limit as f64 {
            Self::Unknown(format!(
                "{words}, but the samples may be off by {}; record with a smaller --sample-interval, or raise the limit",
                units::size(uncertainty as i64)
            ))
        } else {
            Self::Passed(words)
        }
    }
}

impl View<'_> {
    /// Judges the blocks that were not freed, and the findings of growth.
    pub fn verdict(&self, limit: u64) -> Verdict {
        let mut found = findings::findings(self).into_iter().filter(|finding| finding.confidence > Confidence::Low);
        if let Some(leak) = found.find(|finding| finding.kind.is_leak() && finding.bytes.max(0) as u64 > limit) {
            let by = leak.culprit.map(|group| format!(" in {}", group.culprit(self.tables)));
            let kind = leak.kind.name();
            let size = units::size(leak.bytes);
            return Verdict::Leaked(format!("{kind} of {size}{}", by.unwrap_or_default()));
        }
        if let Some(reason) = self.inconclusive_reason(Metric::MallocLive).or_else(|| self.unknown_key_note()) {
            return Verdict::Unknown(reason);
        }
        // A runtime never frees what it needs to run. Where that keeps growing, there is a finding.
        let mut rows = self.rows(Metric::MallocLive);
        rows.retain(|row| !frames::is_runtime_work(self.tables, row.stack));
        let groups = groups::new_by_culprit(self.tables, rows);
        let unfreed: Sum = groups.iter().map(|group| group.sum).collect();
        let most = groups.first().map(|group| format!(", the most by {}", group.culprit(self.tables)));
        let words =
            format!("{} was not freed{}", metrics::amount(Metric::MallocLive, unfreed), most.unwrap_or_default());
        Verdict::of(unfreed, noise::weight(self, Metric::MallocLive), limit, words).unless_missed(self.children_note())
    }

    /// Why `metric` may miss a leak, or show a false one.
    fn inconclusive_reason(&self, metric: Metric) -> Option<String> {
        self.no_gc_events_note()
            .or_else(|| self.is_pprof().then(|| "a pprof file does not say how exact its values are".to_owned()))
            .or_else(|| self.malloc_gap_reason(metric))
            .or_else(|| self.incomplete_note().filter(|_| metric == Metric::GcLive))
            .or_else(|| self.damage_note())
            .or_else(|| self.others_note())
            .or_else(|| self.loss_note(metric))
    }

    /// Why the recording has not seen every malloc and free, if `metric` depends on them.
    fn malloc_gap_reason(&self, metric: Metric) -> Option<String> {
        const REMEDY: &str = "record with --malloc probe or --malloc shim";
        let coverage = &self.coverage;
        if !metrics::is_malloc(metric) {
            None
        } else if self.is_heap_snapshot() {
            Some("one heap snapshot cannot show a leak; diff two".into())
        } else if !coverage.was_watched() {
            Some(format!("malloc was not watched; {REMEDY}"))
        } else if coverage.last_gap.is_some() || coverage.share() < 1.0 {
            let percent = (100.0 * coverage.share()).floor();
            Some(format!("malloc was watched for only {percent:.0}% of the time; {REMEDY}"))
        } else if !metrics::is_cumulative(metric) && coverage.has_earlier_gaps {
            Some(
                "malloc was watched with gaps before the recording began; --from 0s leaves the older blocks out".into(),
            )
        } else if self.frees_bypass_shim() {
            Some("some frees bypass the shim; record with --malloc probe".into())
        } else if self.recording.header.min_size > 0 {
            Some("small blocks are left out; record without --min-size".into())
        } else {
            None
        }
    }
}

impl Diff<'_> {
    /// Judges the growth of the metric, in the places where it is real.
    pub fn verdict(&self, limit: u64) -> Verdict {
        let metric = self.metric();
        let inconclusive_reason = |metric| {
            self.sides()
                .into_iter()
                .find_map(|(side, view)| Some(format!("in {side}, {}", view.inconclusive_reason(metric)?)))
        };
        // A label that only AFTER has hides no growth.
        let selects_nothing = || self.after.unknown_key_note().map(|note| format!("in AFTER, {note}"));
        if let Some(reason) = inconclusive_reason(metric).or_else(selects_nothing) {
            return Verdict::Unknown(reason);
        }
        let comparison = self.compare(metric);
        let is_diagnostics =
            |stack| comparison.tables.stack(stack).last().is_some_and(|root| root.name == notes::DIAGNOSTICS);
        let grown =
            comparison.culprits().iter().filter(|one| one.change.delta() > 0 && !is_diagnostics(one.example.stack));
        let in_places = grown.map(|culprit| culprit.change).collect::<Change>().as_sum();
        let in_all = comparison.pairs.iter().filter(|pair| !is_diagnostics(pair.stack)).map(|pair| pair.change);
        let in_all = in_all.collect::<Change>().as_sum();
        let is_exact = comparison.total().variance < 1.0;
        let in_all = if is_exact { Sum { variance: 0.0, ..in_all } } else { in_all };

        let weight = if is_exact && !metrics::is_malloc(metric) { 0.0 } else { noise::weight(&self.after, metric) };
        let judge = |growth: Sum| {
            let amount = metrics::amount(metric, Sum { value: growth.value.max(0), ..growth });
            Verdict::of(growth, weight, limit, format!("{} grew by {amount}", metric_name(metric)))
        };
        // Without malloc the diff falls back on another metric. A pass by that metric counts only if the user chose it.
        let is_fallback = self.after.query.metric.is_none() && metric != Metric::GcLive;
        match (judge(in_places), judge(in_all), inconclusive_reason(Metric::MallocLive).filter(|_| is_fallback)) {
            (leaked @ Verdict::Leaked(_), ..) | (_, leaked @ Verdict::Leaked(_), _) => leaked,
            (.., Some(reason)) => Verdict::Unknown(format!("{reason}, or choose another --metric")),
            (_, unknown @ Verdict::Unknown(_), _) => unknown,
            (verdict, ..) => verdict.unless_missed(self.after.children_note().map(|note| format!("in AFTER, {note}"))),
        }
    }
}
