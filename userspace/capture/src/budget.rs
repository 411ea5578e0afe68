//! Decides when the allocator probes may be attached. It reads no clock, so tests can drive it.

use memsampler_facts::{MILLISECOND, SECOND};

use crate::notice::Coverage;

/// The most probe time that can be saved up, and so the cost of one burst.
const MAX_CREDIT: f64 = 40.0 * MILLISECOND as f64;
/// An overrun too mild to use up the savings is still noticed after this long.
const OVERRUN_DELAY: u64 = 200 * MILLISECOND;
/// The period over which spending is compared with the budget, to tell a lasting overrun from a spike.
const SLICE: u64 = 40 * MILLISECOND;
/// Frees are watched for this long after a burst, so that short-lived blocks do not look like leaks.
const GRACE: u64 = 30 * MILLISECOND;
/// Once the probes have stayed on for this long, they no longer count as running in bursts.
const LONGEST_BURST: u64 = 5 * SECOND;

pub(crate) struct Budget {
    credit: f64,
    coverage: Coverage,
    since: u64,
    updated: u64,
    bursting: bool,
    last_burst: Option<u64>,
    slice_start: u64,
    slice_balance: f64,
    last_within_budget: u64,
}

impl Budget {
    pub(crate) fn new(now: u64) -> Self {
        Self {
            credit: MAX_CREDIT,
            coverage: Coverage::Full,
            since: now,
            updated: now,
            bursting: false,
            last_burst: None,
            slice_start: now,
            slice_balance: 0.0,
            last_within_budget: now,
        }
    }

    /// Whether the target is so busy that a burst is over in a moment.
    pub(crate) fn has_short_bursts(&self) -> bool {
        let is_long_burst = self.coverage == Coverage::Full && self.updated - self.since > OVERRUN_DELAY;
        self.bursting && !is_long_burst && self.last_burst.is_some_and(|length| length < OVERRUN_DELAY)
    }

    /// Earns no credit for the time until `time`, which the caller has accounted for in another way.
    pub(crate) fn skip_to(&mut self, time: u64) {
        self.updated = self.updated.max(time);
        self.last_within_budget = self.last_within_budget.max(time);
    }

    pub(crate) fn is_bursting(&self) -> bool {
        self.bursting
    }

    /// Whether the probes cost less than they may, and have done so for long enough to have saved up.
    pub(crate) fn has_full_credit(&self) -> bool {
        !self.bursting && self.credit >= MAX_CREDIT
    }

    /// `spent` is the probes' cost since the last call, and `allowance` the cores that they may cost.
    pub(crate) fn update(&mut self, now: u64, spent: u64, allowance: f64) -> Coverage {
        let balance = (now - self.updated) as f64 * allowance - spent as f64;
        self.updated = now;
        self.credit = (self.credit + balance).min(MAX_CREDIT);
        self.slice_balance += balance;
        if now - self.slice_start >= SLICE {
            if self.slice_balance >= 0.0 {
                self.last_within_budget = now;
            }
            self.slice_start = now;
            self.slice_balance = 0.0;
        }
        let lasted = now - self.since;
        self.bursting &= self.coverage != Coverage::Full || lasted < LONGEST_BURST;
        let lasting_overrun = !self.bursting && now - self.last_within_budget >= OVERRUN_DELAY;
        let next = match self.coverage {
            Coverage::Full if self.credit <= 0.0 || lasting_overrun => Coverage::FreesOnly,
            Coverage::FreesOnly if lasted >= GRACE => Coverage::None,
            Coverage::None if self.credit >= MAX_CREDIT => Coverage::Full,
            unchanged => return unchanged,
        };
        if next == Coverage::FreesOnly {
            self.last_burst = Some(lasted).filter(|_| self.bursting || lasted < OVERRUN_DELAY);
        }
        self.coverage = next;
        self.since = now;
        self.bursting = true;
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: u64 = 10 * MILLISECOND;

    /// The coverage at each step, and the total cost, where `load` gives the cores that full coverage would cost.
    fn simulate(seconds: u64, cores: f64, load: impl Fn(u64) -> f64) -> (Vec<Coverage>, f64) {
        let mut budget = Budget::new(0);
        let mut history = vec![Coverage::Full];
        let mut total = 0.0;
        for now in (STEP..=seconds * SECOND).step_by(STEP as usize) {
            let part = [1.0, 0.5, 0.0][history[history.len() - 1] as usize];
            let spent = load(now) * part * STEP as f64;
            total += spent / SECOND as f64;
            history.push(budget.update(now, spent as u64, 0.02 * cores.max(1.0)));
        }
        (history, total)
    }

    #[test]
    fn any_lasting_overrun_is_noticed_within_250_ms() {
        for load in [0.025, 0.1, 0.9, 16.0] {
            let (history, _) = simulate(3, 1.0, |now| if now > SECOND + 13 * MILLISECOND { load } else { 0.0 });
            let noticed = history.iter().position(|&coverage| coverage != Coverage::Full).unwrap() as u64 * STEP;
            assert!((SECOND..=SECOND + 250 * MILLISECOND).contains(&noticed), "{load}: {noticed}");
        }
    }

    #[test]
    fn bursts_spend_the_budget_and_no_more() {
        for (cores, load) in [(0.3, 0.05), (1.0, 0.9), (8.0, 6.0)] {
            let allowed = 600.0 * 0.02 * f64::max(cores, 1.0);
            let spent = simulate(600, cores, |_| load).1;
            assert!((0.9 * allowed..1.02 * allowed).contains(&spent), "{cores} cores: {spent} of {allowed}");
        }
    }

    #[test]
    fn a_spike_or_a_light_load_changes_nothing() {
        let (history, _) = simulate(60, 1.0, |now| if now % (10 * SECOND) == 0 { 1.0 } else { 0.015 });
        assert!(history.iter().all(|&coverage| coverage == Coverage::Full));
    }

    #[test]
    fn the_probes_stay_once_the_load_has_passed() {
        let (history, _) = simulate(20, 1.0, |now| if now < SECOND { 0.9 } else { 0.001 });
        assert!(history[500..].iter().all(|&coverage| coverage == Coverage::Full));
    }
}
