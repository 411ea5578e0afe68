//! One budget for the allocator probes of many processes.
//!
//! One thread reads all meters at once, and wakes a process's governor only when it has something to govern.

use std::collections::HashMap;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags};
use memsampler_facts::SECOND;
use memsampler_process::{lock, now};

use crate::governor::Order;
use crate::programs::Capture;
use crate::wire::Meter;

const PERIOD: Duration = Duration::from_millis(200);
/// A process that spends little still needs its sampling interval kept up with its live samples.
const LONGEST_SLEEP: u64 = 30 * SECOND;

#[derive(Default)]
pub(crate) struct HostBudget(Mutex<State>);

#[derive(Default)]
struct State {
    share: f64,
    /// The most that any one process may spend, in cores.
    allowance: f64,
    accounts: HashMap<u32, Account>,
}

struct Account {
    governor: Sender<Order>,
    /// The probes' total cost at the end of the last period, and at its start.
    cost: u64,
    earlier_cost: u64,
    forks: u64,
    woken: u64,
    /// The cores that its probes have cost lately.
    spending: f64,
    /// The cores that it keeps busy itself, while it wants more than it gets.
    strain: Option<f64>,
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

impl HostBudget {
    pub(crate) fn open(&self, pid: u32, governor: Sender<Order>) {
        lock(&self.0).accounts.insert(
            pid,
            Account { governor, cost: 0, earlier_cost: 0, forks: 0, woken: now(), spending: 0.0, strain: None },
        );
    }

    pub(crate) fn close(&self, pid: u32) {
        lock(&self.0).accounts.remove(&pid);
    }

    /// The cores that the process's probes may cost.
    pub(crate) fn allowance(&self, pid: u32, strain: Option<f64>) -> f64 {
        let mut state = lock(&self.0);
        state.accounts.entry(pid).and_modify(|account| account.strain = strain);
        state.allowance
    }

    /// The time and the probes' total cost up to which a process that was asleep has kept within the allowances of the time.
    pub(crate) fn settled(&self, pid: u32) -> (u64, u64) {
        let cost = lock(&self.0).accounts.get(&pid).map_or(0, |account| account.earlier_cost);
        (now() - PERIOD.as_nanos() as u64, cost)
    }

    fn settle(&self, meters: impl Iterator<Item = (u32, Meter)>, elapsed: u64) {
        let (state, time) = (&mut *lock(&self.0), now());
        for (pid, meter) in meters {
            let Some(account) = state.accounts.get_mut(&pid) else { continue };
            account.earlier_cost = std::mem::replace(&mut account.cost, meter.probe_cost);
            let spent = account.cost.saturating_sub(account.earlier_cost);
            let has_forked = std::mem::replace(&mut account.forks, meter.forks) != meter.forks;
            let rate = spent as f64 / elapsed as f64;
            account.spending += (rate - account.spending) / 4.0;
            if rate > state.allowance || has_forked || (spent > 0 && time > account.woken + LONGEST_SLEEP) {
                account.woken = time;
                let _ = account.governor.send(Order::Wake);
            }
        }
        let cores: f64 = state.accounts.values().filter_map(|account| account.strain).sum();
        let demand = |account: &Account| account.strain.map_or(account.spending, |_| f64::INFINITY);
        state.allowance = fair_limit(state.share * cores.max(1.0), state.accounts.values().map(demand).collect());
    }
}

impl Capture {
    /// Makes the budget of [`crate::MallocMode::Auto`] one for all processes that are followed from now on, or changes it.
    pub fn share_budget(self: &Arc<Self>, share: f64) -> Result<()> {
        let is_new = self.host_budget.get().is_none();
        let mut state = lock(&self.host_budget.get_or_init(HostBudget::default).0);
        (state.share, state.allowance) = (share, share);
        if is_new {
            let capture = Arc::downgrade(self);
            std::thread::Builder::new()
                .name("budget".into())
                .spawn(move || watch(&capture))
                .context("cannot start a thread")?;
        }
        Ok(())
    }
}

fn watch(capture: &Weak<Capture>) -> Option<()> {
    memsampler_process::raise_priority();
    loop {
        let since = now();
        std::thread::sleep(PERIOD);
        let capture = capture.upgrade()?;
        let map = &capture.skeleton.maps.meters;
        let entries = map.lookup_batch(map.max_entries() / 4, MapFlags::ANY, MapFlags::ANY).into_iter().flatten();
        let meters = entries.filter_map(|(pid, meter)| {
            bytemuck::try_pod_read_unaligned(&pid).ok().zip(bytemuck::try_pod_read_unaligned(&meter).ok())
        });
        capture.host_budget.get()?.settle(meters, now() - since);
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
