//! One budget for every hook and probe, of one process or of many.
//!
//! There are three kinds of spender: the hooks on system calls, which all processes share, and each process's page
//! faults and allocator probes. One thread reads all meters, and sets the limit at which the budget is used up. A spender
//! that wants less gets all it wants, and the others run in bursts. The allocator probes have a governor of their own,
//! since a burst of theirs must end within milliseconds.

mod account;
mod duty_cycle;
mod load;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags};
use memsampler_process::{lock, now, own_cpu_time};

use crate::capacity::Capacity;
use crate::governor::Order;
use crate::programs::Capture;
use crate::wire::Meter;
pub(crate) use account::Account;
use duty_cycle::DutyCycle;
use load::Load;

const PERIOD_FOR_ONE: Duration = Duration::from_millis(50);
const PERIOD_FOR_MANY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Overhead {
    state: Mutex<State>,
    /// Outside the lock, which is held while the kernel attaches a hook, so that the ring's reader never waits.
    are_mappings_sampled: AtomicBool,
}

#[derive(Default)]
struct State {
    /// Of the processes' CPU time, or of one core if that is more. Zero until there is a budget.
    share: f64,
    /// The most that any one spender may spend, in cores.
    allowance: f64,
    accounts: HashMap<u32, Account>,
    syscalls: DutyCycle,
    memsampler: Load,
    settled_at: u64,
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
    pub(crate) fn open(&self, pid: u32, account: Account) {
        lock(&self.state).accounts.insert(pid, account);
    }

    pub(crate) fn close(&self, pid: u32) {
        lock(&self.state).accounts.remove(&pid);
    }

    /// `governor` is woken when the process's allocator probes need it.
    pub(crate) fn set_governor(&self, pid: u32, governor: Sender<Order>) {
        if let Some(account) = lock(&self.state).accounts.get_mut(&pid) {
            account.governor = Some(governor);
        }
    }

    /// The cores that the process's allocator probes may cost. `wants_more` says that they run in bursts.
    pub(crate) fn allowance(&self, pid: u32, wants_more: bool) -> f64 {
        let mut state = lock(&self.state);
        if let Some(account) = state.accounts.get_mut(&pid) {
            account.malloc_wants_more = wants_more;
        }
        state.allowance
    }

    /// The time and the probes' total cost up to which a sleeping governor has kept within the allowances of the time.
    pub(crate) fn settled(&self, pid: u32) -> (u64, u64) {
        let cost = lock(&self.state).accounts.get(&pid).map_or(0, |account| account.earlier_probe_cost);
        (now() - PERIOD_FOR_MANY.as_nanos() as u64, cost)
    }

    /// The nanoseconds for which the process's mapping calls, and its page faults, were not watched.
    pub(crate) fn unwatched(&self, pid: u32) -> (u64, u64) {
        let state = lock(&self.state);
        state.accounts.get(&pid).map_or((0, 0), |account| (account.mappings_unwatched, account.faults_unwatched))
    }
}

impl State {
    /// Charges what has been spent since the last call, and says how soon a burst may be over.
    fn settle(&mut self, capture: &Capture, meters: impl Iterator<Item = (u32, Meter)>) -> Duration {
        let time = now();
        let elapsed = time - std::mem::replace(&mut self.settled_at, time);
        let syscall_cost = lock(&capture.hooks).syscall_cost;
        let mut spent_on_syscalls = 0;
        for (pid, meter) in meters {
            let Some(account) = self.accounts.get_mut(&pid) else { continue };
            spent_on_syscalls += account.charge(meter, elapsed, syscall_cost, self.allowance);
            if !self.syscalls.is_on() || self.is_suspended {
                account.miss_mappings(elapsed, self.is_suspended);
            }
        }
        self.syscalls.charge(elapsed, spent_on_syscalls, self.allowance);
        self.switch_hooks(capture);
        self.allowance = self.next_allowance();
        let cycles = self.accounts.values().map(|account| &account.faults).chain([&self.syscalls]);
        cycles.map(DutyCycle::time_left).min().unwrap_or(Duration::MAX)
    }

