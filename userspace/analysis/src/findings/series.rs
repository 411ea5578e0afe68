//! A value over time.

use memsampler_recording::schema::{GcState, Ledger, Owner};

use crate::view::View;

/// A value at a time.
pub(super) type Point = (u64, i64);

/// A size, capped so that sums of sizes from a damaged recording cannot overflow.
pub(super) fn signed(bytes: u64) -> i64 {
    bytes.min(1 << 48) as i64
}

/// One value of each ledger in the range.
pub(super) fn of_ledgers(view: &View<'_>, value: impl Fn(&Ledger) -> Option<u64>) -> Vec<Point> {
    view.ledgers().iter().filter_map(|ledger| Some((ledger.time, signed(value(ledger)?)))).collect()
}

/// One value of each ledger, summed over the heaps of its runtimes.
pub(super) fn of_gc_heaps(view: &View<'_>, value: impl Fn(&GcState) -> Option<u64>) -> Vec<Point> {
    of_ledgers(view, |ledger| ledger.gc_heaps.iter().filter_map(&value).reduce(u64::saturating_add))
}

/// What `owner` has in RAM and swap, apart from what it has lazily freed.
pub(super) fn footprint(view: &View<'_>, owner: Owner) -> Vec<Point> {
    of_ledgers(view, |ledger| Some(ledger.holding(owner).needed()))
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

/// By how much the value changed from `time` to its end.
pub(super) fn change_since(points: &[Point], time: u64) -> i64 {
    (level(points, u64::MAX) - level(points, time)).round() as i64
}

/// At each time, the least that the value has been since. That is what has lasted from then to the end.
pub(super) fn floor(points: &[Point]) -> Vec<Point> {
    let mut floor = points.to_vec();
    for index in (1..floor.len()).rev() {
        floor[index - 1].1 = floor[index - 1].1.min(floor[index].1);
    }
    floor
}

/// The lowest point after each fall by a fifth of the value's whole range.
pub(super) fn troughs(points: &[Point]) -> Vec<Point> {
    let values = || points.iter().map(|point| point.1);
    let range = values().max().zip(values().min()).map_or(0, |(most, least)| most.saturating_sub(least));
    let swing = (range / 5).max(1);
    let mut troughs: Vec<Point> = Vec::new();
    let mut peak = i64::MIN;
    let mut is_falling = false;
    for &point in points {
        match troughs.last_mut() {
            Some(trough) if is_falling && point.1 < trough.1 => *trough = point,
            Some(trough) if is_falling => is_falling = point.1.saturating_sub(trough.1) < swing,
            _ if peak.saturating_sub(point.1) >= swing => {
                troughs.push(point);
                is_falling = true;
            }
            _ => {}
        }
        peak = if is_falling { i64::MIN } else { peak.max(point.1) };
    }
    troughs
}

/// The start of the time that is typical of the present: the last cycle of `usage` if it has cycles, or else the last
/// `shortest` nanoseconds. Memory that was in use within that time is about to be used again.
pub(super) fn start_of_present(usage: &[Point], shortest: u64) -> u64 {
    let end = usage.last().map_or(0, |point| point.0);
    let period = match troughs(usage)[..] {
        [.., before, last] if end.saturating_sub(last.0) <= last.0.saturating_sub(before.0) => {
            last.0.saturating_sub(before.0)
        }
        _ => 0,
    };
    end.saturating_sub(period.saturating_add(shortest))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn points<const N: usize>(values: [i64; N]) -> Vec<Point> {
        (0..).zip(values).collect()
    }

    #[test]
    fn a_dip_is_left_out_but_a_start_and_an_end_are_not() {
        assert_eq!(without_dips(&points([0, 10, 2, 30, 0, 0, 60, 1])), [(0, 0), (1, 10), (3, 30), (6, 60), (7, 1)]);
    }

    #[test]
    fn each_large_fall_has_one_trough() {
        assert_eq!(troughs(&points([50, 100, 60, 10, 12, 90, 88, 110, 20, 70])), [(3, 10), (8, 20)]);
        assert_eq!(troughs(&points([0, 10, 9, 30])), []);
    }
}
