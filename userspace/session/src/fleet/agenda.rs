//! Which members of a fleet need a visit.
//!
//! A member is large, and thousands of them do not stay in the processor's caches. So a round finds the few that have
//! work here, and leaves the rest untouched.

use std::collections::{BTreeMap, BTreeSet};

use crate::sink::MemberId;

#[derive(Default)]
pub(super) struct Agenda {
    /// When each member is to be polled next.
    polls: BTreeMap<MemberId, u64>,
    /// The members that wanted a look at their last poll, or had one at work.
    applicants: BTreeSet<MemberId>,
}

impl Agenda {
    /// Has a member polled in the next round. A new member is added this way too.
    pub(super) fn wake(&mut self, id: MemberId) {
        self.polls.insert(id, 0);
    }

    /// Takes the outcome of a member's poll.
    pub(super) fn plan(&mut self, id: MemberId, next_poll: u64, is_applicant: bool) {
        self.polls.insert(id, next_poll);
        if is_applicant {
            self.applicants.insert(id);
        } else {
            self.applicants.remove(&id);
        }
    }

    pub(super) fn remove(&mut self, id: MemberId) {
        self.polls.remove(&id);
        self.applicants.remove(&id);
    }

    /// The members that are to be polled at `time`, oldest first.
    pub(super) fn due(&self, time: u64) -> Vec<MemberId> {
        self.polls.iter().filter(|&(_, &due)| due <= time).map(|(&id, _)| id).collect()
    }

    pub(super) fn applicants(&self) -> impl Iterator<Item = MemberId> {
        self.applicants.iter().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_rests_until_its_time_or_until_it_is_woken_and_keeps_its_application() {
        let [first, second] = [1, 2].map(MemberId);
        let mut agenda = Agenda::default();
        agenda.plan(first, 30, true);
        agenda.plan(second, 20, false);
        assert_eq!([19, 20, 30].map(|time| agenda.due(time)), [vec![], vec![second], vec![first, second]]);
        agenda.wake(first);
        assert_eq!((agenda.due(19), Vec::from_iter(agenda.applicants())), (vec![first], vec![first]));
        agenda.remove(first);
        assert_eq!((agenda.due(30), agenda.applicants().count()), (vec![second], 0));
    }
}
