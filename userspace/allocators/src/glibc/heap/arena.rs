//! `struct malloc_state`, in each of its layouts.

use super::chunk::HEADER;
use crate::heaps::memory::{ADDRESS_LIMIT, Memory};

/// Bins are numbered from 1, as in glibc. The last is never used.
pub(super) const LAST_BIN: usize = 127;
pub(super) const UNSORTED_BIN: usize = 1;
/// This bounds a corrupt list. glibc's default limit is eight arenas for each core.
const MAX_ARENAS: usize = 1 << 14;
const FASTBINS: usize = 10;
const NONCONTIGUOUS: u64 = 2 << 32;

// From `top` on, the layouts agree as far as `next_free`. These count words from `top`.
const BINS: usize = 2;
const NEXT: usize = BINS + 2 * LAST_BIN + 2;
const AFTER_NEXT_FREE: usize = NEXT + 2;
const MAX_WORDS: usize = 12 + AFTER_NEXT_FREE + 3;

/// Distributions backport fields, so the layout is told from memory and never from a version number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Layout {
    /// The number of words before `top`.
    pub(super) top: usize,
    /// Whether `attached_threads` is there, as it is from 2.23.
    pub(super) counts_threads: bool,
}

impl Layout {
    /// `top` follows fastbins and `have_fastchunks` (2.27 to 2.42), fastbins alone (before), or neither (from 2.43).
    pub(super) const TOPS: [usize; 3] = [2 + FASTBINS, 1 + FASTBINS, 1];

    fn system_mem(self) -> usize {
        self.top + AFTER_NEXT_FREE + usize::from(self.counts_threads)
    }

    pub(super) fn size(self) -> u64 {
        8 * (self.system_mem() as u64 + 2)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Arena {
    pub(super) address: u64,
    pub(super) layout: Layout,
}

impl Arena {
    /// The arena whose last bin's links would be at `links`, if `top` words came before its top.
    pub(super) fn ending_at(memory: &Memory, links: u64, top: usize) -> Option<Self> {
        let address = links.checked_sub(8 * (top + BINS + 2 * (LAST_BIN - 1)) as u64)?;
        let [threads_or_size] = memory.words(address + 8 * (top + AFTER_NEXT_FREE) as u64)?;
        let counts_threads = top != Layout::TOPS[1] || threads_or_size < 4096;
        Some(Self { address, layout: Layout { top, counts_threads } })
    }

    /// Copies its state, if it still looks like an arena.
    pub(super) fn snapshot(self, memory: &Memory) -> Option<Snapshot> {
        let mut words = [[0; 8]; MAX_WORDS];
        memory.read(self.address, &mut words.as_flattened_mut()[..self.layout.size() as usize])?;
        let snapshot = Snapshot { arena: self, words: words.map(u64::from_ne_bytes) };
        (snapshot.first_in(LAST_BIN) == self.bin(LAST_BIN) && snapshot.top() < ADDRESS_LIMIT).then_some(snapshot)
    }

    /// The address at which a bin's list ends: that of an imagined chunk whose links are the bin.
    pub(super) fn bin(self, number: usize) -> u64 {
        self.address + 8 * (self.layout.top + BINS + 2 * (number - 1)) as u64 - HEADER
    }

    /// The address of each fastbin, and the size of its chunks.
    pub(super) fn fastbins(self) -> impl Iterator<Item = (u64, u64)> {
        let words = self.layout.top.checked_sub(FASTBINS).map_or(0..0, |first| first..self.layout.top);
        words.zip(2..).map(move |(word, class)| (self.address + 8 * word as u64, 16 * class))
    }

    /// Every arena, starting with this one, if their list leads back to it.
    pub(super) fn ring(self, memory: &Memory) -> Option<Vec<Self>> {
        let mut ring = vec![self];
        let mut next = self.snapshot(memory)?.next();
        while next != self.address {
            let arena = Self { address: next, ..self };
            // A thread's arena follows the header of its first heap, which starts by pointing to it.
            if ring.len() == MAX_ARENAS || ring.contains(&arena) || memory.words(memory.page_floor(next))? != [next] {
                return None;
            }
            next = arena.snapshot(memory)?.next();
            ring.push(arena);
        }
        Some(ring)
    }
}

/// An arena's state at one moment.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Snapshot {
    arena: Arena,
    words: [u64; MAX_WORDS],
}

impl Snapshot {
    pub(super) fn is_locked(&self) -> bool {
        self.words[0] as u32 != 0
    }

    pub(super) fn is_contiguous(&self) -> bool {
        self.words[0] & NONCONTIGUOUS == 0
    }

    /// The free chunk at the arena's growing end, which is in no bin.
    pub(super) fn top(&self) -> u64 {
        self.words[self.arena.layout.top]
    }

    pub(super) fn first_in(&self, bin: usize) -> u64 {
        self.words[self.arena.layout.top + BINS + 2 * (bin - 1)]
    }

    /// The bytes that the arena has obtained from the kernel.
    pub(super) fn system_mem(&self) -> u64 {
        self.words[self.arena.layout.system_mem()]
    }

    fn next(&self) -> u64 {
        self.words[self.arena.layout.top + NEXT]
    }
}
