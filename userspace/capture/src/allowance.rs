//! How many cores a process's allocator probes may cost.

use memsampler_facts::MILLISECOND;
use memsampler_process::{now, own_cpu_time};

use crate::slot::Slot;

/// The kernel counts CPU time in ticks, so a shorter period would be mostly rounding.
const CPU_PERIOD: u64 = 500 * MILLISECOND;

/// The cores that a clock of CPU time has kept busy lately.
#[derive(Default)]
struct Load {
    measured: u64,
    time: u64,
    cores: f64,
}

impl Load {
    /// The latest period counts by `weight`, and earlier ones by the rest.
    fn cores(&mut self, weight: f64, clock: impl FnOnce() -> u64) -> f64 {
        let elapsed = now() - self.measured;
        if elapsed >= CPU_PERIOD {
            let time = clock();
            let used = if self.measured == 0 { 0 } else { time.saturating_sub(self.time) };
            *self = Self {
                measured: now(),
                time,
                cores: self.cores + weight * (used as f64 / elapsed as f64 - self.cores),
            };
        }
        self.cores
    }
}

pub(crate) struct Allowance {
    /// Of the target's CPU time, or of one core if that is more.
    share: f64,
    target: Load,
    memsampler: Load,
}

impl Allowance {
    pub(crate) fn new(share: f64) -> Self {
        Self { share, target: Load::default(), memsampler: Load::default() }
    }

    /// `probe_cost` is the total so far, which the kernel counts as the target's time.
    pub(crate) fn cores(&mut self, slot: &Slot, probe_cost: u64, is_bursting: bool) -> f64 {
        let own_work = || (slot.process.cpu_time().unwrap_or_default().as_nanos() as u64).saturating_sub(probe_cost);
        let cores = self.target.cores(1.0, own_work);
        if let Some(host) = slot.capture.host_budget.get() {
            return host.allowance(slot.process.pid(), is_bursting.then_some(cores));
        }
        // Bursts spend all that they get, so they leave room for memsampler's own work, up to half.
        let (all, ours) = (self.share * cores.max(1.0), self.memsampler.cores(0.1, own_cpu_time));
        if is_bursting { all - ours.min(all / 2.0) } else { all }
    }
}
