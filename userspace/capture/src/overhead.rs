//! One budget for every hook and probe, of one process or of many.
//!
//! Three things share the budget: the hooks on system calls and the events for page faults, which all processes have in
//! common, and each process's probes on its allocator and its runtime. One thread reads all meters when the kernel side
//! wakes it, and sets the limit at which the budget is used up. Whatever wants less than the limit gets all it wants, and
//! the rest runs in bursts. Probes are switched by the process's own control threads, since that takes the kernel a while.

mod alarms;
mod duty_cycle;
mod load;
mod process_costs;

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::time::Duration;

use memsampler_process::{lock, now, own_cpu_time};

use crate::control_thread::Command;
use crate::hooks::Hooks;
use crate::notice::Hook;
use crate::programs::Programs;
pub(crate) use alarms::Alarms;
pub(crate) use duty_cycle::DutyCycle;
pub(crate) use load::Load;
pub(crate) use process_costs::ProcessCosts;

/// The longest time between two readings of the meters while all hooks are on, and while one is off.
const IDLE_PERIOD: Duration = Duration::from_secs(1);
const BURSTING_PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Overhead {
    state: Mutex<State>,
    /// This is outside the lock, which is held while the kernel attaches a hook, so that the ring's reader never waits.
    are_mappings_sampled: AtomicBool,
}

#[derive(Default)]
struct State {
    /// The budget, as a share of the processes' CPU time, or of one core if that is more. It is zero until one is set.
    share: f64,
    /// The most that any one kind of hook may cost, in cores.
    allowance: f64,
    processes: HashMap<u32, ProcessCosts>,
    syscalls: DutyCycle,
    faults: DutyCycle,
    /// The hooks on system calls again, for what they cost other processes on the processor that pays most.
    bystanders: DutyCycle,
    /// That cost on each processor, as of the last charge.
    bystander_costs: Vec<u64>,
    memsampler: Load,
    charged_at: u64,
    is_suspended: bool,
}

/// The limit at which `demands`, each cut off there, add up to `total`. Those who want less than that get all they want.
fn fair_limit(mut total: f64, mut demands: Vec<f64>) -> f64 {
    demands.sort_unstable_by(f64::total_cmp);
    let mut limit = total;
    for (served, demand) in demands.iter().enumerate() {
        limit = total / (demands.len() - served) as f64;
        if *demand >= limit {
            break;
        }
        total -= demand;
    }
    limit
}

impl Overhead {
    /// Sets the budget, and says whether this is the first one.
    pub(crate) fn set_share(&self, share: f64) -> bool {
        let mut state = lock(&self.state);
        let is_first = state.charged_at == 0;
        state.share = share;
        state.allowance = share;
        if is_first {
            state.charged_at = now();
        }
        is_first
    }

    /// The budget, or zero if there is none.
    pub(crate) fn share(&self) -> f64 {
        lock(&self.state).share
    }

    /// Charges what has been spent since the last call, switches the hooks, and says how long the next call can wait if
    /// there is no alarm.
    pub(crate) fn update(&self, programs: &Programs, hooks: &Hooks) -> Duration {
        self.update_locked(&mut lock(&self.state), programs, hooks)
    }

    fn update_locked(&self, state: &mut State, programs: &Programs, hooks: &Hooks) -> Duration {
        state.charge(programs);
        self.switch_hooks(state, programs, hooks);
        state.allowance = state.next_allowance();
        if state.wants_syscalls() && state.wants_faults() { IDLE_PERIOD } else { BURSTING_PERIOD }
    }

    fn switch_hooks(&self, state: &mut State, programs: &Programs, hooks: &Hooks) {
        let is_wanted = state.wants_syscalls();
        if hooks.set_syscall_hooks(programs, is_wanted) != is_wanted && !state.processes.is_empty() {
            state.syscalls.force_off();
        }
        let is_sampled = state.syscalls.is_bursting() || state.bystanders.is_bursting() || state.is_suspended;
        self.are_mappings_sampled.store(is_sampled, Ordering::Relaxed);
        hooks.set_fault_events(state.wants_faults());
        for costs in state.processes.values_mut() {
            if !state.syscalls.is_on() || !state.bystanders.is_on() {
                costs.report_overrun(Hook::Mappings);
            }
            if !state.faults.is_on() {
                costs.report_overrun(Hook::PageFaults);
            }
        }
    }

    /// Takes off the hooks that the budget covers, or lets them back on. They must be off while memsampler is stopped,
    /// because nothing enforces the budget then.
    pub(crate) fn set_suspended(&self, programs: &Programs, hooks: &Hooks, is_suspended: bool) {
        let mut state = lock(&self.state);
        if state.is_suspended != is_suspended && !state.processes.is_empty() {
            self.update_locked(&mut state, programs, hooks);
            state.is_suspended = is_suspended;
            self.switch_hooks(&mut state, programs, hooks);
        }
    }

