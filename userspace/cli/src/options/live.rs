//! The options of the commands that attach to a process.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Args, ValueEnum};
use memsampler_capture::CustomFunction;
use memsampler_facts::units::{parse_size, parse_time};
use memsampler_runtimes::{AllocationDetail, EventSource};
use memsampler_session::{FollowOptions, MallocMode, Options, RundownPolicy};

use super::parsers::parse_percent;

/// What recording and tracing share.
#[derive(Args)]
pub struct LiveArgs {
    /// The process, with its descendants: a pid, a name, a systemd unit or a container id
    #[arg(short, long, value_name = "PID", conflicts_with = "program")]
    pub pid: Option<String>,
    /// Stop after this long, such as 30s or 5m
    #[arg(short, long, value_name = "TIME", value_parser = parse_time)]
    pub duration: Option<Duration>,
    /// How malloc is watched
    #[arg(long, value_name = "MODE", default_value = "auto")]
    pub malloc: Malloc,
    /// Also watch a custom allocator's function, such as 'pool_get(_, size)' or 'pool_put(_, block)'; repeatable
    ///
    /// Call each argument size, count, block, or _ if it does not matter; a C++ method's first is `this`. A function with
    /// a size returns a new block, one with a block frees it, and one with both resizes it. Where no argument gives the
    /// size, end with size=BYTES.
    #[arg(long = "alloc-fn", value_name = "[LIBRARY:]NAME(ARGUMENTS)")]
    pub alloc_fns: Vec<CustomFunction>,
    /// The budget of all hooks, unless --malloc is probe: a share of the target's CPU time, or of one core if that is more
    #[arg(long, value_name = "PERCENT", default_value = "2", value_parser = parse_percent)]
    pub max_overhead: f64,
    /// Whether to ask .NET, or a JVM if need be, for the names of code that is already compiled
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    pub rundown: Rundown,
    /// Mean bytes between malloc samples; 0 takes every one [default: adapts to the rate]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub sample_interval: Option<u64>,
    /// Take stacks only for calls of at least this size, such as 4MB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub min_size: Option<u64>,
    /// Also follow .NET's managed allocations
    #[arg(long, value_name = "WHICH", num_args = 0..=1, require_equals = true, default_missing_value = "sampled")]
    pub gc_alloc: Option<GcAlloc>,
    /// Also follow a .NET EventSource's events, with their stacks; repeatable
    #[arg(long = "event", value_name = "PROVIDER[:KEYWORDS[:LEVEL]]")]
    pub events: Vec<EventSource>,
    /// Go ahead even if the process may lack the memory for memsampler in its cgroup, for a snapshot or for a dump
    #[arg(long)]
    pub force: bool,
    /// A command to start, and to follow from its first instruction
    #[arg(last = true, value_name = "COMMAND")]
    pub program: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Malloc {
    /// Probes while they fit the budget, and short bursts past it
    Auto,
    /// Probes, and every other hook, whatever they cost
    Probe,
    /// A small sampler inside the target, which traps only on a sample
    Shim,
    /// Mappings and page faults only
    Off,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum GcAlloc {
    /// About one object in every 100 KB
    Sampled,
    /// Every object, which is very slow and needs -- COMMAND
    Every,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Rundown {
    /// Only where the process can spare the memory, and no thread stalls for 250 ms
    Auto,
    /// Whatever it costs
    On,
    /// Never
    Off,
}

impl From<Rundown> for RundownPolicy {
    fn from(choice: Rundown) -> Self {
        match choice {
            Rundown::Auto => Self::Auto,
            Rundown::On => Self::On,
            Rundown::Off => Self::Off,
        }
    }
}

impl LiveArgs {
    /// The options for a recording, before those that only `record` has.
    pub fn options(&self) -> Options {
        let malloc = match self.malloc {
            Malloc::Auto => MallocMode::Auto,
            Malloc::Probe => MallocMode::Probe,
            Malloc::Shim => MallocMode::Shim,
            Malloc::Off => MallocMode::Off,
        };
        let sample_interval = self.sample_interval;
        let min_size = self.min_size.unwrap_or(0);
        Options {
            follow: FollowOptions {
                malloc,
                sample_interval,
                min_size,
                lifetimes: true,
                cpu: false,
                launched: !self.program.is_empty(),
                probes_children: false,
                defers_probes: false,
                // Each name must last as long as the samples that bear it.
                custom: self.alloc_fns.clone().leak(),
                ..FollowOptions::default()
            },
            max_overhead: self.max_overhead / 100.0,
            rundown: self.rundown.into(),
            force: self.force,
            allocations: self.gc_alloc.map(|which| match which {
                GcAlloc::Sampled => AllocationDetail::Sampled,
                GcAlloc::Every => AllocationDetail::Every,
            }),
            events: self.events.clone(),
            ..Options::default()
        }
    }
}
