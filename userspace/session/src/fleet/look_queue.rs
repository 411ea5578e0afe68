//! Decides whose heaps are looked at next, among the agent's processes. It reads no clock.
//!
//! One look runs at a time, within a share of one core. The process goes first whose growth times its wait is largest. So
//! a large leak overtakes many small warm-ups, and nobody waits for ever.

use memsampler_facts::SECOND;
use rustc_hash::FxHashMap;

use super::allowance::Allowance;
use super::look_turns::{Applicant, Need};
use crate::side_job::LONGEST_TURN;
use crate::sink::MemberId;

/// The CPU time that can be saved up, so that the first leaks in a while need not wait.
const MAX_CREDIT: u64 = 5 * SECOND;
/// The looks earn one nanosecond in this many.
const TIME_PER_CREDIT: u64 = 100;
/// A process counts as having grown by at least this much, since its objects may pile up in a heap of a fixed size.
const LEAST_GROWTH: u64 = 4 << 20;

pub(super) struct LookQueue {
    allowance: Allowance,
    /// What each applicant needs, and for how many nanoseconds it has.
    needs: FxHashMap<MemberId, (Need, u64)>,
}

impl LookQueue {
    pub(super) fn new() -> Self {
        Self { allowance: Allowance::new(MAX_CREDIT, TIME_PER_CREDIT), needs: FxHashMap::default() }
    }

    /// Returns who has the turn. `elapsed` is the time since the last call, and `cpu_time` memsampler's in it.
    pub(super) fn choose(&mut self, applicants: &[Applicant], elapsed: u64, cpu_time: u64) -> Option<MemberId> {
        self.allowance.pass_time(elapsed, cpu_time);
        let in_need = || applicants.iter().filter(|one| one.need != Need::None);
        let before = |one: &Applicant| self.needs.get(&one.id).filter(|old| old.0 == one.need).map_or(0, |old| old.1);
        self.needs = in_need().map(|one| (one.id, (one.need, before(one) + elapsed))).collect();
        let time = |one: &Applicant| u128::from(self.needs[&one.id].1);
        let at_work = in_need().find(|one| one.need == Need::AtWork && time(one) < LONGEST_TURN.as_nanos());
        let waiting = in_need().filter(|one| one.need == Need::Look && self.allowance.has_more_than(0));
        let chosen = at_work.or_else(|| waiting.max_by_key(|one| time(one) * u128::from(one.growth.max(LEAST_GROWTH))));
        self.allowance.is_charging = chosen.is_some();
        chosen.map(|one| one.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which each process gets a look within an hour. A look takes a second, and another is due at once.
    fn looks(growths_in_mib: &[u64]) -> Vec<Vec<u64>> {
        let mut queue = LookQueue::new();
        let mut looks = vec![Vec::new(); growths_in_mib.len()];
        let mut at_work = None;
        for second in 0..3600 {
            let applicant = |(index, growth): (u64, &u64)| {
                let need = if at_work == Some(MemberId(index)) { Need::None } else { Need::Look };
                Applicant { id: MemberId(index), need, size: 0, growth: growth << 20 }
            };
            at_work = queue.choose(&Vec::from_iter((0..).zip(growths_in_mib).map(applicant)), SECOND, SECOND);
            at_work.into_iter().for_each(|id| looks[id.0 as usize].push(second));
        }
        looks
    }

    #[test]
    fn equal_leaks_share_a_hundredth_of_a_core_equally() {
        let counts = Vec::from_iter(looks(&[100; 4]).iter().map(Vec::len));
        assert!(counts.iter().all(|count| (10..=11).contains(count)), "{counts:?}");
    }

    #[test]
    fn a_large_leak_goes_first_and_a_small_one_still_gets_its_turn() {
        let looks = looks(&[0, 0, 0, 50]);
        assert!(looks[3][0] == 0 && looks[3].len() > 25, "{looks:?}");
        assert!(looks.iter().all(|seconds| seconds.last().is_some_and(|&last| last > 1800)), "{looks:?}");
    }

    #[test]
    fn nobody_begins_while_a_look_is_at_work_unless_that_hangs() {
        let applicant = |id, need| Applicant { id: MemberId(id), need, size: 0, growth: 0 };
        let applicants = [applicant(1, Need::Look), applicant(2, Need::AtWork)];
        let mut queue = LookQueue::new();
        assert_eq!(queue.choose(&applicants, 30 * SECOND, 0), Some(MemberId(2)));
        assert_eq!(queue.choose(&applicants, 30 * SECOND, 0), Some(MemberId(1)));
    }
}
