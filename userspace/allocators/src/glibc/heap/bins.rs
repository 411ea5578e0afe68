//! Finds an arena's free chunks by following its bins, which costs a read or two for each.

use memsampler_facts::AddrRange;

use super::arena::{Arena, LAST_BIN, Snapshot, UNSORTED_BIN};
use super::backoff::Backoff;
use super::chunk::{ALIGNMENT, Header};
use super::segments::ArenaExtent;
use crate::heaps::memory::{BYTES_PER_CALL, Memory};
use crate::heaps::ranges;

/// Each bin below this one holds chunks of one size.
const FIRST_LARGE_BIN: usize = 64;
const MAX_PASSES: usize = 6;
const TRIES_PER_BIN: usize = 8;
const TRIES_FOR_UNLOCKED: usize = 32;
/// Bounds the list of chunks to 2 MB.
const MAX_CHUNKS: usize = 1 << 17;
/// Even a small arena is allowed this many reads.
const MIN_ALLOWANCE: u64 = 256;

/// The free memory, top included, or `None` if the lists are too long or change too fast to be worth following.
pub(super) fn follow(memory: &Memory, backoff: &Backoff, arena: Arena, extent: &ArenaExtent) -> Option<Vec<AddrRange>> {
    // A walk is the fallback, so giving up wastes no more than a part of its cost.
    let allowance = MIN_ALLOWANCE + memory.resident_bytes(&extent.owned) / BYTES_PER_CALL / 4;
    let mut reader = BinReader { memory, arena, deadline: memory.spent() + allowance, chunks: Vec::new() };
    let mut earlier_total: Option<u64> = None;
    for _ in 0..MAX_PASSES {
        let Some(before) = reader.unlocked() else {
            backoff.pause();
            continue;
        };
        let Some(after) = reader.pass(before.clone()) else { continue };
        let mut free = std::mem::take(&mut reader.chunks);
        free.push(extent.top.clone());
        // Chunks that were merged into the top since the extent was read are in no bin any more.
        let top_segment = ranges::containing(&extent.segments, after.top());
        free.extend(top_segment.map(|segment| after.top()..segment.end));
        let free = ranges::intersection(&ranges::merged(free), &extent.segments);

        // A chunk that changes bins during a pass can be missed, so a busy arena must give the same answer twice.
        let total = ranges::total(&free);
        let is_repeated =
            earlier_total.replace(total).is_some_and(|earlier| earlier.abs_diff(total) <= extent.size / 100);
        if is_repeated || (before == after && !backoff.may_be_mid_call()) {
            return Some(free);
        }
        backoff.wait_for_progress();
    }
    None
}

struct BinReader<'memory> {
    memory: &'memory Memory<'memory>,
    arena: Arena,
    deadline: u64,
    chunks: Vec<AddrRange>,
}

impl BinReader<'_> {
    /// The arena's state at a moment when it is unlocked. While the lock is held, a chunk of any size may be in no
    /// list.
    fn unlocked(&self) -> Option<Snapshot> {
        (0..TRIES_FOR_UNLOCKED).find_map(|_| self.arena.snapshot(self.memory).filter(|state| !state.is_locked()))
    }

    /// Collects every bin, and returns the state at the end.
    fn pass(&mut self, mut state: Snapshot) -> Option<Snapshot> {
        self.chunks.clear();
        let first_unsorted = state.first_in(UNSORTED_BIN);
        // The largest chunks matter most, so their bins are read first, before they can change.
        for bin in [UNSORTED_BIN].into_iter().chain((UNSORTED_BIN + 1..LAST_BIN).rev()) {
            self.collect(bin, &mut state)?;
        }
        // What was split or merged meanwhile went to the unsorted bin.
        state = self.unlocked()?;
        if state.first_in(UNSORTED_BIN) != first_unsorted {
            self.collect(UNSORTED_BIN, &mut state)?;
        }
        Some(state)
    }

    fn collect(&mut self, bin: usize, state: &mut Snapshot) -> Option<()> {
        let kept = self.chunks.len();
        for _ in 0..TRIES_PER_BIN {
            if self.follow_list(bin, state.first_in(bin)).is_some() {
                return Some(());
            }
            if self.is_too_costly() {
                self.deadline = 0;
                break;
            }
            self.chunks.truncate(kept);
            *state = self.unlocked()?;
        }
        None
    }

    fn is_too_costly(&self) -> bool {
        self.memory.spent() > self.deadline || self.chunks.len() >= MAX_CHUNKS
    }

    /// Each chunk must point back to the one before, which also rules out a cycle.
    fn follow_list(&mut self, bin: usize, first: u64) -> Option<()> {
        let end = self.arena.bin(bin);
        let mut previous = end;
        let mut at = first;
        while at != end {
            if self.is_too_costly() || !at.is_multiple_of(ALIGNMENT) {
                return None;
            }
            let [previous_size, size, forward, back] = self.memory.words(at)?;
            let header = Header::new([previous_size, size]);
            if back != previous || !header.may_be_binned() || !self.has_true_size(bin, at, header.size()) {
                return None;
            }
            self.chunks.push(at..at + header.size());
            previous = at;
            at = forward;
        }
        Some(())
    }

    /// A chunk that was just split keeps its links, so its size is checked against its bin or the next chunk's header.
    fn has_true_size(&self, bin: usize, at: u64, size: u64) -> bool {
        if (UNSORTED_BIN + 1..FIRST_LARGE_BIN).contains(&bin) {
            return size == bin as u64 * ALIGNMENT;
        }
        let next = self.memory.words(at + size).map(Header::new);
        next.is_some_and(|next| next.follows_free() && next.previous_size == size)
    }
}
