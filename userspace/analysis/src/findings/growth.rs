//! Tells steady growth from a step, a spike, and growth that has levelled off.

use memsampler_facts::{SECOND, units};
use memsampler_recording::schema::{Ledger, Owner};

use crate::view::View;

/// No trend can be seen in less time than this.
pub(super) const SHORTEST: u64 = 4 * SECOND;

/// A value at a time.
pub(super) type Point = (u64, i64);

/// A rise by `amount`, which began at `since` and was seen for `observed` nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Growth {
    pub(super) amount: i64,
    pub(super) since: u64,
    pub(super) observed: u64,
}

impl Growth {
    /// The growth over all of `points`, or over their latest part if it began late.
    pub(super) fn steady(points: &[Point]) -> Option<Self> {
        let start = points.first()?.0;
        let end = points.last()?.0;
        let length = end.checked_sub(start)?;
        let windows = [length, length / 4 * 3, length / 2, length / 4]
            .into_iter()
            .filter(|&window| window == length || window >= 2 * SHORTEST);
        windows.filter(|&window| window >= SHORTEST).find_map(|window| Self::steady_between(points, end - window, end))
    }

    /// Each quarter of the time must have its share of the rise. A jump in one quarter proves nothing, and a flat last
    /// quarter means that the growth has ended.
    fn steady_between(points: &[Point], start: u64, end: u64) -> Option<Self> {
        let times = [0, 1, 2, 3, 4].map(|quarter| end - (end - start) / 4 * (4 - quarter));
        // Between two distant points, a single step would pass for a slope.
        let is_measured = |bounds: &[u64]| points.iter().any(|point| bounds[0] < point.0 && point.0 <= bounds[1]);
        if !times.windows(2).all(is_measured) {
            return None;
        }
        let levels = times.map(|time| level(points, time));
        let amount = levels[4] - levels[0];
        let rises =
            levels.windows(2).zip([0.05, 0.05, 0.05, 0.12]).all(|(pair, share)| pair[1] - pair[0] >= share * amount);
        (amount > 0.0 && rises).then_some(Self { amount: amount as i64, since: start, observed: end - start })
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

/// The value at `time`, on the line between its neighbours.
pub(super) fn level(points: &[Point], time: u64) -> f64 {
    let after = points.partition_point(|point| point.0 < time);
    match (after.checked_sub(1).map(|before| points[before]), points.get(after).copied()) {
        (Some((from, low)), Some((to, high))) if to > from => {
            low as f64 + (high as f64 - low as f64) * time.saturating_sub(from) as f64 / (to - from) as f64
        }
        (one, other) => other.or(one).map_or(0.0, |point| point.1 as f64),
    }
}

/// By how much the value rose between two times, or 0 if it fell.
pub(super) fn rise(points: &[Point], from: u64, to: u64) -> i64 {
    (level(points, to) - level(points, from)).max(0.0) as i64
}

/// A size, capped so that sums of sizes from a damaged recording cannot overflow.
pub(super) fn signed(bytes: u64) -> i64 {
    bytes.min(1 << 56) as i64
}

/// Leaves out brief dips to under half. A census can miss a block while realloc moves it.
pub(super) fn without_dips(points: &[Point]) -> Vec<Point> {
    const LONGEST: usize = 4;
    let is_dip = |&index: &usize| {
        let has_twice_as_much = |others: &[Point]| others.iter().any(|other| other.1 / 2 > points[index].1);
        has_twice_as_much(&points[index.saturating_sub(LONGEST)..index])
            && has_twice_as_much(&points[index..points.len().min(index + LONGEST + 1)])
    };
    (0..points.len()).filter(|index| !is_dip(index)).map(|index| points[index]).collect()
}

/// Whether `whole` rose by at least half as much as `part`, over the time from `since` on for which it is known.
pub(super) fn keeps_up(whole: &[Point], part: &[Point], since: u64) -> bool {
    let [(first, _), .., (last, _)] = *whole else { return true };
    let rise = |points| level(points, last) - level(points, since.clamp(first.min(last), last));
    rise(whole) >= rise(part) / 2.0
}

/// One value of each ledger in the range.
pub(super) fn series(view: &View<'_>, value: impl Fn(&Ledger) -> Option<u64>) -> Vec<Point> {
    view.ledgers().iter().filter_map(|ledger| Some((ledger.time, signed(value(ledger)?)))).collect()
}

/// What `owner` has in RAM and swap, apart from what it has lazily freed.
pub(super) fn footprint(view: &View<'_>, owner: Owner) -> Vec<Point> {
    series(view, |ledger| Some(ledger.holding(owner).needed()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn growth(seconds: u64, value: impl Fn(i64) -> i64) -> Option<(i64, u64)> {
        let points: Vec<Point> = (0..=seconds).map(|second| (second * SECOND, value(second as i64))).collect();
        Growth::steady(&points).map(|growth| (growth.amount, growth.observed / SECOND))
    }

    #[test]
    fn a_slope_is_steady_also_if_it_is_rough_or_begins_late() {
        assert_eq!(growth(12, |t| 500 + 10 * t), Some((120, 12)));
        assert_eq!(growth(12, |t| 10 * t + [0, 9, -6][t as usize % 3]), Some((120, 12)));
        assert_eq!(growth(100, |t| 10 * (t - 40).max(0)), Some((600, 75)));
    }

    #[test]
    fn a_dip_is_left_out_but_a_start_and_an_end_are_not() {
        let points: Vec<Point> = (0..).zip([0, 10, 2, 30, 0, 0, 60, 1]).collect();
        assert_eq!(without_dips(&points), [(0, 0), (1, 10), (3, 30), (6, 60), (7, 1)]);
    }

    #[test]
    fn a_step_a_plateau_a_sawtooth_and_a_glimpse_are_not() {
        assert_eq!(growth(12, |t| if t > 10 { 1000 } else { t }), None);
        assert_eq!(growth(12, |t| 10 * t.min(9)), None);
        assert_eq!(growth(100, |t| 10 * t.min(60)), None);
        assert_eq!(growth(12, |t| 10 * (t % 5)), None);
        assert_eq!(growth(3, |t| 10 * t), None);
        assert_eq!(Growth::steady(&[(0, 0), (60 * SECOND, 1000)]), None);
        assert_eq!(Growth::steady(&[]), None);
    }
}
