//! Reads the runtime's reservations from the mappings, in which committed pieces alternate with reserved pieces that
//! are marked `MADV_DONTDUMP`.

use memsampler_facts::ledger::Owner;
use memsampler_facts::{AddrRange, RangeMap};
use memsampler_process::Mapping;

pub(super) const SMALLEST_REGION: u64 = 1 << 20;

/// A committed range, which may be empty, and the reserved `MADV_DONTDUMP` range that follows it up to `end`.
#[derive(Debug, Clone)]
pub(super) struct Step {
    pub committed: AddrRange,
    pub end: u64,
}

impl Step {
    pub fn starts_a_region(&self) -> bool {
        !self.committed.is_empty() && self.committed.start.is_multiple_of(SMALLEST_REGION)
    }
}

/// The steps in the anonymous memory that is not `taken`, in order.
pub(super) fn steps(mappings: &[Mapping], taken: &RangeMap<Owner>) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut committed = 0..0;
    for mapping in mappings.iter().filter(|mapping| mapping.name.is_empty() && mapping.is_anonymous()) {
        for piece in taken.gaps(&(mapping.start..mapping.end)) {
            if committed.end != piece.start {
                committed = piece.start..piece.start;
            }
            if mapping.accessible() {
                committed.end = piece.end;
            } else if mapping.usage.dont_dump {
                steps.push(Step { committed: committed.clone(), end: piece.end });
            }
        }
    }
    steps
}
