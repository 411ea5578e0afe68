//! How many cores a clock of CPU time has kept busy lately.

use memsampler_facts::MILLISECOND;
use memsampler_process::now;

/// The kernel counts CPU time in ticks, so a shorter period would be mostly rounding.
const PERIOD: u64 = 500 * MILLISECOND;

#[derive(Default)]
pub(crate) struct Load {
    measured_at: u64,
    cpu_time: u64,
    cores: f64,
}

impl Load {
    /// A moving average of the busy cores, in which the latest period has this `weight`.
    pub(crate) fn cores(&mut self, weight: f64, clock: impl FnOnce() -> u64) -> f64 {
        let elapsed = now() - self.measured_at;
        if elapsed >= PERIOD {
            let cpu_time = clock();
            let used = if self.measured_at == 0 { 0 } else { cpu_time.saturating_sub(self.cpu_time) };
            self.cores += weight * (used as f64 / elapsed as f64 - self.cores);
            self.cpu_time = cpu_time;
            self.measured_at = now();
        }
        self.cores
    }
}
