//! What is kept of a sample until its block is freed.

use memsampler_facts::Fingerprint;

use crate::deltas::{Amount, Charge};

/// A live sampled block. The kernel side's table bounds their number, except for blocks whose free was lost.
pub(super) struct Block {
    pub(super) charge: Charge,
    pub(super) size: u64,
    /// What it stands for, which includes the samples that were merged into it.
    pub(super) amount: Amount,
    pub(super) time: u64,
    /// Whether its free may have gone unseen.
    pub(super) is_candidate: bool,
    /// What a candidate first looked like, and whether it has been seen to look so again.
    pub(super) fingerprint: Option<Fingerprint>,
    pub(super) is_confirmed: bool,
}

impl Block {
    pub(super) fn stack(&self) -> u32 {
        self.charge.origin.stack
    }
}
