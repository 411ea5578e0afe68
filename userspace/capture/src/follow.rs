//! One followed process.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytemuck::Zeroable;
use libbpf_rs::{MapCore, MapFlags};
use memsampler_allocators::CustomFunction;
use memsampler_process::Process;
use memsampler_shim::Shim;

use crate::allocator_probes::AllocatorProbes;
use crate::governor::{Governor, Notice, Notify};
use crate::overhead::Account;
use crate::perf::{PerfEvents, Source};
use crate::programs::Capture;
use crate::shim_keeper::{self, LibraryLoader, ShimKeeper};
use crate::slot::Slot;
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
    /// The functions of custom allocators, which need probes.
    pub custom: &'static [CustomFunction],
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
    /// The same for page faults.
    pub faults_unwatched: u64,
}

/// A process whose events are being captured. Dropping this ends that.
pub struct Followed {
    governor: Option<Governor>,
    fault_events: Arc<PerfEvents>,
    cpu_events: PerfEvents,
    options: FollowOptions,
    slot: Arc<Slot>,
}

impl Capture {
    /// Nanoseconds of CPU time that one CPU sample stands for.
    pub const CPU_PERIOD: u64 = Source::CpuClock.period();

    /// Stops watching for the frees of all other processes' blocks, which makes room.
    pub fn keep_blocks_of(&self, pids: &HashSet<u32>) {
        let entries =
            self.skeleton.maps.blocks.lookup_batch(1 << 12, MapFlags::ANY, MapFlags::ANY).into_iter().flatten();
        for [pid, address] in entries.filter_map(|(key, _)| bytemuck::try_pod_read_unaligned::<[u64; 2]>(&key).ok()) {
            if !pids.contains(&(pid as u32)) {
                self.forget_blocks(pid as u32, std::iter::once(address), u64::MAX);
            }
        }
    }

    fn forget_blocks(&self, pid: u32, addresses: impl Iterator<Item = u64>, sampled_until: u64) {
        let blocks = &self.skeleton.maps.blocks;
        for key in addresses.map(|address| [u64::from(pid), address]) {
            let key = bytemuck::bytes_of(&key);
            let mut sampled = 0u64;
            let found = blocks.lookup_into(key, bytemuck::bytes_of_mut(&mut sampled), MapFlags::ANY);
            if found.unwrap_or(false) && sampled <= sampled_until {
                let _ = blocks.delete(key);
            }
        }
    }

    /// Starts to capture `process`, and returns once every probe is live. `notify` is called from another thread.
    pub fn follow(
        self: &Arc<Self>,
        process: Arc<Process>,
        options: FollowOptions,
        loader: LibraryLoader,
        notify: impl Fn(Notice) + Send + Sync + 'static,
    ) -> Result<Followed> {
        // Before the hooks, which would charge the shim's own mappings to the thread that it borrows.
        let load_shim =
            || if options.launched { Shim::preloaded(process.clone()) } else { shim_keeper::load(&process, loader) };
        if options.malloc == MallocMode::Shim {
            shim_keeper::check_wrappable(&process)?;
        }
        let shim = (options.malloc == MallocMode::Shim).then(load_shim).transpose()?;
        self.hook()?;
        let reports_forks = options.malloc != MallocMode::Off && !options.probes_children;
        if reports_forks {
            self.clear_forked_children()?;
        }
        let target = Target {
            min_size: options.min_size,
            interval: options.sample_interval.map_or(wire::ADAPTIVE, |bytes| bytes.min(wire::ADAPTIVE - 1)),
            since: memsampler_process::now(),
            pace: 7,
            track_frees: options.lifetimes.into(),
            reports_forks: reports_forks.into(),
            ..Target::zeroed()
        };
        let slot = Arc::new(Slot::open(self.clone(), process.clone(), &target)?);
        let mut followed =
            Followed { governor: None, fault_events: Arc::default(), cpu_events: PerfEvents::default(), options, slot };
        followed.open_perf_events()?;
        let notify: Notify = Arc::new(notify);
        if options.malloc != MallocMode::Probe {
            self.overhead.open(process.pid(), Account::new(process, notify.clone(), followed.fault_events.clone()));
        }
        followed.governor = match (options.malloc, shim) {
            (_, Some(shim)) => {
                let keeper = ShimKeeper::start(followed.slot.clone(), target, notify, shim, loader)?;
                Some(Governor::spawn(|orders| keeper.run(orders))?)
            }
            (MallocMode::Off | MallocMode::Shim, None) => None,
            (MallocMode::Auto | MallocMode::Probe, None) => Some(followed.start_probes(target, notify)?),
        };
        Ok(followed)
    }
}

