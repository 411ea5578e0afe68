//! What to record.

use memsampler_capture::{Capture, FollowOptions, MallocMode};
use memsampler_recording::schema::{Header, Label};
use memsampler_runtimes::{AllocationDetail, EventSource, RundownPolicy};

use crate::WRITER;
use crate::heap::TriggerOptions;

/// What to record.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// What the kernel side watches.
    pub follow: FollowOptions,
    /// What the hooks and probes may cost: a share of the target's CPU time, or of one core if that is more.
    pub max_overhead: f64,
    /// Whether to ask the runtime for the names of code that is already compiled.
    pub rundown: RundownPolicy,
    /// Whether the process is new, and stands still until the attach is over. Its runtime cannot answer meanwhile.
    pub is_held: bool,
    /// Infrastructure labels of the whole recording.
    pub labels: Vec<Label>,
    /// Whether and how to follow managed allocations.
    pub allocations: Option<AllocationDetail>,
    /// The event sources to follow.
    pub events: Vec<EventSource>,
    /// Whether to go ahead even if the target may not have the memory for memsampler, a snapshot or a dump.
    pub force: bool,
    /// When to take a snapshot of the managed heap, or a dump.
    pub triggers: TriggerOptions,
}

impl Options {
    pub(crate) fn of_runtime(&self) -> memsampler_runtimes::Options {
        memsampler_runtimes::Options {
            rundown: self.rundown,
            names: true,
            collections: self.follow.lifetimes,
            launched: self.follow.launched || self.is_held,
            is_one_of_many: false,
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
