//! When the cgroup will meet its limit, whichever of its processes and owners is growing.

use memsampler_facts::units::{self, size};

use super::finding::MIB;
use super::growth::Growth;
use super::series;
use crate::cgroup;
use crate::view::View;

/// The kernel charges 256 KiB in advance on each processor, so a smaller rise says nothing.
const SMALLEST: i64 = MIB;

/// The lasting growth of what the kernel cannot drop from the cgroup.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Forecast {
    /// Bytes a second.
    pub rate: f64,
    /// Nanoseconds from the last census until the limit is reached, if there is a limit.
    pub time_left: Option<u64>,
}

impl Forecast {
    /// `None` unless the cgroup keeps growing.
    pub fn of(view: &View<'_>) -> Option<Self> {
        // Another group's limit may have been the nearest earlier on.
        let path = &view.ledgers().last()?.cgroup.as_ref()?.path;
        let sizes = series::of_ledgers(view, |ledger| {
            ledger.cgroup.as_ref().filter(|group| group.path == *path).and(cgroup::undroppable(ledger))
        });
        let rate = Growth::lasting(&sizes).filter(|growth| growth.amount >= SMALLEST)?.rate();
        Some(Self { rate, time_left: view.time_to_limit(rate) })
    }

    /// Such as `14 min to the cgroup's limit, at the present 1.0 MiB/s`, if there is a limit.
    pub fn describe(&self) -> Option<String> {
        let left = units::time(self.time_left?);
        Some(format!("{left} to the cgroup's limit, at the present {}/s", size(self.rate as i64)))
    }
}

#[cfg(test)]
mod tests {
    use memsampler_facts::SECOND;
    use memsampler_recording::schema::CgroupState;

    use super::*;
    use crate::synthetic::*;

    /// The group has a limit of 1000 MiB, and starts with 100 MiB of anonymous memory.
    fn forecast(anonymous_rate: u64, cache: impl Fn(u64) -> u64) -> Option<Forecast> {
        let recording = Synthetic::new("").census(|ledger, second| {
            let anonymous = (100 + anonymous_rate * second as u64) << 20;
            let page_cache = cache(second as u64) << 20;
            let usage = anonymous + page_cache;
            let limit = Some(1000 << 20);
            ledger.cgroup = Some(CgroupState { usage, anonymous, page_cache, limit, ..CgroupState::default() });
        });
        recording.with_view(Forecast::of)
    }

    #[test]
    fn a_leak_is_seen_though_the_usage_stays_at_the_limit() {
        let found = forecast(2, |second| 900 - 2 * second).unwrap();
        assert_eq!(found, Forecast { rate: 2.0 * MIB as f64, time_left: Some(370 * SECOND) });
        assert_eq!(found.describe().unwrap(), "6 min to the cgroup's limit, at the present 2.0 MiB/s");
    }

    #[test]
    fn a_growing_cache_leads_to_no_limit() {
        assert_eq!(forecast(0, |second| 10 * second), None);
    }
}
