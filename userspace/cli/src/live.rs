//! What recording and tracing share: finding the target, attaching, and knowing when to stop.

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use memsampler_capture::CustomFunction;
use memsampler_process::Process;
use memsampler_runtimes::{AllocationDetail, EventSource, startup};
use memsampler_session::{FollowOptions, Hold, MallocMode, Options, Progress, RundownPolicy, Session, Sink};
use memsampler_views::units::{parse_size, parse_time};

use crate::args::{UsageError, parse_percent};
use crate::launch::Launched;
use crate::signals::Interruption;
use crate::{console, oom};

/// What recording and tracing share.
#[derive(Args)]
pub struct LiveArgs {
    /// The process: its pid, or a name or container id that matches exactly one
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

/// The process to follow.
pub struct Target {
    pub process: Arc<Process>,
    launched: Option<Launched>,
    pub hold: Arc<Hold>,
    was_oom_killed: bool,
    pub interruption: Interruption,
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
                launched: self.pid.is_none(),
                probes_children: false,
                // Each name must last as long as the samples that bear it.
                custom: self.alloc_fns.clone().leak(),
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

impl Target {
    /// Finds the process, or starts the command and holds it.
    pub fn open(args: &LiveArgs) -> Result<Self> {
        let has_probes = matches!(args.malloc, Malloc::Auto | Malloc::Probe);
        let advice = "--alloc-fn needs probes; use --malloc auto or --malloc probe";
        ensure!(has_probes || args.alloc_fns.is_empty(), UsageError(advice.into()));
        let needs_start = args.gc_alloc == Some(GcAlloc::Every);
        let advice = "--gc-alloc=every works only from the runtime's start; give -- COMMAND, or use --gc-alloc";
        ensure!(!needs_start || args.pid.is_none(), UsageError(advice.into()));
        let (process, launched) = match (&args.pid, args.program.split_first()) {
            (Some(wanted), _) => (Arc::new(memsampler_process::find(wanted)?), None),
            (None, Some((program, arguments))) => {
                memsampler_capture::check_privileges()?;
                let launched = Launched::start(program, arguments, needs_start.then_some(startup::WAIT_FOR_US))?;
                let advice = "--gc-alloc=every needs COMMAND to be the .NET program itself, such as `dotnet App.dll`, and not a script";
                ensure!(!needs_start || startup::is_host(&launched.process), UsageError(advice.into()));
                (launched.process.clone(), Some(launched))
            }
            (None, None) => bail!(UsageError("say what to follow: --pid PID, or -- COMMAND".into())),
        };
        memsampler_capture::check_privileges()?;
        let hold = Arc::new(Hold::default());
        Ok(Self { process, launched, interruption: Interruption::watch(hold.clone())?, hold, was_oom_killed: false })
    }

    /// Runs a session to its end. `on_progress` is called several times a second, and says whether to go on.
    pub fn follow<S: Sink>(
        &mut self,
        options: &Options,
        duration: Option<Duration>,
        sink: &mut S,
        mut on_progress: impl FnMut(&mut S, Duration, Progress) -> bool,
    ) -> Result<()> {
        let is_interrupted = || self.interruption.is_requested();
        let mut session = oom::blame_kill(&self.process, || {
            Session::attach(self.process.clone(), options, self.hold.clone(), is_interrupted, sink)
        })?;
        let until = duration.map_or("Ctrl-C".to_owned(), |time| {
            format!("Ctrl-C or {} from now", memsampler_views::units::time(time.as_nanos() as u64))
        });
        console::say(&format!(
            "attached to {} (pid {}) until {until}",
            self.process.comm().unwrap_or_default(),
            self.process.pid()
        ));
        let start = Instant::now();
        self.launched.as_mut().map(Launched::release).transpose()?;
        while !is_interrupted() && duration.is_none_or(|duration| start.elapsed() < duration) {
            if !session.poll(sink) || !on_progress(sink, start.elapsed(), session.progress()) {
                break;
            }
        }
        self.was_oom_killed = session.finish(sink);
        if self.was_oom_killed {
            sink.warning(&format!("the OOM killer killed process {}", self.process.pid()));
        }
        Ok(())
    }

    /// The status to exit with, which is the command's if there is one.
    pub fn exit_status(self) -> Result<ExitCode> {
        self.launched.map_or(Ok(oom::status(self.was_oom_killed)), |launched| launched.wait(&self.interruption))
    }
}
