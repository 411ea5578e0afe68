//! Finds an arena's chunks by stepping from header to header, which costs a read for each page with one.
//!
//! The walk goes by address, so however busy the arena is, it counts each byte once, as what it was when passed.

use std::collections::VecDeque;

use memsampler_facts::AddrRange;

use super::arena::Arena;
use super::backoff::Backoff;
use super::chunk::{self, ALIGNMENT, HEADER, Header, MIN_SIZE};
use super::chunk_sink::ChunkSink;
use super::segments::ArenaExtent;
use crate::heaps::memory::Memory;
use crate::heaps::ranges;
use crate::heaps::window::Window;

/// An anchor is a chunk to go back to when a header turns out to be stale. These say how many are kept, and how far
/// apart.
const MAX_ANCHORS: usize = 64;
const ANCHOR_SPACING: u64 = 1024;
const TRIES_PER_BREAK: usize = 12;
/// Later tries wait, in case the thread that is rewriting the header has been preempted.
const TRIES_WITHOUT_PAUSE: usize = 6;
/// This many valid headers in a row are taken for real chunks, and not for data that looks like them.
const MIN_ROW_HEADERS: usize = 32;

/// Reports every chunk, those in fastbins as used and the top as free, and whatever could not be read.
pub(super) fn walk(memory: &Memory, backoff: &Backoff, arena: Arena, extent: &ArenaExtent, sink: &mut impl ChunkSink) {
    let mut window = Window::new(memory);
    for segment in &extent.segments {
        let top = if segment.contains(&extent.top.start) { extent.top.start } else { segment.end };
        let anchors = VecDeque::new();
        let counted = segment.start;
        Walk { memory, backoff, arena, sink, window: &mut window, segment: segment.clone(), top, anchors, counted }
            .run();
    }
}

enum Stop {
    End,
    Fencepost(u64),
    /// The header here is stale, corrupt or swapped out.
    Break(u64),
}

struct Walk<'walk, 'memory, Sink> {
    memory: &'memory Memory<'memory>,
    backoff: &'walk Backoff<'walk>,
    arena: Arena,
    sink: &'walk mut Sink,
    window: &'walk mut Window<'memory>,
    segment: AddrRange,
    /// Where the top chunk starts, or the segment's end if it has none.
    top: u64,
    anchors: VecDeque<u64>,
    /// Nothing below this is added again.
    counted: u64,
}

impl<Sink: ChunkSink> Walk<'_, '_, Sink> {
    fn run(mut self) {
        let mut start = self.segment.start;
        while start < self.top {
            start = match self.row_with_retries(start) {
                Stop::End => break,
                // What lies between fenceposts and the next row came from the program's own `sbrk`.
                Stop::Fencepost(at) => {
                    let next = self.next_row(at + MIN_SIZE);
                    if next > at + 2 * MIN_SIZE {
                        self.sink.add_foreign(at + MIN_SIZE..next);
                    }
                    next
                }
                Stop::Break(at) => {
                    let next = self.next_row(at + ALIGNMENT);
                    // The chunk before the break is in doubt too, since only the next header shows that it is free.
                    let uncertain = self.anchors.back().map_or(at, |&anchor| anchor.min(at)).max(self.counted);
                    self.sink.add_unread(self.memory, uncertain..next);
                    self.counted = self.counted.max(next);
                    next
                }
            };
        }
        self.add_free(self.top..self.segment.end);
    }

    fn add_free(&mut self, chunk: AddrRange) {
        self.sink.add_free(chunk.start.max(self.counted)..chunk.end);
        self.counted = self.counted.max(chunk.end);
    }

    fn row_with_retries(&mut self, mut start: u64) -> Stop {
        self.anchors.clear();
        self.anchors.push_back(start);
        let mut furthest = 0;
        let mut tries = 0;
        loop {
            let at = match self.row(start) {
                Stop::Break(at) => at,
                stop => return stop,
            };
            if let Some(top) = self.current_top().filter(|&top| top <= at) {
                self.top = self.top.min(top);
                return Stop::End;
            }
            tries = if at > furthest { 0 } else { tries + 1 };
            furthest = furthest.max(at);
            if tries == TRIES_PER_BREAK || self.memory.is_exhausted() {
                return Stop::Break(at);
            }
            if tries >= TRIES_WITHOUT_PAUSE {
                self.backoff.pause();
            }
            // The anchors may be stale too, so each try goes further back.
            self.anchors.truncate(self.anchors.len().saturating_sub(tries * tries).max(1));
            start = self.anchors.back().copied().unwrap_or(start);
            self.window.invalidate();
        }
    }

