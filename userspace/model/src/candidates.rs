//! Tells churn from leaks when malloc is watched in bursts.
//!
//! A block that outlives a burst is a candidate: its free may come in the gap, unseen. But then its address goes on being
//! used, and sooner or later a burst sees it freed. That never happens to a leak. So a stack whose candidates are now and
//! then found dead is churn, and all its candidates are dismissed.

use rustc_hash::FxHashMap;

/// With fewer, the gaps are accidents in a recording that is otherwise whole.
const FEWEST_BURSTS: u32 = 3;
const LONGEST_BURST: u64 = 2 * memsampler_facts::SECOND;
const FEWEST_DEATHS: u64 = 2;
/// A burst sees only a small part of the addresses that a large cache goes through.
const CANDIDATES_PER_DEATH: u64 = 500;

#[derive(Default)]
struct Record {
    candidates: u64,
    deaths: u64,
}

impl Record {
    fn dies(&self) -> bool {
        self.deaths >= FEWEST_DEATHS && self.deaths * CANDIDATES_PER_DEATH >= self.candidates
    }

    /// Dismissed candidates are never found dead, so counting more of them would overturn the verdict.
    fn add_candidate(&mut self) {
        self.candidates += u64::from(!self.dies());
    }
}

#[derive(Default)]
pub(crate) struct Candidates {
    /// In a row.
    bursts: u32,
    /// Blocks from before this time are candidates.
    pub(crate) last_gap: u64,
    by_stack: FxHashMap<u32, Record>,
}

impl Candidates {
    /// Whether a watch that ends at `time` was short, given the birth of the oldest block that it left.
    pub(crate) fn is_burst(first_born: Option<u64>, time: u64) -> bool {
        first_born.is_none_or(|born| time.saturating_sub(born) < LONGEST_BURST)
    }

    /// `blocks` has the stack and time of each live block that was born since the last gap.
    pub(crate) fn begin_gap(&mut self, time: u64, blocks: impl Iterator<Item = (u32, u64)>) {
        let counted = blocks.inspect(|(stack, _)| self.by_stack.entry(*stack).or_default().add_candidate());
        let is_burst = Self::is_burst(counted.map(|(_, born)| born).min(), time);
        self.bursts = if is_burst { self.bursts + 1 } else { 0 };
        self.last_gap = time;
    }

    pub(crate) fn found_dead(&mut self, stack: u32) {
        self.by_stack.entry(stack).or_default().deaths += 1;
    }

    pub(crate) fn is_bursting(&self) -> bool {
        self.bursts >= FEWEST_BURSTS
    }

    pub(crate) fn is_churn(&self, stack: u32) -> bool {
        self.is_bursting() && self.by_stack.get(&stack).is_some_and(Record::dies)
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
                candidates.found_dead(churn);
            }
            assert_eq!((candidates.is_churn(churn), candidates.is_churn(leak)), (burst >= 3, false), "{burst}");
        }
    }
}
