//! What the allocator probes spend their budget on, when it is too small to watch every call.

use std::ops::Range;

use crate::wire::{self, SizeRange};

/// How much of their budget the bursts use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Effort {
    /// All of it.
    #[default]
    Full,
    /// Ever less, since nothing is being looked for. The bursts mainly find out whether the load has passed.
    Low,
}

/// What to spend the budget on.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Aim {
    /// The sizes of block of which a burst samples every one, in at most [`Self::MAX_RANGES`] ranges. With none, it
    /// samples blocks of all sizes.
    pub sizes: Vec<Range<u64>>,
    /// How much of the budget to use.
    pub effort: Effort,
}

impl Aim {
    /// The kernel side has room for this many ranges of sizes.
    pub const MAX_RANGES: usize = wire::MAX_AIMED_RANGES;

    pub(crate) fn ranges(&self) -> [SizeRange; Self::MAX_RANGES] {
        std::array::from_fn(|index| {
            let Range { start, end } = self.sizes.get(index).cloned().unwrap_or_default();
            SizeRange { start, end }
        })
    }

    /// Whether blocks of at least `size` bytes are being looked for.
    pub(crate) fn seeks_from(&self, size: u64) -> bool {
        self.effort == Effort::Full && self.sizes.iter().any(|range| range.end > size)
    }
}
