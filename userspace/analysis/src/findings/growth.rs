//! Tells growth that goes on from a single step, a spike, a cycle and growth that levels off.

use memsampler_facts::{SECOND, units};

use super::series::{Point, change_since, floor, level, troughs};

/// No trend can be seen in less time than this.
pub(super) const SHORTEST: u64 = 4 * SECOND;
/// Growth has slowed if its second half adds less than this share of what the first did.
pub(super) const EVEN: f64 = 0.7;

/// A rise by `amount`, which began at `since` and was seen for `observed` nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Growth {
    pub(super) amount: i64,
    pub(super) since: u64,
    pub(super) observed: u64,
}

impl Growth {
    /// The growth of the value's floor, if it goes on to the end: as a slope, in steps, or from one cycle to the next.
    pub(super) fn lasting(points: &[Point]) -> Option<Self> {
        let troughs = troughs(points);
        if troughs.len() >= 2 {
            return Self::between_cycles(points, &troughs);
        }
        let floor = floor(points);
        let growth = Self::slope(&floor, 0.0).or_else(|| Self::steps(&floor, 3))?;
        troughs.first().is_none_or(|&trough| !is_refill(points, trough, growth)).then_some(growth)
    }

    /// Like [`Self::lasting`], but it is enough that the growth may go on.
    pub(super) fn possible(points: &[Point]) -> Option<Self> {
        let lasting = Self::lasting(points);
        if lasting.is_some() || troughs(points).len() >= 2 {
            return lasting;
        }
        let floor = floor(points);
        let whole = Self::overall(&floor)?;
        let last_quarter = change_since(&floor, whole.end() - whole.observed / 4);
        // What follows the only fall may be the next batch in flight.
        let is_rising = last_quarter >= whole.amount / 10 && troughs(points).is_empty();
        let is_new = |&growth: &Self| troughs(points).first().is_none_or(|&trough| !is_refill(points, trough, growth));
        Self::steps(&floor, 2).filter(is_new).or(is_rising.then_some(whole))
    }

    /// The rise within the last third of the time, if it goes on to the end. That is all there is to see of a leak whose
    /// load has fallen.
    pub(super) fn lately(points: &[Point]) -> Option<Self> {
        let floor = floor(points);
        let whole = Self::overall(&floor).filter(|_| troughs(points).is_empty())?;
        // Only measured points count. The line from an earlier one would carry the faster growth into this time.
        let latest = &floor[floor.partition_point(|point| point.0 < whole.end() - whole.observed / 3)..];
        let rise = Self::overall(latest).filter(|rise| rise.observed >= SHORTEST)?;
        let second_half = change_since(latest, rise.since + rise.observed / 2);
        (second_half as f64 >= EVEN * (rise.amount - second_half) as f64).then_some(rise)
    }

    /// The rise from the first point to the last, if there is one.
    pub(super) fn overall(points: &[Point]) -> Option<Self> {
        let since = points.first()?.0;
        let observed = points.last()?.0.checked_sub(since)?;
        let amount = change_since(points, since);
        (amount > 0 && observed > 0).then_some(Self { amount, since, observed })
    }

    /// An even rise of a value that never falls, over all of its time or over the latest part. A sampled value may be
    /// off by `margin`.
    pub(super) fn slope(floor: &[Point], margin: f64) -> Option<Self> {
        let whole = Self::overall(floor)?;
        let length = whole.observed;
        let later = [length / 4 * 3, length / 2, length / 4].into_iter().filter(|&window| window >= 2 * SHORTEST);
        let mut windows = (length >= SHORTEST).then_some(length).into_iter().chain(later);
        let even = windows.find_map(|window| Self::even_between(floor, whole.end() - window, whole.end(), margin))?;
        Some(even.within(whole))
    }

    /// Each quarter of the time must have its share of the rise, and the second half must keep up with the first.
    fn even_between(floor: &[Point], start: u64, end: u64, margin: f64) -> Option<Self> {
        let times = [0, 1, 2, 3, 4].map(|quarter| end - (end - start) / 4 * (4 - quarter));
        // Between two distant points, a single step would pass for a slope.
        let is_measured = |bounds: &[u64]| floor.iter().any(|point| bounds[0] < point.0 && point.0 <= bounds[1]);
        let levels = times.map(|time| level(floor, time));
        let amount = levels[4] - levels[0];
        let rises = levels.windows(2).map(|pair| pair[1] - pair[0]);
        let has_shares = rises.zip([0.08, 0.05, 0.05, 0.12]).all(|(rise, share)| rise >= share * amount);
        let keeps_up = levels[4] - levels[2] + margin / 2.0 >= EVEN * (levels[2] - levels[0]);
        let is_even = amount > 0.0 && has_shares && keeps_up && times.windows(2).all(is_measured);
        is_even.then_some(Self { amount: amount as i64, since: start, observed: end - start })
    }

