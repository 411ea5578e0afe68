//! Tells churn from leaks when malloc is watched in bursts.
//!
//! A block that outlives a burst is a leak candidate, because its free may come unseen in the gap. If it was freed, its
//! address goes on being used, and sooner or later a burst sees that address freed. That never happens to a leak. So if
//! some of a stack's candidates are found freed, the stack is churn and all its candidates are dismissed.
//!
//! But a leak soon takes over the addresses that others have freed, and then they are never seen freed again. So a stack
//! is also churn if it leaves blocks behind much faster than the heap grows.

use memsampler_facts::{SECOND, units};
use rustc_hash::FxHashMap;

/// With fewer bursts in a row, the gaps count as accidents in a recording that is otherwise whole.
const MIN_BURSTS: u32 = 3;
const MAX_BURST: u64 = 2 * SECOND;
const MIN_FREED: u64 = 2;
/// One freed block among this many candidates proves churn, since a burst sees few of the addresses that a large cache
/// goes through.
const CANDIDATES_PER_FREED: u64 = 500;
/// A burst must leave this many blocks of a stack, and this many times the heap's growth, for that to be no chance.
const TOO_MANY_BLOCKS: u64 = 32;
const TOO_FAST: f64 = 4.0;

#[derive(Default)]
struct StackCounts {
    candidates: u64,
    freed: u64,
    is_too_fast: bool,
}

impl StackCounts {
    fn is_churn(&self) -> bool {
        self.is_too_fast || (self.freed >= MIN_FREED && self.freed * CANDIDATES_PER_FREED >= self.candidates)
    }
}

#[derive(Default)]
pub(crate) struct Candidates {
    /// The number of bursts in a row.
    bursts: u32,
    /// When the latest watch began.
    watched_since: u64,
    pub(crate) is_in_gap: bool,
    /// The bytes a second by which blocks pile up in the heap, if that is known.
    pub(crate) growth_rate: Option<f64>,
    by_stack: FxHashMap<u32, StackCounts>,
}

impl Candidates {
    pub(crate) fn begin_watch(&mut self, time: u64) {
        self.watched_since = time;
        self.is_in_gap = false;
    }

    /// `blocks` has the stack and the size of each block that the watch has left behind.
    pub(crate) fn begin_gap(&mut self, time: u64, blocks: impl Iterator<Item = (u32, u64)>) {
        let length = time.saturating_sub(self.watched_since);
        let mut left: FxHashMap<u32, (u64, u64)> = FxHashMap::default();
        for (stack, size) in blocks {
            self.add(stack);
            let (count, bytes) = left.entry(stack).or_default();
            *count += 1;
            *bytes = bytes.saturating_add(size);
        }
        let most_bytes = self.growth_rate.map_or(f64::INFINITY, |rate| TOO_FAST * rate * units::seconds(length));
        for (stack, (count, bytes)) in left {
            self.by_stack.entry(stack).or_default().is_too_fast |=
                count >= TOO_MANY_BLOCKS && bytes as f64 > most_bytes;
        }
        self.bursts = if length < MAX_BURST { self.bursts.saturating_add(1) } else { 0 };
        self.is_in_gap = true;
    }

    /// Counting stops once the stack is churn. Dismissed candidates are seldom found freed, so counting them would
    /// reverse that decision.
    pub(crate) fn add(&mut self, stack: u32) {
        let counts = self.by_stack.entry(stack).or_default();
        counts.candidates += u64::from(!counts.is_churn());
    }

    pub(crate) fn count_freed(&mut self, stack: u32) {
        self.by_stack.entry(stack).or_default().freed += 1;
    }

    pub(crate) fn is_bursting(&self) -> bool {
        self.bursts >= MIN_BURSTS
    }

    /// Whether `time` lies in a burst that follows others, whose blocks have had no time to be freed.
    pub(crate) fn is_in_burst(&self, time: u64) -> bool {
        self.bursts > 0 && !self.is_in_gap && time.saturating_sub(self.watched_since) < MAX_BURST
    }

    /// Whether blocks of `stack` are freed unseen.
    pub(crate) fn frees_unseen(&self, stack: u32) -> bool {
        self.by_stack.get(&stack).is_some_and(StackCounts::is_churn)
    }

    pub(crate) fn is_churn(&self, stack: u32) -> bool {
        self.is_bursting() && self.frees_unseen(stack)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn churn_stays_churn_and_a_leak_never_becomes_it() {
        let churn = 1;
        let leak = 2;
        let mut candidates = Candidates::default();
        for burst in 1..=20 {
            let blocks = std::iter::repeat_n((churn, 64), 300).chain([(leak, 64)]);
            candidates.begin_watch(burst - 1);
            candidates.begin_gap(burst, blocks);
            if burst <= 2 {
                candidates.count_freed(churn);
            }
            assert_eq!((candidates.is_churn(churn), candidates.is_churn(leak)), (burst >= 3, false), "{burst}");
        }
    }

    #[test]
    fn a_stack_that_leaves_far_more_than_the_heap_gains_is_churn() {
        let queue = 1;
        let leak = 2;
        let mut candidates = Candidates { growth_rate: Some(40_000.0), ..Candidates::default() };
        candidates
            .begin_gap(SECOND / 10, std::iter::repeat_n((queue, 64), 1000).chain(std::iter::repeat_n((leak, 64), 90)));
        assert!(candidates.frees_unseen(queue) && !candidates.frees_unseen(leak));
    }
}
