//! The answer to `--fail-on-leak`.

use memsampler_recording::notes;
use memsampler_recording::schema::Metric;

use crate::culprit::{self, Blame};
use crate::diff::{Change, Diff, noise};
use crate::findings::{self, Confidence};
use crate::view::{Sum, View};
use crate::{metric_name, metrics, units};

/// With a chance of 95%, a leak of this many samples' worth gets at least one.
const SAMPLES_TO_BE_SURE: f64 = 3.0;

/// Whether more than a limit has leaked, with the reason in words.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// It has not.
    Passed(String),
    /// It has.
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

    /// Turns a pass into no telling if there is a `reason` to think that a leak could have been missed.
    pub fn unless_missed(self, reason: Option<String>) -> Self {
        match (self, reason) {
            (Self::Passed(_), Some(reason)) => Self::Unknown(reason),
            (verdict, _) => verdict,
        }
    }

    /// `amount` is known to within its margin, and `weight` is what one sample stands for.
    fn of(amount: Sum, weight: f64, limit: u64, words: String) -> Self {
        let doubt = amount.margin().max(SAMPLES_TO_BE_SURE * weight);
        if amount.value as f64 - amount.margin() > limit as f64 {
            Self::Leaked(words)
        } else if amount.value as f64 + doubt > limit as f64 {
            Self::Unknown(format!(
                "{words}, but the samples may be off by {}; record with a smaller --sample-interval, or raise the limit",
                units::size(doubt as i64)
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
            let by = leak.culprit.map(|group| format!(" in {}", Blame::of(self.tables, group.stack()).culprit()));
            let kind = leak.kind.name();
            let size = units::size(leak.bytes);
            return Verdict::Leaked(format!("{kind} of {size}{}", by.unwrap_or_default()));
        }
        if let Some(reason) = self.blind_spot(Metric::MallocLive).or_else(|| self.unknown_key_note()) {
            return Verdict::Unknown(reason);
        }
        // A runtime never frees what it needs to run. Where that keeps growing, there is a finding.
        let mut rows = self.rows(Metric::MallocLive);
        rows.retain(|row| !findings::is_runtime_at_work(self, row.stack));
        let groups = culprit::growth(self.tables, rows);
        let unfreed: Sum = groups.iter().map(|group| group.sum).collect();
        let most =
            groups.first().map(|group| format!(", the most by {}", Blame::of(self.tables, group.stack()).culprit()));
        let words =
            format!("{} was not freed{}", metrics::amount(Metric::MallocLive, unfreed), most.unwrap_or_default());
        Verdict::of(unfreed, noise::weight(self, Metric::MallocLive), limit, words).unless_missed(self.children_note())
    }

    /// Why `metric` may miss a leak, or show a false one.
    fn blind_spot(&self, metric: Metric) -> Option<String> {
        let is_malloc = metrics::is_malloc(metric);
        let remedy = "record with --malloc probe or --malloc shim";
        if let Some(note) = self.no_gc_events_note() {
            return Some(note);
        }
        let reason = match () {
            () if self.is_pprof() => "a pprof file does not say how exact its values are".to_owned(),
            () if is_malloc && self.is_heap_snapshot() => "one heap snapshot cannot show a leak; diff two".to_owned(),
            () if is_malloc && !self.coverage.was_watched() => format!("malloc was not watched; {remedy}"),
            () if is_malloc && (self.coverage.last_gap.is_some() || self.coverage.share() < 1.0) => {
                format!(
                    "malloc was watched for only {:.0}% of the time; {remedy}",
                    (100.0 * self.coverage.share()).floor()
                )
            }
            () if is_malloc && !metrics::is_cumulative(metric) && self.coverage.has_earlier_gaps => {
                "malloc was watched with gaps before the recording began; --from 0s leaves the older blocks out"
                    .to_owned()
            }
            () if is_malloc && self.frees_escape() => {
                "some frees bypass the shim; record with --malloc probe".to_owned()
            }
            () if is_malloc && self.recording.header.min_size > 0 => {
                "small blocks are left out; record without --min-size".to_owned()
            }
            () => {
                let gap = self.incomplete_note().filter(|_| metric == Metric::GcLive);
                return gap
                    .or_else(|| self.damage_note())
                    .or_else(|| self.others_note())
                    .or_else(|| self.loss_note(metric));
            }
        };
        Some(reason)
    }
}

impl Diff<'_> {
    /// Judges the growth of the metric, in the places where it is real.
    pub fn verdict(&self, limit: u64) -> Verdict {
        let metric = self.metric();
        let blind_spot = |metric| {
            self.sides().into_iter().find_map(|(side, view)| Some(format!("in {side}, {}", view.blind_spot(metric)?)))
        };
        // A label that only AFTER has hides no growth.
        let selects_nothing = || self.after.unknown_key_note().map(|note| format!("in AFTER, {note}"));
        if let Some(reason) = blind_spot(metric).or_else(selects_nothing) {
            return Verdict::Unknown(reason);
        }
        let comparison = self.compare(metric);
        let is_ours = |stack| comparison.tables.stack(stack).last().is_some_and(|root| root.name == notes::DIAGNOSTICS);
        let grown = comparison.culprits().iter().filter(|one| one.change.delta() > 0 && !is_ours(one.example.stack));
        let in_places = grown.map(|culprit| culprit.change).collect::<Change>().as_sum();
        let in_all = comparison.pairs.iter().filter(|pair| !is_ours(pair.stack)).map(|pair| pair.change);
        let in_all = in_all.collect::<Change>().as_sum();
        let is_exact = comparison.total().variance < 1.0;
        let in_all = if is_exact { Sum { variance: 0.0, ..in_all } } else { in_all };

        let weight = if is_exact && !metrics::is_malloc(metric) { 0.0 } else { noise::weight(&self.after, metric) };
        let judge = |growth: Sum| {
            let amount = metrics::amount(metric, Sum { value: growth.value.max(0), ..growth });
            Verdict::of(growth, weight, limit, format!("{} grew by {amount}", metric_name(metric)))
        };
        // Without malloc the diff falls back on another metric, which must not pass in its place unasked.
        let is_stand_in = self.after.query.metric.is_none() && metric != Metric::GcLive;
        match (judge(in_places), judge(in_all), blind_spot(Metric::MallocLive).filter(|_| is_stand_in)) {
            (leaked @ Verdict::Leaked(_), ..) | (_, leaked @ Verdict::Leaked(_), _) => leaked,
            (.., Some(reason)) => Verdict::Unknown(format!("{reason}, or choose another --metric")),
            (_, unknown @ Verdict::Unknown(_), _) => unknown,
            (verdict, ..) => verdict.unless_missed(self.after.children_note().map(|note| format!("in AFTER, {note}"))),
        }
    }
}
