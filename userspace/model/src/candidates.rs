//! Tells churn from leaks when malloc is watched in bursts.
//!
//! A block that outlives a burst is a leak candidate, because its free may come unseen in the gap. If it was freed, its
//! address goes on being used, and sooner or later a burst sees that address freed. That never happens to a leak. So if
//! some of a stack's candidates are found freed, the stack is churn and all its candidates are dismissed.

use rustc_hash::FxHashMap;

/// With fewer bursts in a row, the gaps count as accidents in a recording that is otherwise whole.
const MIN_BURSTS: u32 = 3;
const MAX_BURST: u64 = 2 * memsampler_facts::SECOND;
const MIN_FREED: u64 = 2;
/// One freed block among this many candidates proves churn, since a burst sees few of the addresses that a large cache
/// goes through.
const CANDIDATES_PER_FREED: u64 = 500;

#[derive(Default)]
struct StackCounts {
    candidates: u64,
    freed: u64,
}

impl StackCounts {
    fn is_churn(&self) -> bool {
        self.freed >= MIN_FREED && self.freed * CANDIDATES_PER_FREED >= self.candidates
    }

    /// Counting stops once the stack is churn. Dismissed candidates are never found freed, so counting them would
    /// reverse that decision.
    fn add_candidate(&mut self) {
        self.candidates += u64::from(!self.is_churn());
    }
}

#[derive(Default)]
pub(crate) struct Candidates {
    /// The number of bursts in a row.
    bursts: u32,
    /// Blocks from before this time are candidates.
    pub(crate) last_gap: u64,
    by_stack: FxHashMap<u32, StackCounts>,
}

impl Candidates {
    /// Whether a watch that ends at `time` was short, given the birth of the oldest block that it left.
    pub(crate) fn is_burst(first_born: Option<u64>, time: u64) -> bool {
        first_born.is_none_or(|born| time.saturating_sub(born) < MAX_BURST)
    }

    /// `blocks` has the stack and time of each live block that was born since the last gap.
    pub(crate) fn begin_gap(&mut self, time: u64, blocks: impl Iterator<Item = (u32, u64)>) {
        let counted = blocks.inspect(|(stack, _)| self.by_stack.entry(*stack).or_default().add_candidate());
        let is_burst = Self::is_burst(counted.map(|(_, born)| born).min(), time);
        self.bursts = if is_burst { self.bursts + 1 } else { 0 };
        self.last_gap = time;
    }

    pub(crate) fn count_freed(&mut self, stack: u32) {
        self.by_stack.entry(stack).or_default().freed += 1;
    }

    pub(crate) fn is_bursting(&self) -> bool {
        self.bursts >= MIN_BURSTS
    }

    pub(crate) fn is_churn(&self, stack: u32) -> bool {
        self.is_bursting() && self.by_stack.get(&stack).is_some_and(StackCounts::is_churn)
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
            let blocks = std::iter::repeat_n((churn, burst), 300).chain([(leak, burst)]);
            candidates.begin_gap(burst, blocks);
            if burst <= 2 {
                candidates.count_freed(churn);
            }
            assert_eq!((candidates.is_churn(churn), candidates.is_churn(leak)), (burst >= 3, false), "{burst}");
        }
    }
}
