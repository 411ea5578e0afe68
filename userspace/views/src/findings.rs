//! What is wrong, with the evidence and what to do. `docs/findings.md` gives each rule and its thresholds.

mod advice;
pub(crate) mod allocator;
mod finalizers;
mod growth;
mod leaks;
mod limits;
pub(crate) mod malloc_tuning;
mod managed;
mod next_steps;
mod runtime;

use memsampler_facts::SECOND;

use crate::culprit::Group;
use crate::view::{Sum, View};
pub(crate) use advice::is_runtime_at_work;
pub(crate) use next_steps::next_steps;

const MIB: i64 = 1 << 20;
/// What is seen for less time than this may be a warm-up or a cache that fills.
const CONVINCING: u64 = 60 * SECOND;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    NativeLeak,
    AllocatorRetention,
    FinalizerBlocked,
    FinalizerBacklog,
    CodeGrowth,
    ThreadGrowth,
    ManagedLeak,
    GcNotRun,
    GcFragmentation,
    GcRetention,
    HighMemoryLoad,
    PageCache,
    MapCount,
}

impl Kind {
    /// Whether it is memory that keeps growing, and that nothing will free.
    pub(crate) fn is_leak(self) -> bool {
        use Kind::*;
        matches!(self, NativeLeak | ManagedLeak | CodeGrowth | ThreadGrowth | FinalizerBlocked)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::NativeLeak => "native-leak",
            Self::AllocatorRetention => "allocator-retention",
            Self::FinalizerBlocked => "finalizer-blocked",
            Self::FinalizerBacklog => "finalizer-backlog",
            Self::CodeGrowth => "code-growth",
            Self::ThreadGrowth => "thread-growth",
            Self::ManagedLeak => "managed-leak",
            Self::GcNotRun => "gc-not-run",
            Self::GcFragmentation => "gc-fragmentation",
            Self::GcRetention => "gc-retention",
            Self::HighMemoryLoad => "high-memory-load",
            Self::PageCache => "page-cache",
            Self::MapCount => "map-count",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Confidence {
    Low,
    Medium,
    High,
}

impl Confidence {
    pub(crate) fn name(self) -> &'static str {
        ["low", "medium", "high"][self as usize]
    }

    /// A level is a fact, but in a process that has just started it may be about to change.
    fn of_level(view: &View<'_>) -> Self {
        if view.is_cold_start() { Self::Medium } else { Self::High }
    }

    /// For a trend that was seen for this long.
    fn of_trend(observed: u64) -> Self {
        if observed >= CONVINCING { Self::High } else { Self::Medium }
    }
}

pub(crate) struct Finding {
    pub(crate) kind: Kind,
    pub(crate) bytes: i64,
    pub(crate) confidence: Confidence,
    /// Nanoseconds.
    pub(crate) observed: u64,
    pub(crate) summary: String,
    pub(crate) advice: String,
    pub(crate) culprit: Option<Group>,
    /// Bytes a second, for something that grows.
    pub(crate) rate: Option<f64>,
    /// The numbers behind the summary, for scripts.
    pub(crate) evidence: Vec<(&'static str, f64)>,
}

impl Finding {
    /// Of medium confidence and seen over the whole range, until told otherwise.
    fn new(kind: Kind, view: &View<'_>, bytes: i64, summary: String, advice: impl Into<String>) -> Self {
        let confidence = Confidence::Medium;
        let observed = view.length();
        let advice = advice.into();
        Self { kind, bytes, confidence, observed, summary, advice, culprit: None, rate: None, evidence: Vec::new() }
    }

    /// The same for something that grows steadily.
    fn growing(
        kind: Kind,
        view: &View<'_>,
        growth: growth::Growth,
        summary: String,
        advice: impl Into<String>,
    ) -> Self {
        let observed = growth.observed;
        let rate = Some(growth.rate());
        Self {
            observed,
            rate,
            confidence: Confidence::of_trend(observed),
            ..Self::new(kind, view, growth.amount, summary, advice)
        }
    }

    /// Whether `other` may be no more than a symptom of this.
    fn explains(&self, other: &Self) -> bool {
        use Kind::*;
        match (self.kind, other.kind) {
            (FinalizerBlocked, _) => other.kind != FinalizerBlocked,
            (CodeGrowth | ThreadGrowth, MapCount) => true,
            (CodeGrowth | ThreadGrowth, ManagedLeak | GcNotRun) => other.bytes <= self.bytes.saturating_mul(10),
            (FinalizerBacklog, GcNotRun | AllocatorRetention) | (ManagedLeak, GcFragmentation | GcRetention) => true,
            (NativeLeak | AllocatorRetention, MapCount) | (GcFragmentation, GcRetention) => true,
            _ => false,
        }
    }

    fn weight(&self) -> i64 {
        match self.kind {
            // Every other finding is a reason for this one.
            Kind::HighMemoryLoad => -1,
            // It takes no bytes, and crashes the process all the same.
            Kind::MapCount => i64::MAX / 2,
            _ => self.bytes,
        }
    }
}

fn is_mostly_shown(view: &View<'_>, group: &Group) -> bool {
    let hidden: Sum = group.rows.iter().filter(|row| !view.selects(row)).map(|row| row.sum).collect();
    if group.sum.value > 0 { hidden.value <= group.sum.value / 2 } else { view.shows(group.stack()) }
}

/// The most important first, and a cause before its symptom.
pub(crate) fn findings(view: &View<'_>) -> Vec<Finding> {
    let mut found: Vec<Finding> =
        [runtime::code_growth(view), runtime::thread_growth(view)].into_iter().flatten().collect();
    // The runtime mallocs a good deal for each method and thread, and that is no leak of its own.
    let runtime_is_explained = !found.is_empty();
    let blocked = finalizers::blocked(view);
    found.extend(leaks::find(view, runtime_is_explained, blocked.is_some()));
    found.extend(blocked);
    found.extend(managed::find(view));
    found.extend(
        [allocator::retention, limits::page_cache, limits::map_count, limits::memory_load]
            .iter()
            .filter_map(|rule| rule(view)),
    );

    // A rule that starts from the ledger picks its culprit among all stacks, so that hiding it does not put the blame on
    // another. Such a finding goes with its culprit here.
    found.retain(|finding| finding.culprit.as_ref().is_none_or(|group| is_mostly_shown(view, group)));

    let rank = |one: &Finding| {
        let symptoms = found.iter().filter(|other| one.explains(other));
        let causes = found.iter().filter(|other| other.explains(one)).count();
        (std::cmp::Reverse(symptoms.map(Finding::weight).fold(one.weight(), i64::max)), causes)
    };
    let ranks: Vec<_> = found.iter().map(rank).collect();
    let mut ranked: Vec<_> = ranks.into_iter().zip(found).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, finding)| finding).collect()
}