impl Followed {
    fn start_probes(&self, target: Target, notify: Notify) -> Result<Governor> {
        let Self { slot, options, .. } = self;
        // Only the C library can be foreseen. Any other must be loaded before its first call can be probed.
        if options.launched && (!options.custom.is_empty() || memsampler_allocators::may_load_another(&slot.process)) {
            memsampler_shim::run_until_linked(&slot.process)?;
        }
        let has_budget = options.malloc == MallocMode::Auto;
        let probes = AllocatorProbes::start(slot.clone(), target, notify, options.custom, has_budget)?;
        let governor = Governor::spawn(move |orders| probes.run(has_budget, orders))?;
        slot.capture.overhead.set_governor(slot.process.pid(), governor.orders.clone());
        Ok(governor)
    }

    fn open_perf_events(&self) -> Result<()> {
        let programs = &self.slot.capture.skeleton.progs;
        let sources = [
            (self.options.lifetimes, &*self.fault_events, Source::PageFaults, &programs.page_fault),
            (self.options.cpu, &self.cpu_events, Source::CpuClock, &programs.cpu_clock),
        ];
        for (_, events, source, program) in sources.into_iter().filter(|(is_wanted, ..)| *is_wanted) {
            events.attach(&self.slot.process, source, program.as_fd()).map_err(|error| {
                let remedy = match error.kind() {
                    std::io::ErrorKind::PermissionDenied => {
                        "allow perf_event_open, and grant CAP_SYS_ADMIN if kernel.perf_event_paranoid is above 2"
                    }
                    _ => "allow perf_event_open, and one open file per thread",
                };
                anyhow!("cannot open a perf event ({error}); {remedy}")
            })?;
        }
        Ok(())
    }

    /// The counts so far.
    pub fn losses(&self) -> Losses {
        let meter = self.slot.meter();
        let (mappings_unwatched, faults_unwatched) = self.slot.capture.overhead.unwatched(self.slot.process.pid());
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
        self.slot.live_samples.store(live as u64, Ordering::Relaxed);
        self.slot.capture.forget_blocks(self.slot.process.pid(), forgotten.iter().copied(), time);
    }

    /// Call it after an exec. The kernel ends a thread's perf events when it starts a program with other privileges.
    pub fn resume_sampling(&self) -> Result<()> {
        if self.slot.process.auxiliary_value(libc::AT_SECURE).is_ok_and(|secure| secure.is_some()) {
            // The old ones stay, in case they have survived and are the ones that count.
            self.open_perf_events()?;
        }
        Ok(())
    }

    /// Looks for the allocator again, because the process has loaded a new program or library. It waits up to `timeout`
    /// for the new probes.
    pub fn relocate(&self, timeout: Duration) {
        self.governor.iter().for_each(|governor| governor.relocate(timeout));
    }

    /// Takes the allocator probes off and waits for that, or lets them back on.
    pub fn set_probes_paused(&self, is_paused: bool) {
        self.governor.iter().for_each(|governor| governor.set_paused(is_paused));
    }

    /// The same for the other hooks that the budget covers, in every followed process.
    pub fn set_hooks_paused(&self, is_paused: bool) {
        self.slot.capture.set_suspended(is_paused);
    }
}
