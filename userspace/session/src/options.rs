//! What to record.

use memsampler_capture::{Capture, FollowOptions, MallocMode};
use memsampler_process::Scope;
use memsampler_recording::schema::{Header, Label};
use memsampler_runtimes::frames::find_stack_walks;
use memsampler_runtimes::{AllocationDetail, EventSource, RundownPolicy};

use crate::pace::Pace;
use crate::snapshot::conditions::TriggerOptions;

/// How a recording names the program that wrote it.
pub(crate) const WRITER: &str = concat!("memsampler ", env!("CARGO_PKG_VERSION"));

/// What to record.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Which further processes a [`crate::Session`] follows.
    pub scope: Scope,
    /// What the kernel side watches.
    pub follow: FollowOptions,
    /// What the hooks and probes may cost: a share of the target's CPU time, or of one core if that is more.
    pub max_overhead: f64,
    /// Whether to ask the runtime for the names of code that is already compiled.
    pub rundown: RundownPolicy,
    /// Whether the process is a new descendant of a command, which another thread holds until the attach is over.
    pub is_held: bool,
    /// Infrastructure labels of the whole recording.
    pub labels: Vec<Label>,
    /// Whether and how to follow managed allocations.
    pub allocations: Option<AllocationDetail>,
    /// The event sources to follow.
    pub events: Vec<EventSource>,
    /// Whether to go ahead even if the target may not have the memory for memsampler, a snapshot or a dump.
    pub force: bool,
    /// Whether a [`crate::Session`] looks at the heaps from its start to its end.
    pub contents: bool,
    /// Whether it ends without the last of those looks, so that nobody has to wait for it.
    pub skips_last_look: bool,
    /// When to take a snapshot of the managed heap, or a dump.
    pub triggers: TriggerOptions,
}

impl Options {
    /// Whether the process is held by ptrace until the attach is over, so that its runtime cannot answer meanwhile.
    pub(crate) fn is_standing_still(&self) -> bool {
        self.follow.launched || self.is_held
    }

    /// The options for a further process of the service. Another program need not have the main one's custom allocator.
    pub(crate) fn for_member(&self, runs_same_program: bool) -> Self {
        let custom = if runs_same_program { self.follow.custom } else { &[] };
        Self {
            scope: Scope::Alone,
            follow: FollowOptions { launched: false, custom, ..self.follow },
            allocations: self.allocations.map(|_| AllocationDetail::Sampled),
            triggers: TriggerOptions::default(),
            ..self.clone()
        }
    }

    pub(crate) fn for_hooks(&self) -> FollowOptions {
        // A stack for every object would use up any budget at once.
        let has_runtime_stacks = match self.allocations {
            Some(detail) => detail == AllocationDetail::Sampled,
            None => !self.events.is_empty(),
        };
        FollowOptions { stack_walks: has_runtime_stacks.then_some(find_stack_walks), ..self.follow }
    }

    pub(crate) fn for_runtime(&self, pace: Pace) -> memsampler_runtimes::Options {
        memsampler_runtimes::Options {
            rundown: self.rundown,
            names: true,
            collections: self.follow.lifetimes,
            launched: self.is_standing_still(),
            is_one_of_many: pace.skips_quiet_members,
            allocations: self.allocations,
            events: self.events.clone(),
        }
    }

    pub(crate) fn header(&self) -> Header {
        let system = rustix::system::uname();
        let malloc_mode = match self.follow.malloc {
            MallocMode::Off => "off",
            MallocMode::Probe => "probe",
            MallocMode::Auto => "auto",
            MallocMode::Shim => "shim",
        };
        let gc_alloc = match self.allocations {
            None => "",
            Some(AllocationDetail::Sampled) => "sampled",
            Some(AllocationDetail::Every) => "every",
        };
        Header {
            cgroup: self.scope.cgroup_name(),
            writer: WRITER.to_owned(),
            labels: self.labels.clone(),
            host: system.nodename().to_string_lossy().into_owned(),
            kernel: system.release().to_string_lossy().into_owned(),
            malloc_mode: malloc_mode.to_owned(),
            sample_interval: self.follow.sample_interval,
            min_size: self.follow.min_size,
            cpu_period: if self.follow.cpu { Capture::CPU_PERIOD } else { 0 },
            gc_alloc: gc_alloc.to_owned(),
            event_providers: self.events.iter().map(|source| source.name.clone()).collect(),
            ..Header::default()
        }
    }
}
