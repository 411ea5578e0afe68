//! What a rule returns.

use memsampler_facts::SECOND;

use super::growth::Growth;
use crate::groups::Group;
use crate::view::View;

pub(super) const MIB: i64 = 1 << 20;
/// A trend that is seen for less time than this may be a warm-up, or a cache that fills.
pub(super) const CONVINCING: u64 = 60 * SECOND;

/// What is wrong. Each kind has a file or folder of the same name, with its rules.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Blocks from malloc, or mappings, keep growing.
    NativeLeak,
    /// The allocator keeps freed memory in RAM.
    AllocatorRetention,
    /// The finalizer thread makes no progress.
    FinalizerBlocked,
    /// Native memory waits for a GC to run its finalizers.
    FinalizerBacklog,
    /// The runtime keeps loading or emitting code.
    CodeGrowth,
    /// The number of threads keeps growing.
    ThreadGrowth,
    /// More objects survive each full GC.
    ManagedLeak,
    /// The GC heap grows, and no full GC has run.
    GcNotRun,
    /// The GC heap has large gaps between its live objects.
    GcFragmentation,
    /// The GC keeps memory that its heap does not need.
    GcRetention,
    /// The cgroup or the machine is nearly full.
    HighMemoryLoad,
    /// The cgroup is charged for files.
    PageCache,
    /// The process is running out of mappings.
    MapCount,
}

impl Kind {
    /// Whether it is memory that keeps growing, and that nothing will free.
    pub(crate) fn is_leak(self) -> bool {
        use Kind::*;
        matches!(self, NativeLeak | ManagedLeak | CodeGrowth | ThreadGrowth | FinalizerBlocked)
    }

    /// As reports name it.
    pub fn name(self) -> &'static str {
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

/// How sure a finding is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    /// It is only a hint, and never fails `--fail-on-leak`.
    Low,
    /// It is likely, but a longer recording could clear it.
    Medium,
    /// It was measured for long enough.
    High,
}

impl Confidence {
    /// As reports name it.
    pub fn name(self) -> &'static str {
        ["low", "medium", "high"][self as usize]
    }

    /// For a size that was measured. In a process that has just started, it may be about to change.
    pub(super) fn of_level(view: &View<'_>) -> Self {
        if view.is_cold_start() { Self::Medium } else { Self::High }
    }

    /// For a trend that was seen for this long.
    pub(super) fn of_trend(observed: u64) -> Self {
        if observed >= CONVINCING { Self::High } else { Self::Medium }
    }
}

/// One thing that is wrong, with the evidence and what to do.
pub struct Finding {
    /// What is wrong.
    pub kind: Kind,
    /// The bytes that it explains.
    pub bytes: i64,
    /// How sure it is.
    pub confidence: Confidence,
    /// For how many nanoseconds it was seen.
    pub observed: u64,
    /// What was seen, in words.
    pub summary: String,
    /// What to do.
    pub advice: String,
    /// The stacks that cause it, if they are known.
    pub culprit: Option<Group>,
    /// Bytes a second, for something that grows.
    pub rate: Option<f64>,
    /// The numbers behind the summary, for scripts.
    pub evidence: Vec<(&'static str, f64)>,
}

impl Finding {
    /// A finding of medium confidence that was seen over the whole range.
    pub(super) fn new(kind: Kind, view: &View<'_>, bytes: i64, summary: String, advice: impl Into<String>) -> Self {
        Self {
            kind,
            bytes,
            confidence: Confidence::Medium,
            observed: view.length(),
            summary,
            advice: advice.into(),
            culprit: None,
            rate: None,
            evidence: Vec::new(),
        }
    }

    /// A finding about something that grows steadily.
    pub(super) fn growing(
        kind: Kind,
        view: &View<'_>,
        growth: Growth,
        summary: String,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            observed: growth.observed,
            rate: Some(growth.rate()),
            confidence: Confidence::of_trend(growth.observed),
            ..Self::new(kind, view, growth.amount, summary, advice)
        }
    }
}

/// Whether any of `findings` is of one of these kinds.
pub(super) fn has_any(findings: &[Finding], kinds: &[Kind]) -> bool {
    findings.iter().any(|finding| kinds.contains(&finding.kind))
}
