//! A cache of one range of memory, which widens while reads stay close together and narrows when they jump.

use memsampler_facts::AddrRange;

use super::memory::{BYTES_PER_CALL, Memory};
use super::ranges;

const MIN_WIDTH: u64 = 256;
/// Wider reads are no faster, and leave the copy staler.
const MAX_WIDTH: u64 = 64 << 10;

pub(crate) struct Window<'memory> {
    memory: &'memory Memory<'memory>,
    bytes: Vec<u8>,
    held: AddrRange,
    width: u64,
}

impl<'memory> Window<'memory> {
    pub(crate) fn new(memory: &'memory Memory<'memory>) -> Self {
        Self { memory, bytes: Vec::new(), held: 0..0, width: MIN_WIDTH }
    }

    /// Makes the next read a fresh one.
    pub(crate) fn invalidate(&mut self) {
        self.held.end = self.held.start;
    }

    pub(crate) fn holds(&self, address: u64) -> bool {
        self.held.contains(&address)
    }

    fn distance(&self, address: u64) -> u64 {
        self.held.start.saturating_sub(address).max(address.saturating_sub(self.held.end))
    }

    /// The two words at an address that is a multiple of 16.
    #[inline]
    pub(crate) fn pair(&mut self, address: u64) -> Option<[u64; 2]> {
        if !self.holds(address) {
            self.move_to(address)?;
        }
        let (first, rest) = self.bytes.get((address - self.held.start) as usize..)?.split_first_chunk()?;
        Some([u64::from_ne_bytes(*first), u64::from_ne_bytes(*rest.first_chunk()?)])
    }

    #[cold]
    fn move_to(&mut self, address: u64) -> Option<()> {
        let width = if self.distance(address) < BYTES_PER_CALL / 2 { self.width * 2 } else { self.width / 4 };
        self.width = width.clamp(MIN_WIDTH, MAX_WIDTH);
        self.invalidate();
        let readable = self.memory.readable_around(address)?;
        // The window is aligned, so that it also serves a list that runs downwards.
        let start = address & !(self.width - 1);
        let wanted = start.max(readable.start)..(start + self.width).min(readable.end);
        self.bytes.resize(ranges::length(&wanted) as usize, 0);
        self.memory.copy(wanted.start, &mut self.bytes)?;
        self.held = wanted;
        Some(())
    }
}
