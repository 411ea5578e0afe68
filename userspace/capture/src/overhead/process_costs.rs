//! What one process's hooks and probes have cost.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use bytemuck::Zeroable;
use memsampler_facts::{MILLISECOND, SECOND};
use memsampler_process::Process;

use super::duty_cycle::moving_rate;
use super::load::Load;
use crate::control_thread::Command;
use crate::notice::{Hook, Notice, Notify};
use crate::wire::Meter;

/// The control thread is woken whenever its probes have cost this much more.
const WAKING_COST: u64 = 2 * MILLISECOND;

/// The nanoseconds that the shared hooks have cost one process since its last charge.
pub(super) struct Spent {
    pub(super) on_syscalls: u64,
    pub(super) on_faults: u64,
}

pub(crate) struct ProcessCosts {
    process: Arc<Process>,
    notify: Notify,
    pub(super) control_thread: Option<Sender<Command>>,
    /// The allocator probes' total cost when that thread was last woken.
    woken_at_cost: u64,
    /// The meter as of the last charge.
    meter: Meter,
    /// The cores that the allocator probes have cost lately.
    malloc_rate: f64,
    pub(super) malloc_wants_more: bool,
    /// The cores that the probes on its runtime's stack walks would spend.
    pub(super) walk_demand: f64,
    /// The cores that all its hooks have cost in the last few seconds.
    total_rate: f64,
    load: Load,
    /// Nanoseconds in which its mapping calls, and its page faults, were not watched.
    pub(super) mappings_unwatched: u64,
    pub(super) faults_unwatched: u64,
    /// The hooks whose overrun the user has been told of.
    overruns: Vec<Hook>,
}

impl ProcessCosts {
    pub(crate) fn new(process: Arc<Process>, notify: Notify) -> Self {
        Self {
            process,
            notify,
            control_thread: None,
            woken_at_cost: 0,
            meter: Meter::zeroed(),
            malloc_rate: 0.0,
            malloc_wants_more: false,
            walk_demand: 0.0,
            total_rate: 0.0,
            load: Load::default(),
            mappings_unwatched: 0,
            faults_unwatched: 0,
            overruns: Vec::new(),
        }
    }

    /// Takes the meter as it is after `elapsed` more nanoseconds.
    pub(super) fn charge(&mut self, meter: Meter, elapsed: u64) -> Spent {
        let before = std::mem::replace(&mut self.meter, meter);
        let on_syscalls = meter.syscall_cost.saturating_sub(before.syscall_cost);
        let on_faults = meter.fault_cost.saturating_sub(before.fault_cost);
        let on_malloc = meter.probe_cost.saturating_sub(before.probe_cost);
        self.malloc_rate = moving_rate(self.malloc_rate, on_malloc, elapsed, SECOND / 4);
        let on_walks = meter.walk_cost.saturating_sub(before.walk_cost);
        self.total_rate =
            moving_rate(self.total_rate, on_syscalls + on_faults + on_malloc + on_walks, elapsed, 4 * SECOND);
        if meter.probe_cost >= self.woken_at_cost + WAKING_COST || meter.forks > before.forks {
            self.wake_control_thread();
        }
        Spent { on_syscalls, on_faults }
    }

    fn wake_control_thread(&mut self) {
        self.woken_at_cost = self.meter.probe_cost;
        if let Some(control_thread) = &self.control_thread {
            // The send fails only if the thread has ended, and then it needs no waking.
            let _ = control_thread.send(Command::Wake);
        }
    }

    pub(super) fn report_overrun(&mut self, hook: Hook) {
        if !self.overruns.contains(&hook) {
            self.overruns.push(hook);
            (self.notify)(Notice::Overrun(hook));
        }
    }

    /// The cores that its allocator probes would spend.
    pub(super) fn malloc_demand(&self) -> f64 {
        if self.malloc_wants_more { f64::INFINITY } else { self.malloc_rate }
    }

    /// The cores that it keeps busy itself. A process that spends next to nothing is not measured, and adds none.
    pub(super) fn busy_cores(&mut self, share: f64) -> f64 {
        if self.total_rate < share / 50.0 && !self.malloc_wants_more {
            return 0.0;
        }
        // The kernel counts the probes' cost as the process's own time.
        let cpu_time = || self.process.cpu_time().unwrap_or_default().as_nanos() as u64;
        self.load.cores(1.0, || cpu_time().saturating_sub(self.meter.probe_cost))
    }
}
