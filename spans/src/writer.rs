//! Writes to a ring, wherever it is. memsampler's tests of its reader use this too.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence, fence};

use crate::format::*;
use crate::value::Value;

const HELD: u64 = u64::MAX;
/// Stored in a lane's `recorded` to make the next record begin with the lane's state.
pub(crate) const NEVER: u64 = u64::MAX;

fn compare_exchange(word: &AtomicU64, old: u64, new: u64) -> bool {
    word.compare_exchange(old, new, AcqRel, Relaxed).is_ok()
}

#[inline]
fn words_of(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let padded = |chunk: &[u8]| chunk.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    bytes.chunks(8).map(move |chunk| chunk.try_into().map_or_else(|_| padded(chunk), u64::from_le_bytes))
}

impl Ring {
    /// The number of a type, or 0 if there is no room for it.
    pub fn register(&self, provider: &str, name: &str, keys: &[&str]) -> u16 {
        let text = format!("{provider}\0{name}\0{}\0", keys.join(","));
        let length = text.len() as u64;
        let words = || words_of(text.as_bytes());
        let entries = if text.len() <= 8 * TYPE_WORDS { &self.types[..] } else { &[] };
        for (index, entry) in (0..).zip(entries) {
            if self.header.types.load(Relaxed) == index && compare_exchange(&self.header.types, index, index + 1) {
                entry.text.iter().zip(words()).for_each(|(slot, word)| slot.store(word, Relaxed));
                entry.length.store(length, Release);
            }
            let is_same = |(slot, word): (&AtomicU64, u64)| slot.load(Relaxed) == word;
            if entry.length.load(Acquire) == length && entry.text.iter().zip(words()).all(is_same) {
                return index as u16 + 1;
            }
        }
        self.header.refused_types.fetch_add(1, Relaxed);
        0
    }

    /// Gives `thread` a lane of its own, if one is free.
    pub fn take_lane(&self, thread: u32) -> Option<Writer<'_>> {
        let take = |lane: &Lane| lane.thread.load(Relaxed) == 0 && compare_exchange(&lane.thread, 0, thread.into());
        let Some(index) = self.lanes.iter().position(take) else {
            self.header.refused_threads.fetch_add(1, Relaxed);
            return None;
        };
        self.header.lanes.fetch_max(index as u64 + 1, Release);
        self.lanes[index].recorded.store(NEVER, Relaxed);
        Some(Writer { ring: self, lane: &self.lanes[index] })
    }
}

/// Writes one thread's spans and events to its lane of a ring.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub(crate) ring: &'a Ring,
    pub(crate) lane: &'a Lane,
}

