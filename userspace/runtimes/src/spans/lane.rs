//! Follows one lane of a ring. A lane holds the spans and events of one thread at a time, and is then reused.
//!
//! The writer counts every change, recorded or not. Where the count has a gap, the thread's spans are unknown until its
//! state is seen again, either at the start of a block or in the lane itself.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;

use memsampler_facts::spans::{Action, OpenSpan, Step};
use memsampler_spans::format::*;

use super::records::{Record, Types};

/// More changes than a writer makes during one read. A count that seems further behind than this is really ahead, and
/// has wrapped around.
const MAX_STALENESS: u32 = 1 << 26;
const TRIES_FOR_STATE: usize = 8;

/// The state that all lanes share during one read of a ring.
pub(super) struct ReadPass<'a> {
    pub ring: &'a Ring,
    pub clock: &'a dyn Fn() -> u64,
    pub lead: u64,
    pub started: u64,
    pub types: &'a mut Types,
    /// How many more blocks may be read. This bounds the work even if the ring is corrupt.
    pub blocks_left: usize,
    pub steps: Vec<Step>,
    pub lost: u64,
    pub is_damaged: bool,
}

#[derive(Default)]
pub(super) struct LaneReader {
    /// 0 until a thread has been seen.
    thread: u32,
    /// The last change that is accounted for.
    count: u32,
    /// Whether `open` is the thread's state after that change.
    is_known: bool,
    /// Whether the lane's state has not been seen yet. Until it has, no change counts as lost.
    is_new: bool,
    /// The open spans, outermost first, each with its entry in the lane.
    open: Vec<(u64, Arc<OpenSpan>)>,
    /// `latest` is the time of the last step. `sure_until` is the last time at which no change was missing.
    latest: u64,
    sure_until: u64,
    /// When the state was last read from the lane itself. Records from before then add nothing.
    state_read: u64,
    /// Whether a change may have gone unrecorded since the last look.
    pub has_lapsed: bool,
    /// The claim number of the block that was read last, and how many of its words have been read.
    block: u64,
    words_read: usize,
}

impl LaneReader {
    pub fn from_now_on(lane: &Lane, now: u64) -> Self {
        let count = count_of(lane.state.load(Acquire));
        Self { count, is_new: true, state_read: now, block: lane.block.load(Acquire), ..Self::default() }
    }

    pub fn unused_until(time: u64) -> Self {
        Self { is_known: true, sure_until: time, ..Self::default() }
    }

    pub fn catch_up(&mut self, lane: &Lane, pass: &mut ReadPass<'_>) {
        let count = count_of(lane.state.load(Acquire));
        if self.is_new {
            self.read_state(lane, pass);
        }
        if self.ahead(count).is_some_and(|changes| changes > 0) {
            self.read_blocks(lane, pass);
        }
        // One change may be counted but not yet recorded, because its thread is still inside the library or has died
        // there.
        let allowed = u32::from(!std::mem::take(&mut self.has_lapsed));
        if !self.is_known || self.ahead(count).is_some_and(|missing| missing > allowed) {
            self.lose(pass);
            self.read_state(lane, pass);
        } else {
            self.sure_until = pass.started;
        }
    }

    /// By how many changes `count` is ahead of what is accounted for, unless it is behind.
    fn ahead(&self, count: u32) -> Option<u32> {
        Some(count.wrapping_sub(self.count)).filter(|&ahead| ahead <= u32::MAX - MAX_STALENESS)
    }

    fn read_blocks(&mut self, lane: &Lane, pass: &mut ReadPass<'_>) {
        let mut claims = Vec::new();
        let mut claim = lane.block.load(Acquire);
        while claim > self.block && claims.len() < pass.blocks_left {
            let block = pass.ring.block(claim);
            let previous = block.previous.load(Relaxed);
            if !is_still(block, claim) {
                break;
            }
            claims.push(claim);
            pass.is_damaged |= previous >= claim;
            claim = if previous < claim { previous } else { 0 };
        }
        pass.blocks_left -= claims.len();
        self.read_rest_of_block(pass);
        for claim in claims.into_iter().rev() {
            self.block = claim;
            self.words_read = 0;
            self.read_rest_of_block(pass);
        }
    }

    fn read_rest_of_block(&mut self, pass: &mut ReadPass<'_>) {
        let block = pass.ring.block(self.block);
        let mut copy = [0; BLOCK_ROOM];
        let used = block.used.load(Acquire) as usize;
        let fresh = block.words.get(self.words_read..used);
        fresh.into_iter().flatten().zip(&mut copy).for_each(|(word, copy)| *copy = word.load(Relaxed));
        if self.block == 0 || !is_still(block, self.block) {
            return;
        }
        let mut words = &copy[..fresh.map_or(0, <[_]>::len)];
        let now = (pass.clock)();
        pass.is_damaged |= fresh.is_none();
        self.words_read += words.len();
        while !words.is_empty() {
            if Record::take(&mut words).and_then(|record| self.apply(&record, now, pass)).is_none() {
                pass.is_damaged = true;
                return self.lose(pass);
            }
        }
    }

