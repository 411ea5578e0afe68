//! The answer to `--fail-on-leak`.

use memsampler_facts::units;
use memsampler_recording::notes;
use memsampler_recording::schema::Metric;

use crate::diff::{Change, Diff, noise};
use crate::findings::{self, Confidence, Finding};
use crate::metrics::{self, metric_name};
use crate::rows::Sum;
use crate::view::View;
use crate::{frames, groups};

/// With a chance of 95%, a leak of this many samples' worth gets at least one.
const SAMPLES_TO_BE_SURE: f64 = 3.0;

/// Whether more than a limit has leaked, with the reason in words.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LeakCheck {
    /// No more than the limit has leaked.
    Passed(String),
    /// More than the limit has leaked.
    Leaked(String),
    /// The recording cannot tell.
    Unknown(String),
}

impl LeakCheck {
    /// A leak is worse than no telling, and that is worse than a pass.
    pub fn severity(&self) -> u8 {
        match self {
            Self::Passed(_) => 0,
            Self::Unknown(_) => 1,
            Self::Leaked(_) => 2,
        }
    }

    /// The same verdict, with its reason in other words.
    pub fn reworded(self, reword: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Passed(reason) => Self::Passed(reword(reason)),
            Self::Leaked(reason) => Self::Leaked(reword(reason)),
            Self::Unknown(reason) => Self::Unknown(reword(reason)),
        }
    }

    /// Turns a pass into [`LeakCheck::Unknown`] if there is a `reason` to think that a leak could have been missed.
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
    /// Judges the findings of every kind of leak, and then the blocks that were not freed.
    pub fn leak_check(&self, limit: u64) -> LeakCheck {
        self.leak_check_without_children(limit).unless_missed(self.children_note())
    }

    /// The same for a process whose children get verdicts of their own.
    pub(crate) fn leak_check_without_children(&self, limit: u64) -> LeakCheck {
        let assessment = findings::assess(self);
        let leaks = || assessment.findings.iter().filter(|finding| finding.kind.is_leak());
        let proven: Vec<&Finding> = leaks().filter(|finding| finding.confidence > Confidence::Low).collect();
        if let Some(words) = self.describe_if_over(&proven, limit) {
            return LeakCheck::Leaked(words);
        }
        let hint = self
            .describe_if_over(&leaks().collect::<Vec<_>>(), limit)
            .map(|words| format!("{words}, but with low confidence"));
        let unexplained = assessment.unexplained.as_ref().filter(|rest| rest.bytes.max(0) as u64 > limit);
        let unexplained = unexplained
            .map(|rest| format!("{} grew by {}, and no rule explains it", rest.owner.name(), units::size(rest.bytes)));
        self.check_samples(limit).unless_missed(hint.or(unexplained))
    }

    /// Names the first of `leaks`, if together they are over the limit.
    pub(crate) fn describe_if_over(&self, leaks: &[&Finding], limit: u64) -> Option<String> {
        let total = leaks.iter().map(|leak| leak.bytes.max(0) as u64).fold(0, u64::saturating_add);
        let first = leaks.first().filter(|_| total > limit)?;
        let by = first.blamed(self.tables).map(|name| format!(" in {name}")).unwrap_or_default();
        let others = if first.bytes.max(0) as u64 > limit {
            String::new()
        } else {
            format!(", and {} with the other leaks", units::size(total))
        };
        Some(format!("{} of {}{by}{others}", first.kind.name(), units::size(first.bytes)))
    }

    fn check_samples(&self, limit: u64) -> LeakCheck {
        if let Some(reason) = self.inconclusive_reason(Metric::MallocLive).or_else(|| self.unknown_key_note()) {
            return LeakCheck::Unknown(reason);
        }
        // A runtime never frees what it needs to run. Where that keeps growing, there is a finding.
        let mut rows = self.rows(Metric::MallocLive);
        rows.retain(|row| !frames::is_runtime_work(self.tables, row.stack));
        let groups = groups::new_by_culprit(self.tables, rows);
        let unfreed: Sum = groups.iter().map(|group| group.sum).collect();
        let most = groups.first().map(|group| format!(", the most by {}", group.culprit(self.tables)));
        let words =
            format!("{} was not freed{}", metrics::amount(Metric::MallocLive, unfreed), most.unwrap_or_default());
        LeakCheck::of(unfreed, noise::weight(self, Metric::MallocLive), limit, words)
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
            Some("some frees went unseen before the recording began; --from 0s leaves the older blocks out".into())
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
    pub fn leak_check(&self, limit: u64) -> LeakCheck {
        let metric = self.metric();
        let inconclusive_reason = |metric| {
            self.sides()
                .into_iter()
                .find_map(|(side, view)| Some(format!("in {side}, {}", view.inconclusive_reason(metric)?)))
        };
        // A label that only AFTER has hides no growth.
        let selects_nothing = || self.after.unknown_key_note().map(|note| format!("in AFTER, {note}"));
        if let Some(reason) = inconclusive_reason(metric).or_else(selects_nothing) {
            return LeakCheck::Unknown(reason);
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
            LeakCheck::of(growth, weight, limit, format!("{} grew by {amount}", metric_name(metric)))
        };
        // Without malloc the diff falls back on another metric. A pass by that metric counts only if the user chose it.
        let is_fallback = self.after.query.metric.is_none() && metric != Metric::GcLive;
        match (judge(in_places), judge(in_all), inconclusive_reason(Metric::MallocLive).filter(|_| is_fallback)) {
            (leaked @ LeakCheck::Leaked(_), ..) | (_, leaked @ LeakCheck::Leaked(_), _) => leaked,
            (.., Some(reason)) => LeakCheck::Unknown(format!("{reason}, or choose another --metric")),
            (_, unknown @ LeakCheck::Unknown(_), _) => unknown,
            (verdict, ..) => verdict.unless_missed(self.after.children_note().map(|note| format!("in AFTER, {note}"))),
        }
    }
}
