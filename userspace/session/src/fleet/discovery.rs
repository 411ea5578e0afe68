//! Finds the processes of a service that are worth following.
//!
//! It reads a list now and then: the kernel side's table of descendants, or a cgroup's. A process is followed only once
//! it has lasted a while. One that comes and goes, such as a fork for each request, is never opened, held or probed.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use memsampler_capture::Capture;
use memsampler_facts::{MILLISECOND, SECOND};
use memsampler_process::{Process, Scope, Service, list_pids, thread_cpu_time};

/// The time between two readings of the list, unless that would take more than one part in `PAUSE_PER_COST`.
const PERIOD: u64 = 125 * MILLISECOND;
const PAUSE_PER_COST: u64 = 1000;
/// The longest time between them.
const LONGEST_PAUSE: u64 = 2 * SECOND;

/// How old a process must be before it is followed. That doubles whenever one exits too soon to have been worth it.
struct MinimumAge(u64);

impl MinimumAge {
    const FIRST: Self = Self(250 * MILLISECOND);
    /// A process that lasts longer than this is always followed.
    const LONGEST: u64 = 8 * SECOND;

    fn learn_from(&mut self, lifetime: u64) {
        if lifetime < Self::LONGEST && self.0 < 2 * lifetime {
            self.0 = (2 * self.0).min(Self::LONGEST);
        }
    }
}

/// A process that has been listed, and may be too young.
struct Candidate {
    pid: u32,
    listed_at: u64,
}

pub(super) struct Discovery {
    scope: Scope,
    capture: Arc<Capture>,
    /// The pids in the last list, each of which is a candidate or has been handed out.
    known: HashSet<u32>,
    candidates: Vec<Candidate>,
    minimum_age: MinimumAge,
    next_at: u64,
}

impl Discovery {
    /// The processes that are there already come first, in the order of their size.
    pub(super) fn start(service: &Service, capture: Arc<Capture>) -> Result<Self> {
        let mut discovery = Self {
            scope: service.scope.clone(),
            capture,
            known: HashSet::new(),
            candidates: Vec::new(),
            minimum_age: MinimumAge::FIRST,
            next_at: 0,
        };
        discovery.enter(service.main.pid())?;
        // The second round finds what was forked during the first, by a process that had yet to be entered.
        for _ in 0..2 {
            for pid in service.others() {
                // A full table leaves out the smallest, and their parents' recordings count them.
                if !discovery.known.contains(&pid) && discovery.enter(pid).is_ok() {
                    discovery.candidates.push(Candidate { pid, listed_at: 0 });
                }
            }
        }
        Ok(discovery)
    }

    fn enter(&mut self, pid: u32) -> Result<()> {
        if self.scope == Scope::Descendants {
            self.capture.track_descendants(pid).context("cannot keep track of its children; add --no-children")?;
        }
        self.known.insert(pid);
        Ok(())
    }

    /// Whether a process that was there at the start has yet to be handed out.
    pub(super) fn has_first_candidates(&self) -> bool {
        self.candidates.iter().any(|candidate| candidate.listed_at == 0)
    }

    /// Whether the last list had any process.
    pub(super) fn has_any(&self) -> bool {
        !self.known.is_empty()
    }

    /// The processes that have become old enough since the last call.
    pub(super) fn poll(&mut self, time: u64) -> Vec<Process> {
        if time < self.next_at {
            return Vec::new();
        }
        self.read_list(time);
        let mut ready = Vec::new();
        for candidate in std::mem::take(&mut self.candidates) {
            if time < candidate.listed_at + self.minimum_age.0 {
                self.candidates.push(candidate);
                continue;
            }
            match Process::open(candidate.pid) {
                // It may be a successor with the same pid.
                Ok(process) if age_of(&process) < self.minimum_age.0 => self.candidates.push(candidate),
                // A kernel thread has no memory.
                Ok(process) => ready.extend((!process.is_ending()).then_some(process)),
                Err(_) => self.capture.untrack(candidate.pid),
            }
        }
        ready
    }

    fn read_list(&mut self, time: u64) {
        let began = thread_cpu_time();
        let listed: HashSet<u32> = match &self.scope {
            Scope::Cgroup(folder) => list_pids(std::slice::from_ref(folder)),
            Scope::Descendants | Scope::Alone => self.capture.living_descendants().into_iter().collect(),
        };
        self.next_at = time + ((thread_cpu_time() - began) * PAUSE_PER_COST).clamp(PERIOD, LONGEST_PAUSE);
        self.candidates.retain(|candidate| listed.contains(&candidate.pid));
        self.candidates.extend(listed.difference(&self.known).map(|&pid| Candidate { pid, listed_at: time }));
        self.known = listed;
    }

    /// Makes `pid` a candidate again if it is still listed, as it is after an exec or when it has been reused.
    pub(super) fn reconsider(&mut self, pid: u32) {
        self.candidates.retain(|candidate| candidate.pid != pid);
        self.known.remove(&pid);
    }

    /// Says that a process which was handed out has exited, after this many nanoseconds in all.
    pub(super) fn note_exit(&mut self, pid: u32, lifetime: u64) {
        self.minimum_age.learn_from(lifetime);
        self.reconsider(pid);
    }
}

pub(super) fn age_of(process: &Process) -> u64 {
    process.age().unwrap_or_default().as_nanos() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_of_brief_processes_is_soon_left_alone() {
        for lifetime in [300 * MILLISECOND, SECOND, 7 * SECOND] {
            let mut age = MinimumAge::FIRST;
            let mut followed = 0;
            while age.0 <= lifetime {
                age.learn_from(lifetime);
                followed += 1;
            }
            assert!(followed <= 5, "{followed} processes of {lifetime} ns");
        }
    }

    #[test]
    fn a_crowd_of_brief_processes_or_a_recycled_worker_does_not_delay_the_next_worker_for_long() {
        let mut age = MinimumAge::FIRST;
        (0..100).for_each(|_| age.learn_from(400 * MILLISECOND));
        age.learn_from(60 * SECOND);
        assert_eq!(age.0, SECOND);
    }
}
