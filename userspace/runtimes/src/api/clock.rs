//! Converts the target's `CLOCK_MONOTONIC` to ours. They differ across time namespaces.

use memsampler_process::Process;

const NANOSECONDS: i128 = 1_000_000_000;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Clock {
    /// How far the target's clock is ahead.
    lead: i128,
}

impl Clock {
    pub fn of(process: &Process) -> Self {
        let offset = |process: &Process| monotonic_offset(&process.read_proc("timens_offsets").ok()?);
        let own = std::fs::read_to_string("/proc/self/timens_offsets").ok().and_then(|text| monotonic_offset(&text));
        Self { lead: offset(process).unwrap_or(0) - own.unwrap_or(0) }
    }

    /// How many nanoseconds the target's clock is ahead.
    pub fn lead(self) -> i64 {
        self.lead as i64
    }

    /// Gives nanoseconds on our clock. The result is never 0, which stands for an unknown time.
    pub fn convert(self, ticks: u64, ticks_per_second: u64) -> u64 {
        let time = match i128::from(ticks_per_second) {
            NANOSECONDS | 0 => i128::from(ticks),
            frequency => i128::from(ticks) * NANOSECONDS / frequency,
        };
        (time - self.lead).clamp(1, u64::MAX.into()) as u64
    }
}

fn monotonic_offset(offsets: &str) -> Option<i128> {
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace().map(|word| word.parse::<i64>().ok().map(i128::from));
    Some(numbers.next()?? * NANOSECONDS + numbers.next()??)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_off_the_namespace_offset() {
        let clock = Clock { lead: monotonic_offset("monotonic  -2  500000000\nboottime  7  0\n").unwrap() };
        assert_eq!(clock.convert(1_000, 1_000_000_000), 1_500_001_000);
        assert_eq!(clock.convert(1_000, 10_000_000), 1_500_100_000);
    }
}
