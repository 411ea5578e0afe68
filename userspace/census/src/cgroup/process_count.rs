//! Counts the processes of a cgroup.
//!
//! The kernel lists them all for that, under a lock that their forks and exits need. If each census of each process did
//! so, the cost would grow with the square of their number. So the larger a count is, the longer it is reused.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use memsampler_process::{Cgroup, lock};

/// A count is reused for this long for each process in it.
const REUSE_PER_PROCESS: Duration = Duration::from_millis(5);
/// The rules ask whether a process has its group to itself, so a count below this is always a fresh one.
const SMALLEST_REUSED: u32 = 32;

static COUNTS: Counts = Counts::new();

/// The counts that still hold, by the identity of the group's folder, and until when.
struct Counts(Mutex<BTreeMap<u64, (u32, Instant)>>);

pub(super) fn of(group: &Cgroup) -> u32 {
    let count = || from_files(|name| group.read(name));
    group.id().map_or_else(count, |id| COUNTS.get(id, Instant::now(), count))
}

fn from_files(read: impl Fn(&str) -> Option<String>) -> u32 {
    read("cgroup.procs").map_or(0, |list| list.lines().count() as u32)
}

impl Counts {
    const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    fn get(&self, group: u64, now: Instant, count: impl FnOnce() -> u32) -> u32 {
        let mut counts = lock(&self.0);
        counts.retain(|_, &mut (_, until)| now < until);
        if let Some(&(known, _)) = counts.get(&group) {
            return known;
        }
        // The censuses of other groups do not wait for the kernel's list.
        drop(counts);
        let fresh = count();
        if fresh >= SMALLEST_REUSED {
            lock(&self.0).insert(group, (fresh, now + REUSE_PER_PROCESS * fresh));
        }
        fresh
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_of_the_list_is_a_process() {
        assert_eq!(from_files(|name| (name == "cgroup.procs").then(|| "1\n7\n".into())), 2);
    }

    #[test]
    fn only_a_large_count_is_reused_for_its_own_group_and_for_a_while() {
        let counts = Counts::new();
        let start = Instant::now();
        let get = |group, second, present| counts.get(group, start + Duration::from_secs(second), || present);
        assert_eq!([get(1, 0, 2000), get(1, 9, 2050), get(1, 10, 2100)], [2000, 2000, 2100]);
        assert_eq!([get(2, 10, 9), get(2, 10, 1)], [9, 1]);
    }
}
