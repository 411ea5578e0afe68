//! Which processes have the malloc probes of `--malloc auto`.
//!
//! Probes are dear in a crowd. To put one on or take it off, the kernel locks every process that maps the file in turn,
//! and holds up all forks meanwhile. At each hit it also goes through the probes of all other processes at that place.
//! So only a few processes have them at once, the turns change slowly, and those whose memory climbs come first.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

/// Once the first turns are given out, one may begin in this time.
const SPACING: Duration = Duration::from_secs(10);
/// This many changes are kept for climbing processes, so that those need not wait.
const RESERVE: f64 = 8.0;
/// In a crowd, a process that does not climb gets a free turn only once it has been followed for this long.
const SETTLED: Duration = Duration::from_secs(60);
/// A climbing process makes way for another only after this long.
const SHORTEST_TURN: Duration = Duration::from_secs(600);

/// What decides whether a process gets a turn.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<Id> {
    pub(crate) id: Id,
    pub(crate) followed_for: Duration,
    /// For how long its memory has been climbing, if it is.
    pub(crate) climbing_for: Option<Duration>,
    pub(crate) rss: u64,
}

/// A turn that begins, and the one that ends to make room for it.
#[derive(Debug, PartialEq)]
pub(crate) struct Handover<Id> {
    pub(crate) to: Id,
    pub(crate) from: Option<Id>,
}

pub(crate) struct ProbeTurns<Id> {
    limit: usize,
    /// When each turn began.
    holders: HashMap<Id, Instant>,
    /// When the others' last turns ended.
    earlier_holders: HashMap<Id, Instant>,
    /// The turns that may begin now, as of `credited_at`.
    credit: f64,
    credited_at: Instant,
}

impl<Id: Copy + Eq + Hash> ProbeTurns<Id> {
    pub(crate) fn new(limit: usize, now: Instant) -> Self {
        let credit = limit as f64 + RESERVE;
        Self { limit, holders: HashMap::new(), earlier_holders: HashMap::new(), credit, credited_at: now }
    }

    pub(crate) fn count(&self) -> usize {
        self.holders.len()
    }

    fn add_credit(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(std::mem::replace(&mut self.credited_at, now));
        self.credit = (self.credit + elapsed.div_duration_f64(SPACING)).min(self.limit as f64 + RESERVE);
    }

    fn has_spare_turn(&self) -> bool {
        self.holders.len() < self.limit && self.credit >= RESERVE + 1.0
    }

    /// Whether a new process, beside `followed` others, has its probes from the start.
    pub(crate) fn admits_newcomer(&mut self, followed: usize, now: Instant) -> bool {
        self.add_credit(now);
        followed < self.limit && self.has_spare_turn()
    }

    pub(crate) fn begin(&mut self, id: Id, now: Instant) {
        self.credit -= 1.0;
        self.holders.insert(id, now);
    }

    pub(crate) fn forget(&mut self, id: Id) {
        self.holders.remove(&id);
        self.earlier_holders.remove(&id);
    }

    /// Makes the next change, if one is due. `all` are the processes that are attached to.
    pub(crate) fn next(&mut self, all: &[Candidate<Id>], now: Instant) -> Option<Handover<Id>> {
        self.add_credit(now);
        let handover = self.for_climber(all, now).or_else(|| self.spare_turn(all))?;
        if let Some(from) = handover.from {
            self.holders.remove(&from);
            self.earlier_holders.insert(from, now);
        }
        self.begin(handover.to, now);
        Some(handover)
    }

    fn waiting<'a>(&self, all: &'a [Candidate<Id>]) -> impl Iterator<Item = &'a Candidate<Id>> {
        all.iter().filter(|one| !self.holders.contains_key(&one.id))
    }

    /// The longest wait goes first, so that a stream of short jobs cannot starve a slow leak.
    fn for_climber(&self, all: &[Candidate<Id>], now: Instant) -> Option<Handover<Id>> {
        if self.credit < 1.0 {
            return None;
        }
        let since_turn = |id| self.earlier_holders.get(&id).map_or(Duration::MAX, |&ended| now - ended);
        let climbers = self.waiting(all).filter_map(|one| Some((one.climbing_for?.min(since_turn(one.id)), one.id)));
        let (_, to) = climbers.max_by_key(|&(wait, _)| wait)?;
        if self.holders.len() < self.limit {
            return Some(Handover { to, from: None });
        }
        let holders = all.iter().filter_map(|one| Some((one, now - *self.holders.get(&one.id)?)));
        let done = holders
            .filter(|(one, held)| *held >= if one.climbing_for.is_some() { SHORTEST_TURN } else { Duration::ZERO });
        let (from, _) = done.max_by_key(|(one, held)| (one.climbing_for.is_none(), *held, Reverse(one.rss)))?;
        Some(Handover { to, from: Some(from.id) })
    }

    fn spare_turn(&self, all: &[Candidate<Id>]) -> Option<Handover<Id>> {
        if !self.has_spare_turn() {
            return None;
        }
        let settled = self.waiting(all).filter(|one| one.followed_for >= SETTLED);
        Some(Handover { to: settled.max_by_key(|one| one.rss)?.id, from: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn candidate(id: u32, climbing_for: Option<u64>) -> Candidate<u32> {
        Candidate { id, followed_for: SETTLED, climbing_for: climbing_for.map(Duration::from_secs), rss: id.into() }
    }

    #[test]
    fn churn_gets_the_first_turns_and_then_one_now_and_then() {
        let start = Instant::now();
        let mut turns = ProbeTurns::new(32, start);
        let mut admitted = 0;
        for id in 0..=25 * 100 {
            let now = start + Duration::from_millis(40) * id;
            if turns.admits_newcomer(5, now) {
                turns.begin(id, now);
                turns.forget(id);
                admitted += 1;
            }
        }
        assert!((32 + 9..=32 + 10).contains(&admitted), "{admitted}");
        assert!(turns.next(&[candidate(7, Some(1))], start + Duration::from_secs(100)).is_some());
        assert!(!ProbeTurns::<u32>::new(32, start).admits_newcomer(32, start));
    }

    #[test]
    fn a_climber_displaces_a_flat_process_at_once_and_another_climber_in_time() {
        let start = Instant::now();
        let mut turns = ProbeTurns::new(2, start);
        let mut all = [candidate(1, None), candidate(2, None), candidate(3, None), candidate(4, None)];
        let first = Vec::from_iter(std::iter::from_fn(|| turns.next(&all, start)).map(|handover| handover.to));
        assert_eq!(first, [4, 3]);

        all = [candidate(1, Some(50)), candidate(2, Some(9)), candidate(3, None), candidate(4, Some(1))];
        assert_eq!(turns.next(&all, start + SPACING), Some(Handover { to: 1, from: Some(3) }));
        assert_eq!(turns.next(&all, start + SPACING), None);
        assert_eq!(turns.next(&all, start + SHORTEST_TURN), Some(Handover { to: 2, from: Some(4) }));
        assert_eq!(turns.next(&all, start + SHORTEST_TURN), None);
    }
}
