//! One followed process.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use bytemuck::Zeroable;
use memsampler_allocators::probes::CustomFunction;
use memsampler_process::Process;
use memsampler_shim::Shim;

use crate::aim::Aim;
use crate::allocator_probes::AllocatorProbes;
use crate::capture::Capture;
use crate::control_thread::{Command, ControlThread};
use crate::notice::{Notice, Notify};
use crate::overhead::ProcessCosts;
use crate::perf::Source;
use crate::shim_controller::{self, LibraryLoader, ShimController};
use crate::stack_walks::{FindStackWalks, StackWalkProbes};
use crate::target_entry::TargetEntry;
use crate::watchpoint::Watchpoint;
use crate::wire::{self, Target};

/// How malloc is watched.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum MallocMode {
    /// Not at all.
    #[default]
    Off,
    /// By probes, whatever they and the other hooks cost.
    Probe,
    /// By probes that keep to [the budget](Capture::set_budget).
    Auto,
    /// By the shim.
    Shim,
}

/// What to watch in a process.
#[derive(Debug, Clone, Copy, Default)]
pub struct FollowOptions {
    /// How malloc is watched.
    pub malloc: MallocMode,
    /// Mean bytes between malloc samples, or `None` to adapt to the rate.
    pub sample_interval: Option<u64>,
    /// Smaller calls get no stack.
    pub min_size: u64,
    /// Whether frees and page faults are watched. Without them nothing is known of what stays.
    pub lifetimes: bool,
    /// Whether CPU stacks are sampled.
    pub cpu: bool,
    /// Whether the calling thread holds the process by ptrace at its first instruction.
    pub launched: bool,
    /// Whether its children get probes of their own, and so keep the breakpoints that they inherit.
    pub probes_children: bool,
    /// Whether the probes of [`MallocMode::Auto`] wait for [`Followed::set_probed`].
    pub defers_probes: bool,
    /// The functions of custom allocators, which need probes.
    pub custom: &'static [CustomFunction],
    /// If set, a stack is also copied whenever the runtime takes one for an event of its own.
    pub stack_walks: Option<FindStackWalks>,
}

/// What the kernel side could not deliver or follow.
#[derive(Debug, Clone, Copy, Default)]
pub struct Losses {
    /// Events dropped whole.
    pub events: u64,
    /// Events sent without their stack.
    pub stacks: u64,
    /// Sampled blocks whose free could not be watched for.
    pub untracked_blocks: u64,
    /// The processes that it has started, by any kind of fork.
    pub forks: u64,
    /// Nanoseconds that the allocator probes cost the target.
    pub probe_cost: u64,
    /// Nanoseconds for which the budget kept the hooks on mapping calls off.
    pub mappings_unwatched: u64,
    /// Nanoseconds for which the budget kept the perf events for page faults off.
    pub faults_unwatched: u64,
}

/// A process whose events are being captured. Dropping this ends that.
pub struct Followed {
    control_thread: Option<ControlThread>,
    walk_probes: Option<StackWalkProbes>,
    options: FollowOptions,
    entry: Arc<TargetEntry>,
    /// What deferred probes will start from.
    deferred: Option<(Target, Notify)>,
}

impl Capture {
    /// Nanoseconds of CPU time that one CPU sample stands for.
    pub const CPU_PERIOD: u64 = Source::CpuClock.period();

    /// Starts to capture `process`, and returns once every probe is live. `notify` is called from another thread.
    pub fn follow(
        self: &Arc<Self>,
        process: Arc<Process>,
        options: FollowOptions,
        loader: LibraryLoader,
        notify: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<Followed> {
        // The shim is loaded before the hooks go on, or they would charge its mappings to the thread that it borrows.
        let shim = load_shim_if_wanted(&process, &options, loader)?;
        self.hooks.attach_once(&self.programs)?;
        if options.lifetimes {
            self.hooks.open_once(&self.programs, Source::PageFaults)?;
        }
        if options.cpu {
            self.hooks.open_once(&self.programs, Source::CpuClock)?;
        }
        let reports_forks = options.malloc != MallocMode::Off && !options.probes_children;
        if reports_forks {
            self.clear_forked_children()?;
        }
        let target = Target {
            min_size: options.min_size,
            interval: options.sample_interval.map_or(wire::ADAPTIVE, |bytes| bytes.min(wire::ADAPTIVE - 1)),
            since: memsampler_process::now(),
            pressure_shift: 7,
            track_frees: options.lifetimes.into(),
            samples_cpu: options.cpu.into(),
            reports_forks: reports_forks.into(),
            ..Target::zeroed()
        };
        let entry = Arc::new(TargetEntry::open(self.clone(), process.clone(), &target)?);
        let mut followed = Followed { control_thread: None, walk_probes: None, options, entry, deferred: None };
        let notify: Notify = Arc::new(notify);
        if options.malloc != MallocMode::Probe {
            self.overhead.add_process(process.pid(), ProcessCosts::new(process, notify.clone()));
        }
        if let Some(find) = options.stack_walks {
            followed.walk_probes = Some(StackWalkProbes::start(followed.entry.clone(), find, notify.clone())?);
        }
        followed.control_thread = match (options.malloc, shim) {
            (_, Some(shim)) => {
                let controller = ShimController::start(followed.entry.clone(), target, notify, shim, loader)?;
                Some(ControlThread::spawn(|commands| controller.run(commands))?)
            }
            (MallocMode::Off | MallocMode::Shim, None) => None,
            (MallocMode::Auto, None) if options.defers_probes => {
                followed.deferred = Some((target, notify));
                None
            }
            (MallocMode::Auto | MallocMode::Probe, None) => Some(followed.start_probes(target, notify)?),
        };
        Ok(followed)
    }
}

fn load_shim_if_wanted(process: &Arc<Process>, options: &FollowOptions, loader: LibraryLoader) -> Result<Option<Shim>> {
    if options.malloc != MallocMode::Shim {
        return Ok(None);
    }
    shim_controller::check_wrappable(process)?;
    let shim = if options.launched { Shim::preloaded(process.clone()) } else { shim_controller::load(process, loader) };
    shim.map(Some)
}

impl Followed {
    fn start_probes(&self, target: Target, notify: Notify) -> Result<ControlThread> {
        let Self { entry, options, .. } = self;
        // Only the C library's file is known before it is loaded. Any other must be loaded first, or its first calls
        // are missed.
        if options.launched
            && (!options.custom.is_empty() || memsampler_allocators::probes::may_load_another(&entry.process))
        {
            memsampler_shim::run_until_linked(&entry.process)?;
        }
        let has_budget = options.malloc == MallocMode::Auto;
        let probes = AllocatorProbes::start(entry.clone(), target, notify, options.custom, has_budget)?;
        let control_thread = ControlThread::spawn(move |commands| probes.run(has_budget, commands))?;
        entry.capture.overhead.set_control_thread(entry.process.pid(), control_thread.commands.clone());
        Ok(control_thread)
    }

