//! Reads many small ranges that lie close together with few system calls.

use memsampler_facts::AddrRange;
use memsampler_process::TargetView;

use crate::ranges;

/// The most that is read at once.
pub(crate) const PIECE: u64 = 256 << 10;
const MIN_READ_AHEAD: u64 = 4 << 10;

/// A copy of a stretch of the target's memory, which moves to where it is needed.
pub(crate) struct Window<'a> {
    target: TargetView<'a>,
    held: AddrRange,
    bytes: Vec<u8>,
    read_ahead: u64,
    /// Whether some bytes could not be read, and came as zeros.
    pub has_gaps: bool,
}

impl<'a> Window<'a> {
    pub fn new(target: &TargetView<'a>) -> Self {
        let bytes = vec![0; PIECE as usize];
        Self { target: *target, held: 0..0, bytes, read_ahead: MIN_READ_AHEAD, has_gaps: false }
    }

    /// The bytes of `range`, up to a [`PIECE`] of them.
    #[inline]
    pub fn get(&mut self, range: AddrRange) -> &[u8] {
        let end = range.end.min(range.start.saturating_add(PIECE));
        if range.start < self.held.start || end > self.held.end {
            self.fill(range.start..end);
        }
        &self.bytes[(range.start - self.held.start) as usize..(end - self.held.start) as usize]
    }

    /// Up to `length` bytes from `start` on, as far as they have been read already.
    pub fn peek(&self, start: u64, length: u64) -> &[u8] {
        let offset = |address: u64| (address.clamp(self.held.start, self.held.end) - self.held.start) as usize;
        &self.bytes[offset(start)..offset(start.saturating_add(length))]
    }

    fn fill(&mut self, range: AddrRange) {
        let is_sequential = (self.held.start..self.held.end.saturating_add(MIN_READ_AHEAD)).contains(&range.start);
        self.read_ahead = if is_sequential { (2 * self.read_ahead).min(PIECE) } else { MIN_READ_AHEAD };
        // The next mapping could be a device's.
        let mapping_end = self.target.mapping_at(range.start).map_or(0, |mapping| mapping.end);
        let run_end = ranges::containing(self.target.resident, range.start).map_or(0, |run| run.end);
        let end = range.start.saturating_add(self.read_ahead).min(mapping_end).min(run_end).max(range.end);
        let buffer = &mut self.bytes[..(end - range.start) as usize];
        self.has_gaps |= self.target.memory.read_sparse(range.start, buffer) > 0;
        self.held = range.start..end;
    }

    /// Calls `visit` with the address and the bytes of each piece of `range`, until it returns false. Of a long range
    /// only the resident parts are read.
    #[inline]
    pub fn for_each_piece(&mut self, range: AddrRange, mut visit: impl FnMut(u64, &[u8]) -> bool) {
        if range.end - range.start <= PIECE {
            visit(range.start, self.get(range));
            return;
        }
        for run in ranges::within(self.target.resident, range) {
            for start in run.clone().step_by(PIECE as usize) {
                if !visit(start, self.get(start..run.end)) {
                    return;
                }
            }
        }
    }
}

/// The aligned words among `bytes`, which lie at `address`, each with its own address.
#[inline]
pub(crate) fn words(address: u64, bytes: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    let skipped = (address.wrapping_neg() % 8).min(bytes.len() as u64);
    let words = bytes[skipped as usize..].as_chunks().0.iter().enumerate();
    words.map(move |(index, word)| (address + skipped + 8 * index as u64, u64::from_ne_bytes(*word)))
}

/// The address in a word, without a tag in its top 16 bits.
#[inline]
pub(crate) fn untagged(word: u64) -> u64 {
    word & ((1 << 48) - 1)
}
