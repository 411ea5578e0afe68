//! Decides when one of the agent's processes gets a look. Times count from its attach.
//!
//! One look shows no growth, and the agent forgets a look after some minutes. So a process that climbs gets a short series
//! of them, and after a rest another, however long it has been followed.

use memsampler_facts::SECOND;

use crate::footprint::{Footprint, LEAST_RISE, has_climbed};

const LOOKS_IN_A_SERIES: u32 = 4;
/// The pause after the first look of a series. Each later one is twice as long.
const FIRST_PAUSE: u64 = 20 * SECOND;
/// A series and this rest fit into the default history.
const REST: u64 = 320 * SECOND;
/// The rest for memory that climbs to no new height, as in a cycle, and after a look that could not read it all.
const LONG_REST: u64 = 1800 * SECOND;

#[derive(Default)]
pub(super) struct Series {
    /// The looks of the present series so far.
    looks: u32,
    /// When the latest look began, and the footprint then.
    latest: Option<(u64, Footprint)>,
    has_given_up: bool,
}

/// Whether a rise is worth a new series. malloc's count is exact, so less of it will do.
fn is_notable(now: Footprint, before: Footprint) -> bool {
    now.malloc >= before.malloc.saturating_add(LEAST_RISE.max(before.malloc / 50))
        || has_climbed(now.own, before.own)
        || has_climbed(now.survivors, before.survivors)
}

fn has_risen(now: Footprint, before: Footprint) -> bool {
    let pairs = [(now.malloc, before.malloc), (now.own, before.own), (now.survivors, before.survivors)];
    pairs.into_iter().any(|(now, before)| now.saturating_sub(before) >= LEAST_RISE)
}

impl Series {
    /// `lowest` is the least footprint since the latest look. `would_confirm` says that the probes have caught something.
    pub(super) fn is_due(&self, time: u64, footprint: Footprint, lowest: Footprint, would_confirm: bool) -> bool {
        let has_climbed = would_confirm || is_notable(footprint, lowest);
        let Some((looked_at, then)) = self.latest else { return has_climbed };
        let pause = time.saturating_sub(looked_at);
        if self.goes_on_at(time) {
            pause >= FIRST_PAUSE << (self.looks - 1) && (would_confirm || has_risen(footprint, then))
        } else if pause >= LONG_REST {
            has_climbed
        } else {
            pause >= REST && !self.has_given_up && (would_confirm || is_notable(footprint, then))
        }
    }

    fn goes_on_at(&self, time: u64) -> bool {
        let is_recent = self.latest.is_some_and(|(looked_at, _)| time < looked_at + REST);
        is_recent && self.looks < LOOKS_IN_A_SERIES && !self.has_given_up
    }

    /// Counts a look that begins now.
    pub(super) fn begin(&mut self, time: u64, footprint: Footprint) {
        self.looks = if self.goes_on_at(time) { self.looks + 1 } else { 1 };
        self.latest = Some((time, footprint));
        self.has_given_up = false;
    }

    /// Says that the latest look has failed or met a limit, as the next one would.
    pub(super) fn give_up(&mut self) {
        self.has_given_up = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: u64 = 86_400;

    /// The seconds at which looks begin, for a footprint at each second.
    fn looks(seconds: u64, are_whole: bool, footprint: impl Fn(u64) -> Footprint) -> Vec<u64> {
        let mut series = Series::default();
        let mut lowest = footprint(0);
        let is_due = |&second: &u64| {
            let now = footprint(second);
            lowest = lowest.lowest(now);
            let is_due = series.is_due(second * SECOND, now, lowest, false);
            if is_due {
                series.begin(second * SECOND, now);
                lowest = now;
            }
            if is_due && !are_whole {
                series.give_up();
            }
            is_due
        };
        (0..seconds).filter(is_due).collect()
    }

    fn own(kib: u64) -> Footprint {
        Footprint { own: kib << 10, ..Footprint::default() }
    }

    #[test]
    fn a_leak_that_begins_on_the_second_day_gets_a_whole_series() {
        let looks = looks(DAY + 400, true, |second| own(100 * second.min(1000) + 512 * second.saturating_sub(DAY)));
        assert_eq!(looks[looks.len() - 4..], [DAY, DAY + 20, DAY + 60, DAY + 140].map(|second| second + 8));
    }

    #[test]
    fn any_ten_minutes_of_a_long_leak_have_two_looks() {
        let looks = looks(4 * 3600, true, |second| own(512 * second));
        assert!(looks.len() < 130 && looks.windows(3).all(|three| three[2] - three[0] <= 600), "{looks:?}");
    }

    #[test]
    fn objects_that_pile_up_in_a_heap_of_a_fixed_size_get_looks() {
        assert_eq!(looks(200, true, |second| Footprint { survivors: second << 20, ..own(1 << 20) }), [4, 24, 64, 144]);
    }

    #[test]
    fn a_cycle_and_a_heap_that_is_too_large_get_few() {
        assert!(looks(DAY, true, |second| own(100_000 + 1000 * (second % 37))).len() < 360);
        assert_eq!(looks(3700, false, |second| own(1024 * second)), [4, 1804, 3604]);
    }
}
