//! The addresses at which one piece of code has replaced another at a time that is not known exactly.

use memsampler_facts::{AddrRange, RangeMap};

const MAX_DOUBTS: usize = 1 << 16;

/// For each address that has changed hands, the time by which it had.
#[derive(Default)]
pub(crate) struct Doubts {
    by_address: RangeMap<u64>,
    /// What the table has had no room for holds for all addresses.
    everywhere: u64,
}

impl Doubts {
    pub(crate) fn add(&mut self, span: AddrRange, until: u64) {
        if self.by_address.len() >= MAX_DOUBTS {
            let all = std::mem::take(&mut self.by_address);
            self.everywhere = all.within(&(0..u64::MAX)).map(|(_, until)| *until).fold(self.everywhere, u64::max);
        }
        for (piece, later) in self.by_address.insert(span, until).into_iter().filter(|(_, old)| *old > until) {
            self.by_address.insert(piece, later);
        }
    }

    pub(crate) fn until(&self, address: u64) -> Option<u64> {
        let own = self.by_address.get(address).map(|(_, until)| *until);
        own.max((self.everywhere > 0).then_some(self.everywhere))
    }
}