    pub(crate) fn are_mappings_sampled(&self) -> bool {
        self.are_mappings_sampled.load(Ordering::Relaxed)
    }

    pub(crate) fn add_process(&self, pid: u32, costs: ProcessCosts) {
        lock(&self.state).processes.insert(pid, costs);
    }

    pub(crate) fn process_count(&self) -> usize {
        lock(&self.state).processes.len()
    }

    pub(crate) fn remove_process(&self, pid: u32) {
        lock(&self.state).processes.remove(&pid);
    }

    /// `control_thread` is woken when the process's allocator probes need it.
    pub(crate) fn set_control_thread(&self, pid: u32, control_thread: Sender<Command>) {
        if let Some(costs) = lock(&self.state).processes.get_mut(&pid) {
            costs.control_thread = Some(control_thread);
        }
    }

    /// The cores that the process's allocator probes may cost. `wants_more` says that they run in bursts.
    pub(crate) fn allowance(&self, pid: u32, wants_more: bool) -> f64 {
        let mut state = lock(&self.state);
        if let Some(costs) = state.processes.get_mut(&pid) {
            costs.malloc_wants_more = wants_more;
        }
        state.allowance
    }

    /// The cores that the probes on the process's stack walks may cost, given that they would spend `demand`. Returns
    /// `None` if the process is followed without a budget.
    pub(crate) fn walk_allowance(&self, pid: u32, demand: f64) -> Option<f64> {
        let mut state = lock(&self.state);
        state.processes.get_mut(&pid)?.walk_demand = demand;
        Some(state.allowance)
    }

    /// The nanoseconds for which the process's mapping calls, and its page faults, were not watched.
    pub(crate) fn unwatched(&self, pid: u32) -> (u64, u64) {
        let state = lock(&self.state);
        state.processes.get(&pid).map_or((0, 0), |costs| (costs.mappings_unwatched, costs.faults_unwatched))
    }
}

impl State {
    fn wants_syscalls(&self) -> bool {
        self.syscalls.is_on() && self.bystanders.is_on() && !self.is_suspended
    }

    fn wants_faults(&self) -> bool {
        self.faults.is_on() && !self.is_suspended
    }

    /// Charges each process and the shared hooks for what they have spent since the last call.
    fn charge(&mut self, programs: &Programs) {
        let meters = programs.meters();
        let time = now();
        let elapsed = time - std::mem::replace(&mut self.charged_at, time);
        let mappings_unwatched = if self.wants_syscalls() { 0 } else { elapsed };
        let faults_unwatched = if self.wants_faults() { 0 } else { elapsed };
        let mut on_syscalls = 0;
        let mut on_faults = 0;
        for (pid, meter) in meters {
            let Some(costs) = self.processes.get_mut(&pid) else { continue };
            let spent = costs.charge(meter, elapsed);
            on_syscalls += spent.on_syscalls;
            on_faults += spent.on_faults;
            costs.mappings_unwatched += mappings_unwatched;
            costs.faults_unwatched += faults_unwatched;
        }
        self.syscalls.charge(elapsed, on_syscalls, self.allowance);
        self.faults.charge(elapsed, on_faults, self.allowance);
        self.charge_bystanders(programs.bystander_costs(), elapsed);
    }

    fn charge_bystanders(&mut self, costs: Vec<u64>, elapsed: u64) {
        let added = costs.iter().zip(&self.bystander_costs).map(|(cost, before)| cost.saturating_sub(*before));
        // Whoever is followed without a budget has asked for every call, whatever that costs.
        let most = added.max().filter(|_| !self.processes.is_empty());
        self.bystanders.charge(elapsed, most.unwrap_or(0), self.share);
        self.bystander_costs = costs;
    }

    fn next_allowance(&mut self) -> f64 {
        let busy_cores: f64 = self.processes.values_mut().map(|costs| costs.busy_cores(self.share)).sum();
        let mut total = self.share * busy_cores.max(1.0);
        let shared = [self.syscalls.demand(), self.faults.demand()];
        let own = self.processes.values().flat_map(|costs| [costs.malloc_demand(), costs.walk_demand]);
        let demands: Vec<f64> = own.chain(shared).collect();
        // Bursts spend all that they get, so memsampler's own work is taken off first, up to half of the total.
        let own_cores = self.memsampler.cores(0.1, own_cpu_time);
        if demands.iter().any(|demand| demand.is_infinite()) {
            total -= own_cores.min(total / 2.0);
        }
        fair_limit(total, demands)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_demands_share_what_small_ones_leave() {
        assert_eq!(fair_limit(10.0, vec![f64::INFINITY, 1.0, 0.0, 50.0, 1.0]), 4.0);
        assert_eq!(fair_limit(10.0, vec![1.0, 2.0]), 9.0);
        assert_eq!(fair_limit(10.0, Vec::new()), 10.0);
    }
}
