//! Sampled page faults, and the bounds on the tables that hold them and their pages.

use crate::deltas::Charge;

pub(super) const MAX_FAULTS: usize = 1 << 18;
pub(super) const MAX_RANGES: usize = 1 << 20;

/// A sampled page fault, or a request to populate pages.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Fault {
    pub(super) charge: Charge,
    /// The number of faults that the sample stands for.
    pub(super) weight: u64,
    pub(super) time: u64,
}