    /// At least `fewest` separate rises of a value that never falls, if the next is not yet overdue.
    pub(super) fn steps(floor: &[Point], fewest: usize) -> Option<Self> {
        let whole = Self::overall(floor)?;
        let rises = |pair: &[Point]| pair[1].1.saturating_sub(pair[0].1) > whole.amount / 50;
        let pairs: Vec<&[Point]> = floor.windows(2).collect();
        let runs = pairs.chunk_by(|one, next| rises(one) == rises(next)).filter(|run| rises(run[0]));
        // Each step has the time at which it ends, and its height.
        let steps: Vec<Point> =
            runs.filter_map(|run| Some((run.last()?[1].0, run.last()?[1].1 - run[0][0].1))).collect();
        let [first, before, last] = [steps.first()?, steps.iter().rev().nth(1)?, steps.last()?];
        let longest_wait = steps.windows(2).map(|pair| pair[1].0.saturating_sub(pair[0].0)).max()?;
        // A buffer that doubles also doubles its wait.
        let patience = longest_wait as f64 * 1.3 * (last.1 as f64 / before.1.max(1) as f64).clamp(1.0, 2.0);
        let is_due = whole.end().saturating_sub(last.0) as f64 <= patience;
        let keeps_up = last.1 >= before.1 / 3;
        let added = level(floor, last.0) - level(floor, first.0);
        let later = Self { amount: added as i64, since: first.0, observed: last.0.checked_sub(first.0)? };
        let is_long = later.observed >= whole.observed / 4 && whole.observed >= SHORTEST;
        // The first step counts unless it is far larger than the others, as a warm-up is.
        let growth = if first.1 <= added as i64 { whole } else { later.within(whole) };
        (steps.len() >= fewest && is_due && keeps_up && is_long).then_some(growth)
    }

    /// The rise from each trough to the next. What came after the last is a cycle in flight.
    fn between_cycles(points: &[Point], troughs: &[Point]) -> Option<Self> {
        let floor = floor(troughs);
        let rise = Self::overall(&floor)?;
        let end = points.last()?.0;
        let period = rise.observed / (troughs.len() as u64 - 1);
        let highest = points.iter().map(|point| point.1).max()?;
        // A census seldom meets the very bottom of a cycle, so troughs differ by chance.
        let stands_out = rise.amount >= highest.saturating_sub(floor.last()?.1) / if troughs.len() > 2 { 8 } else { 3 };
        let middle = rise.since + rise.observed / 2;
        let second_half = change_since(&floor, middle);
        let is_even = (rise.amount / 3..=rise.amount / 4 * 3).contains(&second_half);
        let is_current = end.saturating_sub(rise.end()) <= period.saturating_mul(2).max(rise.observed / 3);
        let since = points.first()?.0;
        (stands_out && is_even && is_current && rise.observed >= SHORTEST).then(|| rise.over(since, end))
    }

    /// The growth over a few looks, which are too far apart to show its shape.
    pub(super) fn of_looks(points: &[Point]) -> Option<Self> {
        let floor = floor(points);
        let whole = Self::overall(&floor).filter(|whole| whole.observed >= SHORTEST)?;
        let rises = floor.windows(2).filter(|pair| pair[1].1.saturating_sub(pair[0].1) > whole.amount / 50).count();
        let third = whole.observed / 3;
        let last_third = change_since(&floor, whole.end() - third);
        let amount = change_since(&floor, whole.since + third);
        let middle_third = amount - last_third;
        let keeps_up = last_third as f64 >= EVEN * middle_third as f64 && middle_third >= last_third / 4;
        let has_fallen = troughs(points).last().is_some_and(|trough| trough.0 > whole.since + third);
        let later = Self { amount, since: whole.since + third, observed: whole.observed - third };
        let began_with_warm_up = whole.amount - amount > amount;
        let growth = if began_with_warm_up || whole.amount - amount < amount / 4 { later.within(whole) } else { whole };
        (rises >= 3 && keeps_up && amount > 0 && !has_fallen).then_some(growth)
    }

    /// The same rate from `since` to `end`.
    pub(super) fn over(self, since: u64, end: u64) -> Self {
        let observed = end.saturating_sub(since);
        Self {
            amount: (self.amount as f64 * observed as f64 / self.observed.max(1) as f64).round() as i64,
            since,
            observed,
        }
    }

    /// Extends this rate back over as much of `whole` as rose enough for it. That leaves out a warm-up beside it.
    fn within(self, whole: Self) -> Self {
        let extended = self.over(whole.since, whole.end());
        if extended.amount <= whole.amount {
            return extended;
        }
        let observed = (whole.amount as f64 / self.amount as f64 * self.observed as f64) as u64;
        Self { amount: whole.amount, since: whole.end().saturating_sub(observed), observed }
    }

    /// The same time, with at most `bytes`.
    pub(super) fn at_most(self, bytes: i64) -> Self {
        Self { amount: self.amount.min(bytes), ..self }
    }

    pub(super) fn end(&self) -> u64 {
        self.since.saturating_add(self.observed)
    }

    /// The growth in one second.
    pub(super) fn rate(&self) -> f64 {
        self.amount as f64 / units::seconds(self.observed.max(1))
    }

