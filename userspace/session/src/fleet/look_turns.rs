//! Decides whose heaps are looked at next, where a service has several processes. It reads no clock.
//!
//! One look runs at a time, which bounds their memory. One process, the favourite, gets its looks as if it were alone:
//! the one that grows most, or else the largest. The others share a small allowance of CPU time, in the order of their
//! growth. Many looks at one worker show a trend, where one look at each would show nothing.

use memsampler_facts::SECOND;

use super::allowance::Allowance;
use crate::sink::MemberId;

/// The CPU time that the others can save up. They get as much again for their last looks.
const MAX_CREDIT: u64 = SECOND;
/// They earn one nanosecond in this many.
const TIME_PER_CREDIT: u64 = 400;
/// A process that has grown by less is taken to be steady.
const LEAST_GROWTH: u64 = 512 << 10;

/// Whether a member may start a look.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    Granted,
    Wait,
    /// Its recording is to end without a last look.
    Denied,
}

/// What a member does about looks just now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    None,
    Look,
    /// Its hooks are coming off, and it will then want a last look.
    LastLookSoon,
    LastLook,
    AtWork,
}

/// One member.
#[derive(Debug, Clone, Copy)]
pub(super) struct Applicant {
    pub(super) id: MemberId,
    pub(super) need: Need,
    /// The bytes of its heaps, and by how much they have grown.
    pub(super) size: u64,
    pub(super) growth: u64,
}

impl Applicant {
    fn is_growing(&self) -> bool {
        self.growth >= LEAST_GROWTH
    }

    fn rank(&self) -> (u64, u64) {
        (if self.is_growing() { self.growth } else { 0 }, self.size)
    }

    /// Equal workers must not take the favourite's place in turn.
    fn far_exceeds(&self, other: &Self) -> bool {
        self.rank().0 > 2 * other.rank().0 || (!other.is_growing() && self.size > 2 * other.size)
    }
}

pub(super) struct LookTurns {
    favourite: Option<MemberId>,
    allowance: Allowance,
    are_last_looks_called_off: bool,
}

impl LookTurns {
    pub(super) fn new() -> Self {
        Self {
            favourite: None,
            allowance: Allowance::new(MAX_CREDIT, TIME_PER_CREDIT),
            are_last_looks_called_off: false,
        }
    }

    /// Says that the recording is ending, with a last look at as many members as a fresh allowance covers.
    pub(super) fn begin_last_looks(&mut self) {
        self.allowance.refill();
    }

    pub(super) fn is_favourite(&self, id: MemberId) -> bool {
        self.favourite == Some(id)
    }

    pub(super) fn call_off_last_looks(&mut self) {
        self.are_last_looks_called_off = true;
    }

    /// Gives each applicant its turn. `elapsed` is the time since the last call, and `cpu_time` memsampler's in it.
    pub(super) fn assign(&mut self, applicants: &[Applicant], elapsed: u64, cpu_time: u64) -> Vec<Turn> {
        self.allowance.pass_time(elapsed, cpu_time);
        self.choose_favourite(applicants);
        let at_work = applicants.iter().find(|one| one.need == Need::AtWork);
        let chosen = at_work.or_else(|| self.next(applicants)).map(|one| one.id);
        self.allowance.is_charging = chosen.is_some() && chosen != self.favourite;
        let turn = |one: &Applicant| match one.need {
            Need::LastLook if !self.can_afford(one) => Turn::Denied,
            _ if chosen == Some(one.id) => Turn::Granted,
            _ => Turn::Wait,
        };
        applicants.iter().map(turn).collect()
    }

    /// Once the last looks have begun nobody takes the favourite's place, or each in turn would get one.
    fn choose_favourite(&mut self, applicants: &[Applicant]) {
        let is_recording = |one: &&Applicant| matches!(one.need, Need::None | Need::Look);
        let Some(best) = applicants.iter().filter(is_recording).max_by_key(|one| one.rank()) else { return };
        let present = applicants.iter().find(|one| Some(one.id) == self.favourite);
        if present.is_none_or(|favourite| best.far_exceeds(favourite)) {
            self.favourite = Some(best.id);
        }
    }

    fn next<'a>(&self, applicants: &'a [Applicant]) -> Option<&'a Applicant> {
        let waiting = applicants.iter().filter(|one| one.need != Need::None && self.can_afford(one));
        waiting.max_by_key(|one| (Some(one.id) == self.favourite, one.rank()))
    }

    /// Steady processes leave half of the allowance to those that may yet begin to grow.
    fn can_afford(&self, applicant: &Applicant) -> bool {
        let reserve = if applicant.is_growing() { 0 } else { MAX_CREDIT / 2 };
        !self.are_last_looks_called_off
            && (Some(applicant.id) == self.favourite || self.allowance.has_more_than(reserve))
    }
}

#[cfg(test)]
mod tests {
    use memsampler_facts::MILLISECOND;

    use super::*;

    const STEP: u64 = 100 * MILLISECOND;

    /// The looks that each of 64 workers gets in 100 s, if each takes one step and is due every 5 s.
    fn simulate(growth: impl Fn(u64, u64) -> u64) -> Vec<u64> {
        let mut turns = LookTurns::new();
        let mut looks = vec![0; 64];
        let mut due = [0; 64];
        for step in 0..1000 {
            let applicant = |worker: u64| {
                let need = if due[worker as usize] <= step { Need::Look } else { Need::None };
                let growth = growth(worker, step);
                Applicant { id: MemberId(worker), need, size: (50 << 20) + growth, growth }
            };
            let applicants: Vec<Applicant> = (0..64).map(applicant).collect();
            let assigned = turns.assign(&applicants, STEP, STEP);
            let granted: Vec<usize> = (0..64).filter(|&worker| assigned[worker] == Turn::Granted).collect();
            assert!(granted.len() <= 1);
            for worker in granted {
                looks[worker] += 1;
                due[worker] = step + 50;
            }
        }
        looks
    }

    #[test]
    fn the_worker_that_grows_gets_its_looks_as_if_it_were_alone() {
        let looks = simulate(|worker, step| if worker == 17 { step << 16 } else { 0 });
        assert!(looks[17] >= 19 && looks.iter().sum::<u64>() <= 30, "{looks:?}");
    }

    #[test]
    fn equal_workers_together_cost_little_more_than_one() {
        let looks = simulate(|worker, step| (step << 16) + ((worker + step) % 64 * 1000));
        assert!(looks.iter().any(|&count| count >= 19) && looks.iter().sum::<u64>() <= 35, "{looks:?}");
    }

    #[test]
    fn the_last_looks_end_with_the_allowance() {
        let mut turns = LookTurns::new();
        let applicant = |worker| Applicant { id: MemberId(worker), need: Need::None, size: worker, growth: 1 << 20 };
        let mut left: Vec<Applicant> = (0..64).map(applicant).collect();
        turns.assign(&left, STEP, 0);
        left.iter_mut().for_each(|one| one.need = Need::LastLook);
        let mut looks = 0;
        while !left.is_empty() {
            let mut assigned = turns.assign(&left, STEP, STEP).into_iter();
            looks += assigned.clone().filter(|&turn| turn == Turn::Granted).count();
            left.retain(|_| assigned.next() == Some(Turn::Wait));
        }
        assert_eq!(looks, 12);
    }
}