    /// Where the top is now, if that is in this segment.
    fn current_top(&self) -> Option<u64> {
        Some(self.arena.snapshot(self.memory)?.top()).filter(|top| self.segment.contains(top))
    }

    fn row(&mut self, mut at: u64) -> Stop {
        let mut previous = at;
        let mut next_anchor = at + ANCHOR_SPACING;
        while at < self.top {
            let Some(header) = self.window.pair(at).map(Header::new) else { return Stop::Break(at) };
            let end = at.saturating_add(header.size());
            let is_chunk = header.is_in_arena() && (end <= self.top || self.ends_below_new_top(end));
            if !is_chunk && !self.is_fence(at, header) {
                return Stop::Break(at);
            }
            if header.follows_free() && previous < at {
                match self.free_start(previous, at, header.previous_size) {
                    Some(start) => self.add_free(start..at),
                    None => return Stop::Break(at),
                }
            } else if previous < at {
                self.sink.add_used(previous..at);
            }
            if !is_chunk {
                return Stop::Fencepost(at);
            }
            if at >= next_anchor {
                if self.anchors.len() == MAX_ANCHORS {
                    self.anchors.pop_front();
                }
                self.anchors.push_back(at);
                next_anchor = at + ANCHOR_SPACING;
            }
            previous = at;
            at = end;
        }
        // A free chunk would have been merged into the top.
        if previous < at {
            self.sink.add_used(previous..at);
        }
        Stop::End
    }

    /// A chunk can reach past the top of the extent if the top has since moved down and up again.
    fn ends_below_new_top(&self, end: u64) -> bool {
        self.top < self.segment.end && self.current_top().is_some_and(|top| end <= top)
    }

    /// Fenceposts close a heap, or come in pairs before a gap in the main arena.
    fn is_fence(&mut self, at: u64, header: Header) -> bool {
        let closes_segment = self.top == self.segment.end && self.segment.end - at <= 2 * MIN_SIZE;
        header.is_fencepost()
            && (closes_segment || self.window.pair(at + HEADER).is_some_and(|next| Header::new(next).size() == HEADER))
    }

    /// Where the free chunk of `size` that ends at `end` starts, given that the walk came from `previous`.
    fn free_start(&self, previous: u64, end: u64, size: u64) -> Option<u64> {
        let start = end.checked_sub(size).filter(|&start| chunk::is_size(size) && start >= self.segment.start)?;
        // It may have been split since its header was read. If it has grown instead, its new header must agree.
        (start >= previous || Header::new(self.memory.words(start)?).size() == size).then_some(start)
    }

    /// The first address from `from` on at which a row of chunks starts, or else the top.
    fn next_row(&mut self, from: u64) -> u64 {
        let memory = self.memory;
        let top = self.top;
        // Checking a candidate jumps about, which would keep the scan's own window narrow, so it gets a second one.
        let mut probe = Window::new(memory);
        let candidates = ranges::within(memory.resident, from..top).flat_map(|run| run.step_by(ALIGNMENT as usize));
        let starts_row = |&at: &u64| {
            let header = self.window.pair(at).map(Header::new);
            header.is_some_and(|header| header.is_in_arena() && is_row(&mut probe, at, header, top))
        };
        candidates.take_while(|_| !memory.is_exhausted()).find(starts_row).unwrap_or(top)
    }
}

pub(super) fn is_row(window: &mut Window, mut at: u64, mut header: Header, top: u64) -> bool {
    for _ in 0..MIN_ROW_HEADERS {
        let size = header.size();
        at += size;
        if at >= top {
            return at == top;
        }
        match window.pair(at).map(Header::new) {
            Some(next) if next.follows_free() && next.previous_size != size => return false,
            Some(next) if next.is_in_arena() => header = next,
            Some(next) if next.size() == HEADER => {
                return window.pair(at + HEADER).is_some_and(|second| Header::new(second).is_fencepost());
            }
            _ => return false,
        }
    }
    true
}