    fn switch_hooks(&mut self, capture: &Capture) {
        let is_wanted = self.syscalls.is_on() && !self.is_suspended;
        if capture.set_syscall_hooks(is_wanted) != is_wanted && !self.accounts.is_empty() {
            self.syscalls.force_off();
        }
        let is_sampled = self.syscalls.demand().is_infinite() || self.is_suspended;
        capture.overhead.are_mappings_sampled.store(is_sampled, Ordering::Relaxed);
        for account in self.accounts.values_mut() {
            account.switch_faults(self.is_suspended);
        }
    }

    fn next_allowance(&mut self) -> f64 {
        let busy_cores: f64 = self.accounts.values_mut().map(|account| account.busy_cores(self.share)).sum();
        let mut total = self.share * busy_cores.max(1.0);
        let demands: Vec<f64> =
            self.accounts.values().flat_map(Account::demands).chain([self.syscalls.demand()]).collect();
        // Bursts spend all that they get, so they leave room for memsampler's own work, up to half.
        let own_cores = self.memsampler.cores(0.1, own_cpu_time);
        if demands.iter().any(|demand| demand.is_infinite()) {
            total -= own_cores.min(total / 2.0);
        }
        fair_limit(total, demands)
    }
}

impl Capture {
    /// Sets or changes the budget: a share of the followed processes' CPU time, or of one core if that is more. It
    /// leaves out those that are followed with [`crate::MallocMode::Probe`].
    pub fn set_budget(self: &Arc<Self>, share: f64) -> Result<()> {
        let mut state = lock(&self.overhead.state);
        let is_new = state.settled_at == 0;
        state.share = share;
        state.allowance = share;
        if is_new {
            state.settled_at = now();
            let capture = Arc::downgrade(self);
            let period = if self.capacity == Capacity::Shared { PERIOD_FOR_MANY } else { PERIOD_FOR_ONE };
            let thread = std::thread::Builder::new().name("budget".into());
            thread.spawn(move || keep_budget(&capture, period)).context("cannot start a thread")?;
        }
        Ok(())
    }

    /// Takes off the hooks that the budget covers, or lets them back on. Nothing keeps it while memsampler is stopped.
    pub(crate) fn set_suspended(&self, is_suspended: bool) {
        let mut state = lock(&self.overhead.state);
        if state.is_suspended != is_suspended && !state.accounts.is_empty() {
            state.settle(self, self.meters());
            state.is_suspended = is_suspended;
            state.switch_hooks(self);
        }
    }

    /// Whether mapping calls may have gone unseen lately.
    pub fn are_mappings_sampled(&self) -> bool {
        self.overhead.are_mappings_sampled.load(Ordering::Relaxed)
    }

    fn meters(&self) -> impl Iterator<Item = (u32, Meter)> {
        let map = &self.skeleton.maps.meters;
        let entries = map.lookup_batch(64, MapFlags::ANY, MapFlags::ANY).into_iter().flatten();
        entries.filter_map(|(pid, meter)| {
            bytemuck::try_pod_read_unaligned(&pid).ok().zip(bytemuck::try_pod_read_unaligned(&meter).ok())
        })
    }
}

fn keep_budget(capture: &Weak<Capture>, period: Duration) {
    const SHORTEST_PAUSE: Duration = Duration::from_millis(4);
    memsampler_process::raise_priority();
    let mut pause = period;
    loop {
        std::thread::sleep(pause);
        let Some(capture) = capture.upgrade() else { return };
        pause = lock(&capture.overhead.state).settle(&capture, capture.meters()).clamp(SHORTEST_PAUSE, period);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_greedy_share_what_the_modest_leave() {
        assert_eq!(fair_limit(10.0, vec![f64::INFINITY, 1.0, 0.0, 50.0, 1.0]), 4.0);
        assert_eq!(fair_limit(10.0, vec![1.0, 2.0]), 9.0);
        assert_eq!(fair_limit(10.0, Vec::new()), 10.0);
    }
}
