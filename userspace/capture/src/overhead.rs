//! One budget for every hook and probe, of one process or of many.
//!
//! Three things share the budget: the hooks on system calls, which all processes have in common, and each process's
//! page faults and allocator probes. One thread reads all meters, and sets the limit at which the budget is used up.
//! Whatever wants less than the limit gets all it wants, and the rest runs in bursts. The allocator probes are switched
//! by the process's own control thread, since a burst of theirs must end within milliseconds.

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
use crate::programs::Programs;
use duty_cycle::DutyCycle;
use load::Load;
pub(crate) use process_costs::ProcessCosts;

/// The longest time between two readings of the meters, with one process and with many.
pub(crate) const PERIOD_FOR_ONE: Duration = Duration::from_millis(50);
pub(crate) const PERIOD_FOR_MANY: Duration = Duration::from_millis(200);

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
    /// The most that any one kind of hook of one process may cost, in cores.
    allowance: f64,
    processes: HashMap<u32, ProcessCosts>,
    syscalls: DutyCycle,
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

    /// Charges what has been spent since the last call, switches the hooks, and says how soon a burst may be over.
    pub(crate) fn update(&self, programs: &Programs, hooks: &Hooks) -> Duration {
        self.update_locked(&mut lock(&self.state), programs, hooks)
    }

    fn update_locked(&self, state: &mut State, programs: &Programs, hooks: &Hooks) -> Duration {
        state.charge(programs, hooks);
        self.switch_hooks(state, programs, hooks);
        state.allowance = state.next_allowance();
        let cycles = state.processes.values().map(|costs| &costs.faults).chain([&state.syscalls]);
        cycles.map(DutyCycle::time_left).min().unwrap_or(Duration::MAX)
    }

    fn switch_hooks(&self, state: &mut State, programs: &Programs, hooks: &Hooks) {
        let is_wanted = state.syscalls.is_on() && !state.is_suspended;
        if hooks.set_syscall_hooks(programs, is_wanted) != is_wanted && !state.processes.is_empty() {
            state.syscalls.force_off();
        }
        let is_sampled = state.syscalls.demand().is_infinite() || state.is_suspended;
        self.are_mappings_sampled.store(is_sampled, Ordering::Relaxed);
        for costs in state.processes.values_mut() {
            costs.switch_faults(state.is_suspended);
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

    /// The time, and the probes' total cost, up to which they are known to have kept within the budget while their
    /// control thread slept.
    pub(crate) fn accounted_until(&self, pid: u32) -> (u64, u64) {
        let cost = lock(&self.state).processes.get(&pid).map_or(0, |costs| costs.earlier_probe_cost);
        (now() - PERIOD_FOR_MANY.as_nanos() as u64, cost)
    }

    /// The nanoseconds for which the process's mapping calls, and its page faults, were not watched.
    pub(crate) fn unwatched(&self, pid: u32) -> (u64, u64) {
        let state = lock(&self.state);
        state.processes.get(&pid).map_or((0, 0), |costs| (costs.mappings_unwatched, costs.faults_unwatched))
    }
}

impl State {
    /// Charges each process and the shared hooks for what they have spent since the last call.
    fn charge(&mut self, programs: &Programs, hooks: &Hooks) {
        let meters = programs.meters();
        let time = now();
        let elapsed = time - std::mem::replace(&mut self.charged_at, time);
        let syscall_cost = hooks.syscall_cost();
        let mut spent_on_syscalls = 0;
        for (pid, meter) in meters {
            let Some(costs) = self.processes.get_mut(&pid) else { continue };
            spent_on_syscalls += costs.charge(meter, elapsed, syscall_cost, self.allowance);
            if !self.syscalls.is_on() || self.is_suspended {
                costs.miss_mappings(elapsed, self.is_suspended);
            }
        }
        self.syscalls.charge(elapsed, spent_on_syscalls, self.allowance);
    }

    fn next_allowance(&mut self) -> f64 {
        let busy_cores: f64 = self.processes.values_mut().map(|costs| costs.busy_cores(self.share)).sum();
        let mut total = self.share * busy_cores.max(1.0);
        let demands: Vec<f64> =
            self.processes.values().flat_map(ProcessCosts::demands).chain([self.syscalls.demand()]).collect();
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