    fn apply(&mut self, record: &Record<'_>, now: u64, pass: &mut ReadPass<'_>) -> Option<()> {
        let time = record.time.wrapping_sub(pass.lead).min(now);
        match (record.kind, self.ahead(record.count).filter(|_| time >= self.state_read)) {
            (SYNC, Some(_)) => {
                let (&thread, entries) = record.rest.split_first()?;
                return self.adopt(record.count, thread as u32, &entries[..entries.len().min(MAX_DEPTH)], time, pass);
            }
            (BEGIN | END | EVENT, Some(1)) if self.is_known => {}
            (BEGIN | END | EVENT, Some(1..)) => {
                self.lose(pass);
                return Some(());
            }
            // This record is already reflected in the state that was read from the lane.
            (SYNC | BEGIN | END | EVENT, _) => return Some(()),
            _ => return None,
        }
        if record.kind == END {
            self.open.get(usize::from(record.argument))?;
            while let Some((_, span)) = (self.open.len() > record.argument.into()).then(|| self.open.pop()).flatten() {
                self.step(time, Action::Ended(span), pass);
            }
        } else {
            let kind = pass.types.get(pass.ring, record.argument)?;
            let values = record.values(&kind)?;
            if record.kind == EVENT {
                self.step(time, Action::Raised(kind, values), pass);
            } else {
                (self.open.len() < MAX_DEPTH).then_some(())?;
                let span = OpenSpan { kind, began: self.after(time), values: Some(values), outer: self.innermost() };
                self.open.push((entry(record.count, self.open.len(), record.argument), Arc::new(span)));
                self.step(time, Action::Inside(self.innermost()), pass);
            }
        }
        self.count = record.count;
        Some(())
    }

    /// Reads the open spans from the lane itself. Gives up if the writer changes the lane during every try.
    fn read_state(&mut self, lane: &Lane, pass: &mut ReadPass<'_>) {
        for _ in 0..TRIES_FOR_STATE {
            let state = lane.state.load(Acquire);
            let thread = lane.thread.load(Acquire);
            let entries = lane.open.each_ref().map(|entry| entry.load(Acquire));
            let time = (pass.clock)();
            if lane.state.load(Acquire) == state {
                self.state_read = time;
                let adopted = self.adopt(count_of(state), thread as u32, &entries[..depth_of(state)], time, pass);
                pass.is_damaged |= adopted.is_none();
                return;
            }
        }
    }

    /// Takes `thread` and `entries` as the lane's state after change number `count`. Spans that were already open
    /// before a gap keep their labels.
    fn adopt(&mut self, count: u32, thread: u32, entries: &[u64], time: u64, pass: &mut ReadPass<'_>) -> Option<()> {
        let lost = if self.is_new { 0 } else { self.ahead(count).unwrap_or(0) };
        pass.lost += u64::from(lost);
        if count != self.count {
            self.lose(pass);
        }
        self.count = count;
        self.is_new = false;
        if thread != self.thread {
            if lost > 0 && thread != 0 {
                // What was lost may have been the new thread's.
                pass.steps.push(Step { time: self.sure_until, thread, action: Action::Unknown });
            }
            if !self.is_known || !self.open.is_empty() {
                self.step(time, Action::Inside(None), pass);
            }
            self.thread = thread;
            self.is_known = self.is_known && entries.is_empty();
            self.open.clear();
        }
        if !self.is_known {
            self.open.truncate(self.open.iter().zip(entries).take_while(|((old, _), new)| old == *new).count());
            for &entry in &entries[self.open.len()..] {
                let kind = pass.types.get(pass.ring, entry as u16)?;
                let span = OpenSpan { kind, began: self.after(time), values: None, outer: self.innermost() };
                self.open.push((entry, Arc::new(span)));
            }
            self.is_known = true;
            self.step(time, Action::Inside(self.innermost()), pass);
        }
        Some(())
    }

    fn lose(&mut self, pass: &mut ReadPass<'_>) {
        if std::mem::take(&mut self.is_known) {
            self.step(self.sure_until, Action::Unknown, pass);
        }
    }

    fn innermost(&self) -> Option<Arc<OpenSpan>> {
        self.open.last().map(|(_, span)| span.clone())
    }

    /// Moves `time` past the last step, so that no two steps of a thread have the same time, however coarse the clock.
    fn after(&self, time: u64) -> u64 {
        time.max(self.latest + 1)
    }

    fn step(&mut self, time: u64, action: Action, pass: &mut ReadPass<'_>) {
        if self.thread != 0 {
            self.latest = self.after(time);
            pass.steps.push(Step { time: self.latest, thread: self.thread, action });
        }
    }
}

/// Whether what has just been read from `block` belongs to this claim, and not to a later one.
fn is_still(block: &Block, claim: u64) -> bool {
    fence(Acquire);
    block.claim.load(Relaxed) == claim
}
