//! Widens the shim's sampling interval until its samples fit the budget. It reads no clock, so tests can drive it.

use memsampler_facts::MILLISECOND;

/// The most cost that can be saved up. It lets a short burst of work be sampled closely.
const MAX_CREDIT: f64 = 150.0 * MILLISECOND as f64;
/// The samples get this part of the budget. Few and far between, each meets cold caches and costs about twice what the
/// meter says. The rest is for the other hooks and for memsampler's own work.
const PART: f64 = 0.15;
/// A process that uses less CPU time gets the samples of one that uses this many cores.
const FEWEST_CORES: f64 = 0.25;

/// What the shim's samples have come to so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    /// In nanoseconds.
    pub(crate) cost: u64,
    pub(crate) samples: u64,
    /// The bytes that they stand for.
    pub(crate) bytes: u64,
}

pub(crate) struct ShimBudget {
    credit: f64,
    updated: u64,
    totals: Totals,
    interval: f64,
}

impl ShimBudget {
    pub(crate) fn new(now: u64) -> Self {
        Self { credit: MAX_CREDIT, updated: now, totals: Totals::default(), interval: 0.0 }
    }

    /// Returns the least sampling interval for a process that keeps `cores` busy, and has `share` as its budget.
    pub(crate) fn update(&mut self, now: u64, totals: Totals, share: f64, cores: f64) -> u64 {
        let before = std::mem::replace(&mut self.totals, totals);
        let elapsed = now - std::mem::replace(&mut self.updated, now);
        let income = elapsed as f64 * share * PART * cores.max(FEWEST_CORES);
        let spent = totals.cost.saturating_sub(before.cost) as f64;
        self.credit = (self.credit + income - spent).clamp(0.0, MAX_CREDIT);
        let samples = totals.samples.saturating_sub(before.samples).max(1);
        let bytes_per_sample = totals.bytes.saturating_sub(before.bytes) as f64 / samples as f64;
        // The fewer savings are left, the less the samples may exceed their income.
        let allowed = income * (1.0 + 64.0 * self.credit / MAX_CREDIT);
        let affordable = bytes_per_sample * spent / allowed.max(1.0);
        // One very large block says little about the calls to come.
        let widest = 4.0 * self.interval.max(bytes_per_sample.min(f64::from(1 << 16)));
        self.interval = if spent > allowed { affordable.min(widest) } else { affordable.min(self.interval) };
        self.interval as u64
    }
}

#[cfg(test)]
mod tests {
    use memsampler_facts::SECOND;

    use super::*;

    const STEP: u64 = SECOND / 4;
    const SAMPLE_COST: u64 = 12_000;

    /// The cost in the second minute as a share of a core, and the last interval. The shim takes at most 1,000 samples a
    /// second by itself.
    fn simulate(cores: f64, bytes_per_second: impl Fn(u64) -> u64) -> (f64, u64) {
        let mut budget = ShimBudget::new(0);
        let mut totals = Totals::default();
        let mut interval = 0;
        let mut first_minute = 0;
        for now in (STEP..=120 * SECOND).step_by(STEP as usize) {
            let bytes = bytes_per_second(now) / 4;
            let samples = (bytes / interval.max(64)).min(250);
            totals.cost += samples * SAMPLE_COST;
            totals.samples += samples;
            totals.bytes += bytes;
            interval = budget.update(now, totals, 0.02, cores);
            first_minute = if now <= 60 * SECOND { totals.cost } else { first_minute };
        }
        ((totals.cost - first_minute) as f64 / (60 * SECOND) as f64, interval)
    }

    #[test]
    fn a_busy_process_spends_its_part_of_the_budget() {
        for (cores, bytes) in [(0.5, 20 << 20), (1.0, 5 << 30)] {
            let share = simulate(cores, |_| bytes).0 / cores;
            assert!((0.002..0.0035).contains(&share), "{cores} cores: {share}");
        }
    }

    #[test]
    fn the_interval_narrows_again_once_the_load_has_passed() {
        assert!(simulate(0.5, |now| if now < 30 * SECOND { 1 << 30 } else { 1_000 }).1 <= 64);
    }
}
