//! The collections around a walk: how long they took, and which generation each object was in before.
//!
//! The walk comes at the end of a collection, which has promoted every survivor and may have moved it. So an address is
//! first mapped back to where the object was before. With server GC these events come from many threads in no order, so
//! they are kept with their times and sorted at the end.

use memsampler_heapgraph::Generation;

use crate::api::cursor::Cursor;

const MAX_COLLECTIONS: usize = 1 << 10;
const MAX_RANGES: usize = 1 << 22;
const MAX_MOVES: usize = 1 << 25;
const BACKGROUND: u32 = 1;

/// A blocking collection.
#[derive(Clone, Copy)]
pub(super) struct Blocking {
    pub index: u32,
    pub is_full: bool,
    start: u64,
    end: Option<u64>,
}

impl Blocking {
    pub fn duration(&self) -> u64 {
        self.end.map_or(0, |end| end.saturating_sub(self.start))
    }
}

/// A range of addresses, with a value and the time of the event that reported it.
#[derive(Clone, Copy)]
struct TimedRange<T> {
    time: u64,
    start: u64,
    size: u64,
    value: T,
}

fn find<T>(sorted: &[TimedRange<T>], address: u64) -> Option<&TimedRange<T>> {
    let before = &sorted[..sorted.partition_point(|range| range.start <= address)];
    before.last().filter(|range| address - range.start < range.size)
}

fn keep_sorted<T>(ranges: &mut Vec<TimedRange<T>>, times: &std::ops::Range<u64>) {
    ranges.retain(|range| times.contains(&range.time));
    ranges.sort_unstable_by_key(|range| (range.start, range.size, range.time));
}

pub(super) struct History {
    collections: Vec<Blocking>,
    ranges: Vec<TimedRange<Generation>>,
    /// The ranges that objects were moved to, each with the address that its first object had before.
    moves: Vec<TimedRange<u64>>,
    max_ranges: usize,
    max_moves: usize,
}

impl Default for History {
    fn default() -> Self {
        Self::within(u64::MAX)
    }
}

impl History {
    /// Creates a history that holds no more than about `bytes`. Past that, objects have no generation.
    pub fn within(bytes: u64) -> Self {
        let eighth = (bytes / 8) as usize / size_of::<TimedRange<u64>>();
        Self {
            collections: Vec::new(),
            ranges: Vec::new(),
            moves: Vec::new(),
            max_ranges: eighth.min(MAX_RANGES),
            max_moves: (7 * eighth).min(MAX_MOVES),
        }
    }

    /// Records the start of a collection. Unless `keeps_all` is set, this drops everything from before the previous
    /// collection, which cannot matter to a later walk.
    pub fn start(&mut self, time: u64, mut fields: Cursor, keeps_all: bool) -> Option<()> {
        let index = fields.u32()?;
        let generation = fields.u32()?;
        let _reason = fields.u32()?;
        let kind = fields.u32()?;
        if let Some(previous) = self.collections.last().map(|last| last.start.min(time)).filter(|_| !keeps_all) {
            self.collections.retain(|collection| collection.start >= previous);
            self.ranges.retain(|range| range.time >= previous);
            self.moves.retain(|moved| moved.time >= previous);
        }
        if kind != BACKGROUND && self.collections.len() < MAX_COLLECTIONS {
            self.collections.push(Blocking { index, is_full: generation == 2, start: time, end: None });
        }
        Some(())
    }

    pub fn end(&mut self, time: u64, mut fields: Cursor) -> Option<()> {
        let index = fields.u32()?;
        self.collections.iter_mut().filter(|one| one.index == index).for_each(|one| one.end = Some(time));
        Some(())
    }

    pub fn add_range(&mut self, time: u64, mut fields: Cursor, pointer_size: usize) -> Option<()> {
        let generation = fields.u8()?;
        let start = fields.pointer(pointer_size)?;
        let used = fields.u64()?;
        let reserved = fields.u64()?;
        if let Some(&value) =
            Generation::ALL.get(usize::from(generation)).filter(|_| self.ranges.len() < self.max_ranges)
        {
            self.ranges.push(TimedRange { time, start, size: used.max(reserved), value });
        }
        Some(())
    }

    pub fn add_move(&mut self, time: u64, fields: &mut Cursor, pointer_size: usize) -> Option<()> {
        let old = fields.pointer(pointer_size)?;
        let start = fields.pointer(pointer_size)?;
        let size = fields.u64()?;
        if old != start && self.moves.len() < self.max_moves {
            self.moves.push(TimedRange { time, start, size, value: old });
        }
        Some(())
    }

    /// The collection that was running at `time`.
    pub fn collection_at(&self, time: u64) -> Option<Blocking> {
        let latest = self.collections.iter().filter(|one| one.start <= time).max_by_key(|one| one.start);
        latest.copied().filter(|one| one.end.is_none_or(|end| time <= end))
    }

    /// The generations of the objects in the walk from `start` to `end`.
    pub fn into_generations(mut self, start: u64, end: u64) -> impl Fn(u64) -> Option<Generation> {
        let before = self.collection_at(start).map_or(start, |collection| collection.start)..start;
        let knows_before =
            self.moves.len() < self.max_moves && self.ranges.iter().any(|range| before.contains(&range.time));
        // The runtime's own generational analysis walks before anything moves, and gives the ranges after the walk.
        let (ranges, moves) =
            if knows_before { (before.clone(), before) } else { (start..end.saturating_add(1), 0..0) };
        keep_sorted(&mut self.ranges, &ranges);
        keep_sorted(&mut self.moves, &moves);
        move |address| {
            let old =
                find(&self.moves, address).map_or(address, |moved| moved.value.wrapping_add(address - moved.start));
            find(&self.ranges, old).map(|range| range.value)
        }
    }
}
