//! Decides when a hook may be on. It reads no clock, so tests can drive it.

use memsampler_facts::{MILLISECOND, SECOND};

/// The most cost that can be saved up. It lets a program start, or map a large heap, with every call seen.
const MAX_CREDIT: f64 = 150.0 * MILLISECOND as f64;
/// The cost of one burst. Many short ones are a better sample than a few long ones.
const BURST: f64 = 10.0 * MILLISECOND as f64;

/// Adds `spent` in `elapsed` nanoseconds to an average rate over about the last `memory` nanoseconds.
pub(super) fn moving_rate(rate: f64, spent: u64, elapsed: u64, memory: u64) -> f64 {
    let weight = (elapsed as f64 / memory as f64).min(1.0);
    rate + weight * (spent as f64 / elapsed.max(1) as f64 - rate)
}

/// A token bucket: the allowance fills it, and the hook's cost drains it.
pub(crate) struct DutyCycle {
    /// Nanoseconds that may still be spent.
    credit: f64,
    is_on: bool,
    is_bursting: bool,
    /// A moving average of the cores that the hook costs while it is on.
    usual_rate: f64,
}

impl Default for DutyCycle {
    fn default() -> Self {
        Self { credit: MAX_CREDIT, is_on: true, is_bursting: false, usual_rate: 0.0 }
    }
}

impl DutyCycle {
    /// The hook cost `spent` in the last `elapsed` nanoseconds, and may cost `allowance` cores.
    pub(crate) fn charge(&mut self, elapsed: u64, spent: u64, allowance: f64) {
        // The debt is bounded, since a memsampler that was stopped could not have prevented it.
        self.credit = (self.credit + elapsed as f64 * allowance - spent as f64).clamp(-MAX_CREDIT, MAX_CREDIT);
        if self.is_on {
            self.usual_rate = moving_rate(self.usual_rate, spent, elapsed, SECOND / 4);
        }
        self.is_on = if self.is_on { self.credit > 0.0 } else { self.credit >= BURST };
        self.is_bursting = !self.is_on || (self.is_bursting && self.credit < 3.0 * BURST);
    }

    /// Marks the hook as off because it could not be attached. The next charge tries again.
    pub(super) fn force_off(&mut self) {
        self.is_on = false;
        self.is_bursting = true;
    }

    pub(crate) fn is_on(&self) -> bool {
        self.is_on
    }

    /// The cores that it would spend. One that runs in bursts takes whatever it gets.
    pub(crate) fn demand(&self) -> f64 {
        if self.is_bursting { f64::INFINITY } else { self.usual_rate }
    }

    pub(super) fn is_bursting(&self) -> bool {
        self.is_bursting
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds spent, and the time of the last step at which the hook was off. `load` gives its cost in cores.
    fn simulate(seconds: u64, load: impl Fn(u64) -> f64) -> (f64, Option<u64>) {
        let mut cycle = DutyCycle::default();
        let mut time = 0;
        let mut total = 0.0;
        let mut last_off = None;
        while time < seconds * SECOND {
            // An alarm comes with every 4 ms of cost.
            let until_alarm = (4.0 * MILLISECOND as f64 / load(time)) as u64;
            let step = if cycle.is_on() { until_alarm.min(SECOND) } else { 100 * MILLISECOND };
            let spent = if cycle.is_on() { load(time) * step as f64 } else { 0.0 };
            last_off = if cycle.is_on() { last_off } else { Some(time) };
            cycle.charge(step, spent as u64, 0.02);
            total += spent / SECOND as f64;
            time += step;
        }
        (total, last_off)
    }

    #[test]
    fn bursts_spend_the_budget_and_no_more() {
        for load in [0.03, 0.5, 3.0] {
            let spent = simulate(600, |_| load).0;
            assert!((11.5..12.4).contains(&spent), "{load} cores: {spent} s");
        }
    }

    #[test]
    fn a_start_or_a_light_load_changes_nothing() {
        assert_eq!(simulate(60, |time| if time < 200 * MILLISECOND { 0.5 } else { 0.015 }).1, None);
    }

    #[test]
    fn the_hook_stays_once_the_load_has_passed() {
        let last_off = simulate(60, |time| if time < 5 * SECOND { 2.0 } else { 0.001 }).1.unwrap();
        assert!(last_off < 15 * SECOND, "{last_off}");
    }
}
