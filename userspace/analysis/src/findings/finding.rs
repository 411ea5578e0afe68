//! What a rule returns.

use memsampler_facts::SECOND;
use memsampler_recording::Tables;
use memsampler_recording::schema::{Content, Owner, Root};

use super::growth::Growth;
use crate::advice::Clues;
use crate::descriptors::Tip;
use crate::groups::Group;
use crate::view::View;

pub(super) const MIB: i64 = 1 << 20;
/// A trend that is seen for less time than this may be a warm-up, or a cache that fills. It is a little under a
/// minute, so that a recording of one minute is enough.
pub(super) const CONVINCING: u64 = 54 * SECOND;

/// What is wrong. Each kind has a file or folder of the same name, with its rules.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Blocks from malloc are lost, or they or mappings keep growing.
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
    /// A runtime's live objects keep growing.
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
    /// The cgroup is charged for sockets, or for the kernel's other structures.
    KernelMemory,
    /// The process is running out of mappings.
    MapCount,
    /// Forked processes keep copying the pages that they shared, and there is no room for all the copies.
    CopyOnWrite,
}

impl Kind {
    /// Whether it is memory that keeps growing, and that nothing will free.
    pub(crate) fn is_leak(self) -> bool {
        use Kind::*;
        matches!(self, NativeLeak | ManagedLeak | CodeGrowth | ThreadGrowth | FinalizerBlocked)
    }

    /// Whether it is about the cgroup or the machine, and so the same for every process there.
    pub fn is_shared(self) -> bool {
        matches!(self, Self::HighMemoryLoad | Self::PageCache | Self::KernelMemory)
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
            Self::KernelMemory => "kernel-memory",
            Self::MapCount => "map-count",
            Self::CopyOnWrite => "copy-on-write",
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
    /// What the memory is and what holds it, if a look has found that.
    pub subject: Option<Subject>,
    /// The bytes of each owner that it explains, and that no other finding may count.
    pub claims: Vec<(Owner, i64)>,
    /// Among several processes, those that have it. The summary and the stack are of the first.
    pub pids: Vec<u32>,
}

/// The blocks or objects that a finding is about.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Subject {
    /// Their type.
    pub type_name: String,
    /// The kind of root that holds them.
    pub root: Root,
    /// The path from that root.
    pub holder: Vec<String>,
}

impl Subject {
    pub(super) fn of(row: &Content) -> Self {
        Self { type_name: row.type_name.clone(), root: row.fate(), holder: row.holder.clone() }
    }

    /// Whether something alive holds them, by a path that is known.
    pub fn is_held(&self) -> bool {
        !self.holder.is_empty() && !matches!(self.root, Root::FinalizerQueue | Root::Garbage | Root::Lost)
    }

    /// The variable that holds them, or else the kind of root.
    pub(crate) fn root_name(&self) -> &str {
        match self.root {
            Root::Global => self.holder.first().map_or("a global variable", String::as_str),
            Root::Thread => "a thread",
            Root::Handle | Root::PinnedHandle => "a handle",
            Root::Runtime => "the runtime",
            _ => "something",
        }
    }
}

impl Finding {
    /// The function to blame, if its stack has one.
    pub fn blamed<'a>(&self, tables: &'a Tables) -> Option<&'a str> {
        let attribution = self.culprit.as_ref()?.attribution(tables);
        attribution.deserves_blame().then(|| attribution.culprit())
    }

    /// Whether it is a leak that is proven and has its culprit, so that a longer recording would add nothing.
    pub fn is_settled(&self, tables: &Tables) -> bool {
        let is_proven = self.kind.is_leak() && self.rate.is_some() && self.confidence == Confidence::High;
        is_proven && (self.blamed(tables).is_some() || self.subject.as_ref().is_some_and(Subject::is_held))
    }

    pub(super) fn clues(&self) -> Clues<'_> {
        let stacks = self.culprit.iter().flat_map(|group| group.rows.iter().take(8)).map(|row| row.stack).collect();
        let names = self.subject.iter().flat_map(|subject| subject.holder.iter().chain([&subject.type_name]));
        Clues { stacks, names: names.map(String::as_str).collect() }
    }

    /// The same finding with the first tip that applies, among the runtime's usual causes and then `tips`.
    pub(super) fn with_tip(mut self, view: &View<'_>, tips: &[Tip]) -> Self {
        let clues = self.clues();
        if let Some(tip) = view.tip(view.runtime().causes, &clues).or_else(|| view.tip(tips, &clues)) {
            self.advice = tip.to_owned();
        }
        self
    }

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
            subject: None,
            claims: Vec::new(),
            pids: Vec::new(),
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

/// The sentences on where `growth` leads and how far to trust it, each with a space before it.
pub(super) fn outlook(view: &View<'_>, growth: Growth, may_be_cache: bool) -> String {
    const CAVEAT: &str = " So short a recording cannot tell a leak from a cache that is filling.";
    if view.was_oom_killed() {
        return " It was still growing when the OOM killer took the process.".into();
    }
    view.limit_ahead(growth.rate()) + if may_be_cache && growth.observed < CONVINCING { CAVEAT } else { "" }
}

/// The bytes of `owner` that `findings` explain.
pub fn claimed(findings: &[Finding], owner: Owner) -> i64 {
    let claims = findings.iter().flat_map(|finding| &finding.claims);
    claims.filter(|claim| claim.0 == owner).map(|claim| claim.1).fold(0, i64::saturating_add)
}

/// The sum of `claims`.
pub(super) fn bytes_of(claims: &[(Owner, i64)]) -> i64 {
    claims.iter().map(|claim| claim.1).fold(0, i64::saturating_add)
}

/// Whether any of `findings` is of one of these kinds.
pub(super) fn has_any(findings: &[Finding], kinds: &[Kind]) -> bool {
    findings.iter().any(|finding| kinds.contains(&finding.kind))
}
