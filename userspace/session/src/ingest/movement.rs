//! Divides the time for censuses among the many workers of a service, by how their memory moves.
//!
//! An equal share would give no worker enough censuses for a trend. So most of the time goes to the few that grow most,
//! which the kernel's own counts tell at next to no cost.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use memsampler_process::{Process, page_size};

const PERIOD: Duration = Duration::from_secs(2);
/// Less than this is the noise of a process at work.
const LEAST_BYTES: u64 = 128 << 10;
/// So many of those that move share half of the time that one process alone would get, and the others the other half.
const LEADERS: usize = 4;
/// Those that stand still share this fraction of that time.
const STILL_DIVISOR: usize = 8;

/// The kernel's own counts, in pages. Faults also show the copying of shared pages, which leaves RSS as it is.
#[derive(Clone, Copy, Default)]
struct Counts {
    resident: u64,
    faults: u64,
}

impl Counts {
    fn of(process: &Process) -> Self {
        process.stat().map(|stat| Self { resident: stat.rss, faults: stat.minflt + stat.majflt }).unwrap_or_default()
    }
}

pub(super) struct Movement {
    at_attach: Counts,
    at_census: Counts,
    checked_at: Instant,
    /// As of the latest check, which may have come before the census.
    has_moved: bool,
    /// The pages by which RSS has grown since the attach.
    growth: u64,
}

impl Movement {
    pub(super) fn new(process: &Process) -> Self {
        let counts = Counts::of(process);
        Self { at_attach: counts, at_census: counts, checked_at: Instant::now(), has_moved: false, growth: 0 }
    }

    pub(super) fn note_census(&mut self, process: &Process) {
        self.at_census = Counts::of(process);
        self.checked_at = Instant::now();
    }

    pub(super) fn check_if_due(&mut self, process: &Process) {
        if self.checked_at.elapsed() >= PERIOD {
            let now = Counts::of(process);
            let pages = now.resident.abs_diff(self.at_census.resident).max(now.faults.abs_diff(self.at_census.faults));
            self.has_moved = pages.saturating_mul(page_size()) >= LEAST_BYTES;
            self.growth = now.resident.saturating_sub(self.at_attach.resident);
            self.checked_at = Instant::now();
        }
    }
}

/// For each process, the number by which the time that it would get alone is to be divided.
pub(super) fn divisors(all: &[&Movement]) -> Vec<usize> {
    let mut moving: Vec<usize> = (0..all.len()).filter(|&index| all[index].has_moved).collect();
    moving.sort_by_key(|&index| Reverse(all[index].growth));
    let (leaders, others) = moving.split_at(LEADERS.min(moving.len()));
    let mut divisors = vec![all.len() * STILL_DIVISOR; all.len()];
    leaders.iter().for_each(|&index| divisors[index] = 2 * leaders.len());
    others.iter().for_each(|&index| divisors[index] = 2 * others.len().max(leaders.len()));
    divisors
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worker_that_grows_most_is_measured_often_and_all_together_cost_little_more_than_one() {
        for moving in 1..=64 {
            let worker = |number| Movement {
                at_attach: Counts::default(),
                at_census: Counts::default(),
                checked_at: Instant::now(),
                has_moved: number < moving,
                growth: number as u64,
            };
            let workers: Vec<Movement> = (0..64).map(worker).collect();
            let divisors = divisors(&Vec::from_iter(&workers));
            let total: f64 = divisors.iter().map(|&divisor| 1.0 / divisor as f64).sum();
            assert!(divisors[moving - 1] <= 8 && total <= 1.125, "{moving}: {divisors:?}");
        }
    }
}