    /// The counts so far.
    pub fn losses(&self) -> Losses {
        let meter = self.entry.meter();
        let (mappings_unwatched, faults_unwatched) = self.entry.capture.overhead.unwatched(self.entry.process.pid());
        Losses {
            events: meter.lost_events,
            stacks: meter.lost_stacks,
            untracked_blocks: meter.untracked_blocks,
            forks: meter.forks + meter.spawns,
            probe_cost: meter.probe_cost,
            mappings_unwatched,
            faults_unwatched,
        }
    }

    /// Says how many sampled blocks are live, and which are no longer worth watching for. The caller knows the events
    /// only up to `time`, so a later sample at a forgotten address is still watched.
    pub fn update_blocks(&self, time: u64, live: usize, forgotten: &[u64]) {
        self.entry.live_samples.store(live as u64, Ordering::Relaxed);
        self.entry.capture.programs.forget_blocks(self.entry.process.pid(), forgotten.iter().copied(), time);
    }

    /// Tells the probes what to spend their budget on, for as long as they run in bursts.
    pub fn aim(&self, aim: Aim) {
        if let Some(control_thread) = &self.control_thread {
            // The send fails only if the thread has ended.
            let _ = control_thread.commands.send(Command::Aim(aim));
        }
    }

    /// Reports some writes to the 32-bit counter at `address`, unless no debug register is to be had.
    pub fn watch(&self, address: u64) -> Option<Watchpoint> {
        let capture = &self.entry.capture;
        capture.watchpoints.open(&capture.programs, address)
    }

    /// Says that one of the runtime's stacks has passed through native code, so its stack walks are worth probing.
    pub fn want_stack_walks(&self) {
        if let Some(probes) = &self.walk_probes {
            probes.want();
        }
    }

    /// Looks for the allocator and the runtime again, because the process has loaded a new program or library. It waits up
    /// to `timeout` for the allocator's new probes.
    pub fn relocate(&self, timeout: Duration) {
        if let Some(probes) = &self.walk_probes {
            probes.thread.relocate(Duration::ZERO);
        }
        if let Some(control_thread) = &self.control_thread {
            control_thread.relocate(timeout);
        }
    }

    /// Puts the allocator probes on, even if they were deferred, or takes them off. It waits for neither.
    pub fn set_probed(&mut self, is_probed: bool) {
        if let Some(control_thread) = &self.control_thread {
            control_thread.request_pause(!is_probed);
        } else if let Some((target, notify)) = self.deferred.clone().filter(|_| is_probed) {
            let entry = self.entry.clone();
            let started = ControlThread::spawn(move |commands| {
                // With a budget and no custom functions, a failure is only a warning.
                if let Ok(probes) = AllocatorProbes::start(entry, target, notify, &[], true) {
                    probes.run(true, commands);
                }
            });
            let Ok(control_thread) = started else { return };
            self.entry.capture.overhead.set_control_thread(self.entry.process.pid(), control_thread.commands.clone());
            self.control_thread = Some(control_thread);
        }
    }

    /// Takes the allocator probes off and waits for that, or lets them back on.
    pub fn set_probes_paused(&self, is_paused: bool) {
        if let Some(control_thread) = &self.control_thread {
            control_thread.set_paused(is_paused);
        }
    }

    /// Takes off the other hooks that the budget covers, in every followed process, or lets them back on.
    pub fn set_hooks_paused(&self, is_paused: bool) {
        let capture = &self.entry.capture;
        capture.overhead.set_suspended(&capture.programs, &capture.hooks, is_paused);
        if let Some(probes) = &self.walk_probes {
            probes.thread.set_paused(is_paused);
        }
    }
}