    /// Such as `48.0 MiB in 12.0 s (4.0 MiB/s)`.
    pub(super) fn describe(&self) -> String {
        format!(
            "{} in {} ({}/s)",
            units::size(self.amount),
            units::time(self.observed),
            units::size(self.rate() as i64)
        )
    }
}

/// Whether `growth` is only the next batch: it comes after the one fall, and is about as fast as the rise before that.
fn is_refill(points: &[Point], trough: Point, growth: Growth) -> bool {
    let before = &points[..points.partition_point(|point| point.0 < trough.0)];
    let peak = (0..before.len()).max_by_key(|&index| before[index].1);
    let earlier_rise = peak.and_then(|peak| Growth::overall(&before[..=peak]));
    let later_rise = Growth::overall(&points[before.len()..]).filter(|rise| rise.amount >= growth.amount / 4 * 3);
    earlier_rise.zip(later_rise).is_some_and(|(earlier, later)| later.rate() >= earlier.rate() / 3.0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn points(seconds: u64, value: impl Fn(i64) -> i64) -> Vec<Point> {
        (0..=seconds).map(|second| (second * SECOND, value(second as i64))).collect()
    }

    fn lasting(seconds: u64, value: impl Fn(i64) -> i64) -> Option<i64> {
        Growth::lasting(&points(seconds, value)).map(|growth| growth.amount)
    }

    #[test]
    fn a_slope_lasts_also_if_it_is_rough_or_begins_late() {
        assert_eq!(lasting(12, |t| 500 + 10 * t), Some(120));
        assert_eq!(lasting(12, |t| 10 * t + [0, 9, -6][t as usize % 3]), Some(120));
        assert_eq!(lasting(100, |t| 10 * (t - 40).max(0)), Some(600));
    }

    #[test]
    fn steps_a_rising_sawtooth_and_a_leak_beside_a_warm_up_have_the_right_size() {
        assert_eq!(lasting(30, |t| 800 * ((t + 3) / 9)), Some(2400));
        assert_eq!(lasting(30, |t| 1000 * (t % 7) + 700 * (t / 7)), Some(3000));
        assert_eq!(lasting(30, |t| 5000 * t.min(10) + 100 * t), Some(3000));
    }

    #[test]
    fn a_step_a_plateau_a_sawtooth_and_a_glimpse_do_not_last() {
        assert_eq!(lasting(12, |t| if t > 10 { 1000 } else { t }), None);
        assert_eq!(lasting(12, |t| 10 * t.min(9)), None);
        assert_eq!(lasting(100, |t| 10 * t.min(60)), None);
        assert_eq!(lasting(30, |t| 100 * (t.min(20) / 2)), None);
        assert_eq!(lasting(30, |t| (1e6 * (1.0 - (t as f64 / -15.0).exp())) as i64), None);
        assert_eq!(lasting(12, |t| 10 * (t % 5)), None);
        assert_eq!(lasting(30, |t| 10 * (t % 18)), None);
        assert_eq!(lasting(3, |t| 10 * t), None);
        assert_eq!(Growth::lasting(&[(0, 0), (60 * SECOND, 1000)]), None);
        assert_eq!(Growth::lasting(&[]), None);
    }

    #[test]
    fn two_steps_may_go_on_and_a_plateau_does_not() {
        assert!(Growth::possible(&points(30, |t| 100 * ((t + 4) / 13))).is_some());
        assert_eq!(Growth::possible(&points(30, |t| 100 * t.min(20))), None);
    }

    #[test]
    fn growth_that_has_slowed_is_seen_lately_and_growth_that_has_ended_is_not() {
        let lately = |value: fn(i64) -> i64| Growth::lately(&points(30, value)).map(|growth| growth.amount);
        assert_eq!(lately(|t| 500 * t.min(15) + 100 * t), Some(1000));
        assert_eq!(lately(|t| 500 * t.min(24)), None);
        assert_eq!(Growth::lately(&[(0, 0), (15 * SECOND, 500), (30 * SECOND, 600)]), None);
    }

    #[test]
    fn looks_show_growth_only_if_it_goes_on_between_them() {
        let looks = |values: [i64; 5]| {
            let points: Vec<Point> = [0, 5, 10, 20, 30].map(|second| second * SECOND).into_iter().zip(values).collect();
            Growth::of_looks(&points).map(|growth| growth.amount)
        };
        assert_eq!(looks([0, 50, 100, 200, 300]), Some(300));
        assert_eq!(looks([0, 900, 1000, 1100, 1200]), Some(300));
        assert_eq!(looks([0, 50, 100, 200, 210]), None);
        assert_eq!(looks([0, 100, 300, 20, 400]), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn batches_last_only_by_what_each_leaves(period in 3..9i64, phase in 0..9i64, height in 100..2000i64) {
            let in_flight = move |t: i64| height * ((t + phase) % period);
            prop_assert_eq!(lasting(30, in_flight), None);
            let rate = height / 10;
            let found = lasting(30, |t| in_flight(t) + rate * t).unwrap_or(0);
            prop_assert!((found - 30 * rate).abs() <= 30 * rate / 4, "{found}");
        }
    }
}
