//! The addresses at which one piece of code has replaced another at a time that is not known exactly.

use memsampler_facts::{AddrRange, RangeMap};

const MAX_RANGES: usize = 1 << 16;

/// For each reused address, the time by which the new code was certainly there.
#[derive(Default)]
pub(crate) struct ReusedRanges {
    by_address: RangeMap<u64>,
    /// When the table overflows it is emptied, and its latest time then applies to all addresses.
    everywhere: u64,
}

impl ReusedRanges {
    pub(crate) fn add(&mut self, range: AddrRange, until: u64) {
        if self.by_address.len() >= MAX_RANGES {
            let all = std::mem::take(&mut self.by_address);
            self.everywhere = all.within(&(0..u64::MAX)).map(|(_, until)| *until).fold(self.everywhere, u64::max);
        }
        for (piece, later) in self.by_address.insert(range, until).into_iter().filter(|(_, old)| *old > until) {
            self.by_address.insert(piece, later);
        }
    }

    pub(crate) fn until(&self, address: u64) -> Option<u64> {
        let own = self.by_address.get(address).map(|(_, until)| *until);
        own.max((self.everywhere > 0).then_some(self.everywhere))
    }
}
