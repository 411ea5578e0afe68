//! What becomes of the sampled blocks whose frees may go unseen.

use std::ops::Range;

use memsampler_facts::contents::{Candidate, Sample};
use memsampler_facts::{Fingerprint, SECOND};
use rustc_hash::FxHashSet;

use super::Heap;
use super::block::Block;
use crate::candidates::Candidates;
use crate::deltas::MetricDeltas;

const MAX_DOUBTFUL: usize = 2048;
/// So many blocks, born in so many different seconds, leave no doubt about who allocates those that pile up.
const ENOUGH_BLOCKS: usize = 8;
const ENOUGH_SECONDS: usize = 3;

/// A sampled block whose state is worth reading from the heap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BlockToCheck {
    /// Where it is.
    pub address: u64,
    /// The bytes that were asked for.
    pub size: u64,
    /// The time of its allocation, which tells it from a later block at the same address.
    pub born: u64,
    /// Whether its fingerprint is wanted too.
    pub is_candidate: bool,
}

impl Heap {
    pub(crate) fn begin_gap(&mut self, deltas: &mut MetricDeltas, time: u64) {
        let new = self.blocks.values_mut().filter(|block| !block.is_candidate).map(|block| {
            block.is_candidate = true;
            (block.stack(), block.size)
        });
        self.candidates.begin_gap(time, new);
        self.dismiss(deltas, |candidates, block| candidates.is_churn(block.stack()));
    }

    /// Dismisses churn at the end of the recording. The blocks of an unfinished burst have had no time to be freed, so
    /// they are dismissed too.
    pub(crate) fn finish(&mut self, deltas: &mut MetricDeltas, time: u64) {
        let is_in_burst = self.candidates.is_bursting() && self.candidates.is_in_burst(time);
        self.dismiss(deltas, |candidates, block| match block.is_candidate {
            true => candidates.is_churn(block.stack()),
            false => is_in_burst,
        });
    }

    fn dismiss(&mut self, deltas: &mut MetricDeltas, is_dismissed: impl Fn(&Candidates, &Block) -> bool) {
        let dismissed: Vec<(u64, Block)> =
            self.blocks.extract_if(|_, block| is_dismissed(&self.candidates, block)).collect();
        for (address, block) in dismissed {
            self.release(deltas, &block);
            self.keep_as_doubtful(address, block);
        }
    }

    pub(super) fn keep_as_doubtful(&mut self, address: u64, block: Block) {
        if self.doubtful.len() >= MAX_DOUBTFUL {
            // Those that have been seen unchanged are likelier to have leaked.
            let confirmed = self.doubtful.drain().filter(|(_, block)| block.is_confirmed);
            self.doubtful = confirmed.take(MAX_DOUBTFUL / 2).collect();
        }
        self.doubtful.insert(address, block);
        self.forgotten.push(address);
        self.dismissed += 1;
    }

    /// Notes a candidate's first fingerprint, and drops it if a later one does not match.
    pub(crate) fn inspect(&mut self, deltas: &mut MetricDeltas, address: u64, born_by: u64, found: Fingerprint) {
        let block = self.blocks.get_mut(&address).or_else(|| self.doubtful.get_mut(&address));
        let Some(block) = block.filter(|block| block.is_candidate && block.time <= born_by) else { return };
        let Some(first) = block.fingerprint else {
            block.fingerprint = Some(found);
            return;
        };
        block.is_confirmed = first.matches(found, block.size);
        // After a single gap a block that has changed is far likelier to be in use than to have been replaced.
        if block.is_confirmed || !self.candidates.is_bursting() {
            return;
        }
        self.doubtful.remove(&address);
        if let Some(block) = self.blocks.remove(&address) {
            self.release(deltas, &block);
            self.forgotten.push(address);
            self.dismissed += 1;
        }
    }

    pub(crate) fn live_samples(&self, time: u64) -> impl Iterator<Item = Sample> {
        let is_in_burst = self.candidates.is_in_burst(time);
        let blocks =
            self.blocks.iter().chain(&self.doubtful).filter(move |(_, block)| block.is_candidate || !is_in_burst);
        blocks.map(|(&address, block)| Sample {
            address,
            bytes: block.amount.value as u64,
            stack: block.stack(),
            candidate: block.is_candidate.then(|| Candidate {
                size: block.size,
                fingerprint: block.fingerprint,
                is_doubtful: self.candidates.frees_unseen(block.stack()),
            }),
        })
    }

    /// Whether enough blocks of these sizes have stayed, from stacks that are not known to free theirs.
    pub(crate) fn has_caught(&self, sizes: &Range<u64>) -> bool {
        let is_caught = |block: &&Block| {
            block.is_confirmed && sizes.contains(&block.size) && !self.candidates.frees_unseen(block.stack())
        };
        let caught = || self.blocks.values().filter(is_caught);
        let seconds: FxHashSet<u64> = caught().map(|block| block.time / SECOND).collect();
        seconds.len() >= ENOUGH_SECONDS && caught().count() >= ENOUGH_BLOCKS
    }

    pub(crate) fn next_blocks_to_check(&mut self, count: usize) -> Vec<BlockToCheck> {
        let total = self.blocks.len() + self.doubtful.len();
        let start = if self.next_to_check < total { self.next_to_check } else { 0 };
        self.next_to_check = start + count;
        let blocks = self.blocks.iter().chain(&self.doubtful).skip(start).take(count);
        let to_check = |(&address, block): (&u64, &Block)| BlockToCheck {
            address,
            size: block.size,
            born: block.time,
            is_candidate: block.is_candidate,
        };
        blocks.map(to_check).collect()
    }
}