impl<'a> Writer<'a> {
    /// Raises an event of the type `kind`. `clock` is read only if someone listens.
    #[inline]
    pub fn emit(self, kind: u16, values: &[Value<'_>], clock: impl FnOnce() -> u64) {
        let before = self.lane.state.load(Relaxed);
        if self.set_state(before.wrapping_add(STEP)) {
            self.record(before, EVENT, kind, values, clock);
        }
    }

    /// Returns what [`Self::end`] needs, unless spans are nested too deeply.
    #[inline]
    pub fn begin(self, kind: u16, values: &[Value<'_>], clock: impl FnOnce() -> u64) -> Option<u64> {
        let before = self.lane.state.load(Relaxed);
        let Some(slot) = self.lane.open.get(depth_of(before)) else {
            if self.has_reader() {
                self.ring.header.too_deep.fetch_add(1, Relaxed);
            }
            return None;
        };
        let entry = before.wrapping_add(STEP + u64::from(kind));
        slot.store(entry, Release);
        if self.set_state(before.wrapping_add(STEP + LEVEL)) {
            self.record(before, BEGIN, kind, values, clock);
        }
        Some(entry)
    }

    /// Ends a span, and any that are still open inside it.
    #[inline]
    pub fn end(self, entry: u64, clock: impl FnOnce() -> u64) {
        let before = self.lane.state.load(Relaxed);
        let begun = entry & !(LEVEL - 1);
        // If nothing happened inside the span, the new state follows from `entry`, so the store need not wait for the
        // load above.
        if before != begun.wrapping_add(LEVEL) {
            self.end_after_others(before, entry, clock);
        } else if self.set_state(begun.wrapping_add(STEP)) {
            self.record(before, END, depth_of(entry) as u16, &[], clock);
        }
    }

    #[inline(never)]
    fn end_after_others(self, before: u64, entry: u64, clock: impl FnOnce() -> u64) {
        let depth = depth_of(entry);
        if depth >= depth_of(before) || self.lane.open[depth].load(Relaxed) != entry {
            self.ring.header.unmatched_ends.fetch_add(1, Relaxed);
        } else if self.set_state((before.wrapping_add(STEP) & !(STEP - 1)) | (depth as u64 * LEVEL)) {
            self.record(before, END, depth as u16, &[], clock);
        }
    }

    /// Ends every span, and frees the lane.
    pub fn leave(self, clock: impl FnOnce() -> u64) {
        if depth_of(self.lane.state.load(Relaxed)) > 0 {
            self.end(self.lane.open[0].load(Relaxed), clock);
        }
        self.lane.thread.store(0, Release);
    }

    #[inline]
    fn has_reader(self) -> bool {
        self.ring.header.listen_until.load(Relaxed) != 0
    }

    /// Counts a change, and says whether to record it. The state comes first, so that a reader which has just come gets
    /// either the state or the record.
    #[inline]
    fn set_state(self, state: u64) -> bool {
        self.lane.state.store(state, Release);
        compiler_fence(SeqCst);
        self.has_reader()
    }

    /// Takes the next block that is free. One that was just left stays as it is for half a lap, so that it can be read.
    #[inline(never)]
    fn next_block(self) -> Option<&'a Block> {
        let Self { ring, lane } = self;
        let is_taken = |&claim: &u64| {
            let free_from = ring.block(claim).free_from.load(Relaxed);
            free_from <= claim && compare_exchange(&ring.block(claim).free_from, free_from, HELD)
        };
        let claim = (0..2 * BLOCKS).map(|_| ring.header.claims.fetch_add(1, Relaxed).wrapping_add(1)).find(is_taken)?;
        let block = ring.block(claim);
        let previous = lane.block.load(Relaxed);
        block.claim.store(claim, Relaxed);
        fence(Release);
        block.previous.store(previous, Relaxed);
        block.used.store(0, Relaxed);
        lane.block.store(claim, Release);
        if previous != 0 {
            ring.block(previous).free_from.store(claim.wrapping_add(BLOCKS as u64 / 2), Release);
        }
        Some(block)
    }

    /// `before` is the lane's state before the change that the record tells of.
    #[cold]
    #[inline(never)]
    fn record(self, before: u64, kind: u8, argument: u16, values: &[Value<'_>], clock: impl FnOnce() -> u64) {
        let Self { ring, lane } = self;
        let time = clock();
        let until = ring.header.listen_until.load(Relaxed);
        // A reader that has gone no longer renews its lease.
        if time > until && compare_exchange(&ring.header.listen_until, until, 0) {
            return;
        }
        let count = count_of(before);
        let depth = depth_of(before);
        let claim = lane.block.load(Relaxed);
        let length = 2 + truncated_values(values).map(|(_, bytes)| 1 + bytes.div_ceil(8)).sum::<usize>();
        let mut needs_sync = lane.recorded.load(Relaxed) != u64::from(count);
        let mut block = ring.block(claim);
        let mut used = if claim == 0 { BLOCK_ROOM } else { block.used.load(Relaxed) as usize };
        if used > BLOCK_ROOM - length - if needs_sync { 3 + depth } else { 0 } {
            let Some(next) = self.next_block() else { return };
            block = next;
            used = 0;
            needs_sync = true;
        }
        let mut put = |word: u64| {
            block.words[used].store(word, Relaxed);
            used += 1;
        };
        if needs_sync {
            [first_word(SYNC, 3 + depth, 0, count), time, lane.thread.load(Relaxed)].into_iter().for_each(&mut put);
            lane.open[..depth].iter().for_each(|entry| put(entry.load(Relaxed)));
        }
        put(first_word(kind, length, argument, count.wrapping_add(1)));
        put(time);
        for (value, bytes) in truncated_values(values) {
            let first = |kind: u8| u64::from(kind) | (bytes as u64) << 16;
            match *value {
                Value::Number(number) => [first(NUMBER), number as u64].into_iter().for_each(&mut put),
                Value::Real(real) => [first(REAL), real.to_bits()].into_iter().for_each(&mut put),
                Value::Text(text) => {
                    put(first(TEXT) | if bytes < text.len() { CUT } else { 0 });
                    words_of(&text.as_bytes()[..bytes]).for_each(&mut put);
                }
            }
        }
        lane.recorded.store(count.wrapping_add(1).into(), Relaxed);
        block.used.store(used as u64, Release);
    }
}

/// Each value that a record holds, with the bytes that it gets there.
#[inline]
fn truncated_values<'a>(values: &'a [Value<'a>]) -> impl Iterator<Item = (&'a Value<'a>, usize)> {
    values.iter().take(MAX_VALUES).scan(MAX_TEXT_BYTES, |bytes_left, value| {
        let Value::Text(text) = value else { return Some((value, 8)) };
        let bytes = text.len().min(*bytes_left);
        *bytes_left -= bytes;
        Some((value, bytes))
    })
}
