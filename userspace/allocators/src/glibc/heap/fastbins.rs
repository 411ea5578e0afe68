//! Counts the chunks in fastbins. Their headers say that they are in use, so only their lists show them to be free.

use super::arena::Arena;
use super::chunk::{ALIGNMENT, HEADER, Header};
use super::chunk_sink::ChunkSink;
use super::segments::ArenaExtent;
use crate::heaps::memory::{BYTES_PER_CALL, Memory};
use crate::heaps::ranges;
use crate::heaps::window::Window;

/// A list changes at its front. This many chunks are held back until it is clear that they belong to it.
const FRONT: usize = 1024;
const TRIES_PER_BIN: usize = 64;
/// Long lists may cost this many reads, and two passes over the arena.
const BASE_ALLOWANCE: u64 = 250_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Failure {
    /// The arena changed while it was read, so another try may succeed.
    Torn,
    TooCostly,
}

/// A place in one list.
#[derive(Debug, Clone, Copy)]
struct Cursor {
    /// The chunk's address, or 0 at the end of the list.
    at: u64,
    size: u64,
    /// From 2.32, a link is XORed with its own address shifted by 12 bits, whatever the page size.
    masked: bool,
    /// Whether the front of the list leads to lower addresses.
    descends: bool,
}

impl Cursor {
    /// A sort key that is least for the cursor that is furthest behind the others that go in its direction.
    fn progress(&self) -> u64 {
        if self.descends { !self.at } else { self.at }
    }

    fn advance(&mut self, window: &mut Window) -> Option<()> {
        let header = Header::new(window.pair(self.at)?);
        let [link, _] = window.pair(self.at + HEADER)?;
        self.at = if self.masked { link ^ ((self.at + HEADER) >> 12) } else { link };
        (header.size() == self.size && self.at.is_multiple_of(ALIGNMENT)).then_some(())
    }
}

pub(super) struct Fastbins<'memory> {
    memory: &'memory Memory<'memory>,
    extent: &'memory ArenaExtent,
    window: Window<'memory>,
    /// The address and chunk size of each bin that holds more than [`FRONT`] chunks.
    long_bins: Vec<(u64, u64)>,
}

impl<'memory> Fastbins<'memory> {
    pub(super) fn new(memory: &'memory Memory<'memory>, extent: &'memory ArenaExtent) -> Self {
        Self { memory, extent, window: Window::new(memory), long_bins: Vec::new() }
    }

    pub(super) fn count(&mut self, arena: Arena, sink: &mut impl ChunkSink) -> Result<(), Failure> {
        let mut rests = Vec::new();
        for (bin, size) in arena.fastbins() {
            let (front, rest) = self.front(bin, size).ok_or(Failure::Torn)?;
            for at in front {
                self.add(sink, at, size);
            }
            if rest.at != 0 {
                self.long_bins.push((bin, size));
                rests.push(rest);
            }
        }
        self.follow_together(rests, sink)
    }

    /// Whether a long list has been emptied into the other bins since it was counted, and so would count twice.
    pub(super) fn were_consolidated(mut self) -> bool {
        let long_bins = std::mem::take(&mut self.long_bins);
        long_bins.into_iter().any(|(bin, size)| self.front(bin, size).is_none_or(|(front, _)| front.len() < FRONT / 2))
    }

    fn add(&self, sink: &mut impl ChunkSink, at: u64, size: u64) {
        // A chunk outside the known segments lies in memory that the arena has gained since its extent was read.
        if !self.extent.top.contains(&at) && ranges::containing(&self.extent.segments, at).is_some() {
            sink.add_free(at..at + size);
        }
    }

    /// The first chunks of a list, and where it goes on.
    fn front(&mut self, bin: u64, size: u64) -> Option<(Vec<u64>, Cursor)> {
        let mut earlier_last = None;
        for attempt in 0..TRIES_PER_BIN {
            let [head] = self.memory.words(bin)?;
            // Whether links are masked is unknown, so both ways are tried. The wrong one leads to no chunk of this
            // size.
            let mut cursor = Cursor { at: head, size, masked: attempt % 2 == 0, descends: false };
            let Some(front) = self.take_front(&mut cursor) else { continue };
            // A chunk that was just taken may seem to end the list, so a changing list must end at one place twice.
            let last = front.last().copied();
            if front.is_empty() || cursor.at != 0 || last == earlier_last || self.memory.words(bin)? == [head] {
                return Some((front, Cursor { descends: cursor.at < head, ..cursor }));
            }
            earlier_last = last;
        }
        None
    }

    fn take_front(&mut self, cursor: &mut Cursor) -> Option<Vec<u64>> {
        self.window.invalidate();
        let mut front = Vec::new();
        while cursor.at != 0 && front.len() < FRONT {
            front.push(Some(cursor.at).filter(|at| at.is_multiple_of(ALIGNMENT))?);
            cursor.advance(&mut self.window)?;
        }
        Some(front)
    }

    /// Blocks are often freed in order of address, and then one pass over the memory serves every list.
    fn follow_together(&mut self, mut cursors: Vec<Cursor>, sink: &mut impl ChunkSink) -> Result<(), Failure> {
        let resident = self.memory.resident_bytes(&self.extent.owned);
        let deadline = self.memory.spent() + BASE_ALLOWANCE + 2 * (resident / BYTES_PER_CALL);
        // Every chunk has a resident header, so only a cycle adds up to more.
        let mut bytes_left = self.extent.size.min(2 * resident);
        while let Some(cursor) =
            cursors.iter_mut().min_by_key(|cursor| (!self.window.holds(cursor.at), cursor.progress()))
        {
            loop {
                let at = cursor.at;
                bytes_left = bytes_left.checked_sub(cursor.size).ok_or(Failure::TooCostly)?;
                cursor.advance(&mut self.window).ok_or(Failure::Torn)?;
                self.add(sink, at, cursor.size);
                if !self.window.holds(cursor.at) {
                    break;
                }
            }
            if self.memory.spent() > deadline {
                return Err(Failure::TooCostly);
            }
            cursors.retain(|cursor| cursor.at != 0);
        }
        Ok(())
    }
}
