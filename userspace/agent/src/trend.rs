//! A process's RSS over time, from the kernel's running counts. It needs no attach, and no census.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use memsampler_analysis::context::delta;
use memsampler_process::Resident;

/// Readings come this often while RSS moves, and ever more rarely while it does not.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(32);
/// The time over which the rate is taken.
const RATE_SPAN: Duration = Duration::from_secs(60);
/// About this many readings are kept.
const POINTS: u32 = 60;
/// Anonymous memory must rise by this much to be climbing.
const SMALLEST_CLIMB: u64 = 256 << 10;

pub(crate) struct Trend {
    /// Oldest first. Only the latest may be close to the one before it.
    readings: VecDeque<(Instant, Resident)>,
    pause: Duration,
}

impl Trend {
    pub(crate) fn new() -> Self {
        Self { readings: VecDeque::new(), pause: SHORTEST_PAUSE }
    }

    pub(crate) fn is_due(&self, now: Instant) -> bool {
        self.readings.back().is_none_or(|&(time, _)| now >= time + self.pause)
    }

    /// Makes the next reading come soon, since the process has been seen at work.
    pub(crate) fn wake(&mut self) {
        self.pause = SHORTEST_PAUSE;
    }

    /// Adds a reading, and forgets those that are older than `keep`.
    pub(crate) fn add(&mut self, now: Instant, resident: Resident, keep: Duration) {
        let is_unchanged = self.readings.back().is_some_and(|&(_, last)| last == resident);
        self.pause = if is_unchanged { LONGEST_PAUSE.min(2 * self.pause) } else { SHORTEST_PAUSE };
        let spacing = self.span() / POINTS;
        if let [.., (before, _), (last, _)] = *self.readings.make_contiguous()
            && last - before < spacing
        {
            self.readings.pop_back();
        }
        self.readings.push_back((now, resident));
        while self.readings.get(1).is_some_and(|&(time, _)| time + keep <= now) {
            self.readings.pop_front();
        }
    }

    pub(crate) fn rss(&self) -> u64 {
        self.readings.back().map_or(0, |(_, last)| last.all)
    }

    /// The time from the first reading to the last.
    pub(crate) fn span(&self) -> Duration {
        self.readings.front().zip(self.readings.back()).map_or(Duration::ZERO, |(first, last)| last.0 - first.0)
    }

    /// The change in RSS over that time.
    pub(crate) fn change(&self) -> i64 {
        self.readings.front().map_or(0, |(_, first)| delta(first.all, self.rss()))
    }

    /// The change in RSS in a second, over about the last minute.
    pub(crate) fn rate(&self) -> Option<f64> {
        let &(end, last) = self.readings.back()?;
        let older = self.readings.partition_point(|&(time, _)| time + RATE_SPAN <= end);
        let (start, first) = self.readings[older.saturating_sub(1)];
        (end > start).then(|| delta(first.all, last.all) as f64 / (end - start).as_secs_f64())
    }

    /// Whether its anonymous memory has risen, and has reached new heights in the later half of the time.
    pub(crate) fn is_climbing(&self) -> bool {
        let Some((&(start, first), &(_, last))) = self.readings.front().zip(self.readings.back()) else { return false };
        let middle = start + self.span() / 2;
        let highest = |is_later: bool| {
            let half = self.readings.iter().filter(|&&(time, _)| (time > middle) == is_later);
            half.map(|(_, resident)| resident.anonymous).max()
        };
        last.anonymous >= first.anonymous + SMALLEST_CLIMB && highest(true) > highest(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes the readings that are due in this many seconds, of a size in KiB.
    fn trend(seconds: u64, size: impl Fn(u64) -> u64) -> Trend {
        let start = Instant::now();
        let mut trend = Trend::new();
        for second in 0..=seconds {
            let now = start + Duration::from_secs(second);
            let bytes = size(second) << 10;
            if trend.is_due(now) {
                trend.add(now, Resident { all: bytes, anonymous: bytes }, Duration::from_secs(600));
            }
            assert!(trend.readings.len() <= 4 * POINTS as usize);
        }
        trend
    }

    #[test]
    fn a_rate_is_known_after_a_second_and_follows_the_last_minute() {
        assert_eq!(trend(0, |_| 5).rate(), None);
        assert_eq!(trend(1, |second| 7 * second).rate(), Some(7168.0));
        let late = trend(5000, |second| 3 * second.saturating_sub(4800));
        assert_eq!((late.rate(), late.change(), late.span().as_secs() / 60), (Some(3072.0), 600 << 10, 10));
    }

    #[test]
    fn a_slow_leak_climbs_and_a_warm_up_or_a_cycle_does_not() {
        assert!(trend(400, |second| second).is_climbing());
        assert!(!trend(400, |second| 1000 * second.min(30)).is_climbing());
        assert!(!trend(390, |second| 1000 * (second % 4)).is_climbing());
    }
}
