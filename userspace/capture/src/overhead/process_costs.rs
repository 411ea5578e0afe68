//! What one process's hooks and probes have cost.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use bytemuck::Zeroable;
use memsampler_facts::SECOND;
use memsampler_process::{Process, now};

use super::duty_cycle::DutyCycle;
use super::load::Load;
use crate::control_thread::Command;
use crate::notice::{Hook, Notice, Notify};
use crate::perf::PerfEvents;
use crate::probes::SAMPLE_COST;
use crate::wire::Meter;

/// Nanoseconds for a mapping call without its stack: both hooks, the record, and its way through the model.
const MEMORY_CALL_COST: u64 = 1500;
/// Nanoseconds for a page fault that is not sampled.
const PAGE_FAULT_COST: u64 = 300;
/// The control thread is woken this often even if its probes cost little, to widen the sampling interval as live
/// samples pile up.
const LONGEST_SLEEP: u64 = 30 * SECOND;

pub(crate) struct ProcessCosts {
    process: Arc<Process>,
    notify: Notify,
    fault_events: Arc<PerfEvents>,
    pub(super) control_thread: Option<Sender<Command>>,
    woken_at: u64,
    /// The meter as of the last charge.
    meter: Meter,
    /// The allocator probes' total cost at the charge before that.
    pub(super) earlier_probe_cost: u64,
    /// The cores that the allocator probes have cost lately.
    malloc_rate: f64,
    pub(super) malloc_wants_more: bool,
    pub(super) faults: DutyCycle,
    are_faults_watched: bool,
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
    pub(crate) fn new(process: Arc<Process>, notify: Notify, fault_events: Arc<PerfEvents>) -> Self {
        Self {
            process,
            notify,
            fault_events,
            control_thread: None,
            woken_at: now(),
            meter: Meter::zeroed(),
            earlier_probe_cost: 0,
            malloc_rate: 0.0,
            malloc_wants_more: false,
            faults: DutyCycle::default(),
            are_faults_watched: true,
            total_rate: 0.0,
            load: Load::default(),
            mappings_unwatched: 0,
            faults_unwatched: 0,
            overruns: Vec::new(),
        }
    }

    /// Takes the meter as it is after `elapsed` more nanoseconds, and gives what the shared hooks have cost in them.
    pub(super) fn charge(&mut self, meter: Meter, elapsed: u64, syscall_cost: u64, allowance: f64) -> u64 {
        let before = std::mem::replace(&mut self.meter, meter);
        let added = |count: fn(&Meter) -> u64| count(&meter).saturating_sub(count(&before));
        let stack_cost = u64::from(SAMPLE_COST);
        let on_syscalls = added(|meter| meter.syscalls) * syscall_cost
            + added(|meter| meter.memory_calls) * (syscall_cost + MEMORY_CALL_COST)
            + added(|meter| meter.mapping_stacks) * stack_cost;
        let on_faults =
            added(|meter| meter.page_faults) * PAGE_FAULT_COST + added(|meter| meter.fault_stacks) * stack_cost;
        let on_malloc = added(|meter| meter.probe_cost);

        if !self.are_faults_watched {
            self.faults_unwatched += elapsed;
        }
        self.faults.charge(elapsed, on_faults, allowance);

        let malloc_rate = on_malloc as f64 / elapsed.max(1) as f64;
        self.malloc_rate += (malloc_rate - self.malloc_rate) / 4.0;
        self.earlier_probe_cost = before.probe_cost;
        let is_due = on_malloc > 0 && now() > self.woken_at + LONGEST_SLEEP;
        if malloc_rate > allowance || added(|meter| meter.forks) > 0 || is_due {
            self.wake_control_thread();
        }

        let total_rate = (on_syscalls + on_faults + on_malloc) as f64 / elapsed.max(1) as f64;
        let weight = (elapsed as f64 / (4 * SECOND) as f64).min(1.0);
        self.total_rate += weight * (total_rate - self.total_rate);
        on_syscalls
    }

    fn wake_control_thread(&mut self) {
        self.woken_at = now();
        if let Some(control_thread) = &self.control_thread {
            // The send fails only if the thread has ended, and then it needs no waking.
            let _ = control_thread.send(Command::Wake);
        }
    }

    /// Records that the shared hooks were off for `elapsed` nanoseconds.
    pub(super) fn miss_mappings(&mut self, elapsed: u64, is_suspended: bool) {
        self.mappings_unwatched += elapsed;
        if !is_suspended {
            self.report_overrun(Hook::Mappings);
        }
    }

    pub(super) fn switch_faults(&mut self, is_suspended: bool) {
        let is_wanted = self.faults.is_on() && !is_suspended;
        if std::mem::replace(&mut self.are_faults_watched, is_wanted) != is_wanted {
            self.fault_events.set_enabled(is_wanted);
        }
        if !self.faults.is_on() {
            self.report_overrun(Hook::PageFaults);
        }
    }

    fn report_overrun(&mut self, hook: Hook) {
        if !self.overruns.contains(&hook) {
            self.overruns.push(hook);
            (self.notify)(Notice::Overrun(hook));
        }
    }

    /// The cores that its page faults and its allocator probes would spend.
    pub(super) fn demands(&self) -> [f64; 2] {
        [self.faults.demand(), if self.malloc_wants_more { f64::INFINITY } else { self.malloc_rate }]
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
