//! Decides when the allocator probes may be attached. It reads no clock, so tests can drive it.

use std::time::Duration;

use memsampler_facts::{MILLISECOND, SECOND};

use crate::aim::Effort;
use crate::notice::Coverage;

/// The most probe time that can be saved up, and so the cost of one burst.
const MAX_CREDIT: f64 = 40.0 * MILLISECOND as f64;
/// The cost of a burst at low effort.
const SMALL_BURST: f64 = 10.0 * MILLISECOND as f64;
/// At low effort the wait doubles with each short burst, up to this many times.
const MAX_DOUBLINGS: u32 = 4;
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
    /// The cores that the probes may cost, as of then.
    allowance: f64,
    effort: Effort,
    bursting: bool,
    last_burst: Option<u64>,
    /// The bursts in a row at low effort.
    idle_bursts: u32,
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
            allowance: 0.0,
            effort: Effort::Full,
            bursting: false,
            last_burst: None,
            idle_bursts: 0,
            slice_start: now,
            slice_balance: 0.0,
            last_within_budget: now,
        }
    }

    /// For a process that is one of so many. If each began with full savings, many together would far exceed the budget.
    pub(crate) fn among(now: u64, processes: usize) -> Self {
        const WITH_FULL_SAVINGS: usize = 4;
        let share = WITH_FULL_SAVINGS as f64 / processes.max(WITH_FULL_SAVINGS) as f64;
        Self { credit: share * MAX_CREDIT, ..Self::new(now) }
    }

    /// Whether the target is so busy that a burst is over in a moment.
    pub(crate) fn has_short_bursts(&self) -> bool {
        let is_long_burst = self.coverage == Coverage::Full && self.updated - self.since > OVERRUN_DELAY;
        self.bursting && !is_long_burst && self.last_burst.is_some_and(|length| length < OVERRUN_DELAY)
    }

    pub(crate) fn is_bursting(&self) -> bool {
        self.bursting
    }

    /// Whether the probes would spend all that they are given.
    pub(crate) fn wants_more(&self) -> bool {
        self.bursting && (self.effort == Effort::Full || self.idle_bursts < MAX_DOUBLINGS)
    }

    /// Whether a probe that stays on between the bursts has cost more than there is to spend.
    pub(crate) fn is_overdrawn(&self) -> bool {
        self.coverage == Coverage::None && self.credit < -MAX_CREDIT
    }

    /// The cores by which the credit grows.
    fn income(&self) -> f64 {
        let is_waiting = self.coverage == Coverage::None && self.effort == Effort::Low;
        self.allowance / f64::from(if is_waiting { 1 << self.idle_bursts.min(MAX_DOUBLINGS) } else { 1 })
    }

    fn burst_cost(&self) -> f64 {
        if self.effort == Effort::Full { MAX_CREDIT } else { SMALL_BURST }
    }

    /// How soon to update again, or `None` if that can wait until the probes have cost something.
    pub(crate) fn next_update(&self) -> Option<Duration> {
        let nanoseconds = match self.coverage {
            Coverage::Full if self.bursting => LONGEST_BURST / 10,
            Coverage::Full if self.last_within_budget < self.slice_start => SLICE,
            Coverage::Full => return None,
            Coverage::FreesOnly => GRACE.saturating_sub(self.updated - self.since),
            // The allowance may change meanwhile.
            Coverage::None => (((self.burst_cost() - self.credit) / self.income()) as u64).min(2 * SECOND),
        };
        Some(Duration::from_nanos(nanoseconds.max(MILLISECOND)))
    }

    /// `spent` is the probes' cost since the last call, and `allowance` the cores that they may cost.
    pub(crate) fn update(&mut self, now: u64, spent: u64, allowance: f64, effort: Effort) -> Coverage {
        self.allowance = allowance;
        self.effort = effort;
        let balance = (now - self.updated) as f64 * self.income() - spent as f64;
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
            Coverage::None if self.credit >= self.burst_cost() => Coverage::Full,
            unchanged => return unchanged,
        };
        if next == Coverage::FreesOnly {
            self.last_burst = Some(lasted).filter(|_| self.bursting || lasted < OVERRUN_DELAY);
            // Probes that had stayed on for a while met a spike, and are wanted back soon.
            let is_idle_burst = self.bursting && effort == Effort::Low && lasted < SECOND;
            self.idle_bursts = if is_idle_burst { self.idle_bursts.saturating_add(1) } else { 0 };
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
        simulate_at(Effort::Full, seconds, cores, load)
    }

    fn simulate_at(effort: Effort, seconds: u64, cores: f64, load: impl Fn(u64) -> f64) -> (Vec<Coverage>, f64) {
        let mut budget = Budget::new(0);
        let mut history = vec![Coverage::Full];
        let mut total = 0.0;
        for now in (STEP..=seconds * SECOND).step_by(STEP as usize) {
            let part = [1.0, 0.5, 0.0][history[history.len() - 1] as usize];
            let spent = load(now) * part * STEP as f64;
            total += spent / SECOND as f64;
            history.push(budget.update(now, spent as u64, 0.02 * cores.max(1.0), effort));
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
    fn at_low_effort_bursts_go_on_for_a_tenth_of_the_budget() {
        let (history, spent) = simulate_at(Effort::Low, 600, 1.0, |_| 0.9);
        assert!(spent < 600.0 * 0.002, "{spent}");
        assert!(history[55_000..].contains(&Coverage::Full));
    }

    #[test]
    fn the_probes_stay_once_the_load_has_passed() {
        for effort in [Effort::Full, Effort::Low] {
            let (history, _) = simulate_at(effort, 20, 1.0, |now| if now < SECOND { 0.9 } else { 0.001 });
            assert!(history[500..].iter().all(|&coverage| coverage == Coverage::Full), "{effort:?}");
        }
    }
}
