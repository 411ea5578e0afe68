//! A log of recent changes to the address space. It shows where a census or a late release is out of date.

use std::collections::VecDeque;

use memsampler_facts::{AddrRange, MILLISECOND, RangeMap, SECOND};

const MAX_AGE: u64 = 30 * SECOND;
const MAX_ENTRIES: usize = 1 << 16;
/// A release bears the time at which its call began, and may take effect this much later.
const CALL_DURATION: u64 = 5 * MILLISECOND;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    /// The pages stay.
    Changed,
    /// The pages are gone.
    Released,
    /// The pages are gone, and something new is there.
    Replaced,
}

struct Entry {
    /// The time of the change, raised if necessary to that of the entry before, so that the log stays sorted.
    time: u64,
    range: AddrRange,
    effect: Effect,
}

#[derive(Default)]
pub(crate) struct ChangeLog {
    entries: VecDeque<Entry>,
    forgotten_until: u64,
}

/// Where changes may have raced with a census.
#[derive(Default)]
pub(crate) struct Races {
    pub(crate) changed: RangeMap<()>,
    pub(crate) released: RangeMap<()>,
}

impl ChangeLog {
    pub(crate) fn record(&mut self, time: u64, range: &AddrRange, effect: Effect) {
        let time = self.entries.back().map_or(time, |last| last.time.max(time));
        while let Some(old) =
            self.entries.front().filter(|old| old.time + MAX_AGE < time || self.entries.len() >= MAX_ENTRIES)
        {
            self.forgotten_until = old.time;
            self.entries.pop_front();
        }
        self.entries.push_back(Entry { time, range: range.clone(), effect });
    }

    fn after(&self, time: u64) -> impl Iterator<Item = &Entry> {
        self.entries.iter().rev().take_while(move |entry| entry.time > time)
    }

    /// The parts of `range` that have not been mapped anew since `time`.
    pub(crate) fn not_replaced_since(&self, time: u64, range: &AddrRange) -> Vec<AddrRange> {
        let mut replaced = RangeMap::default();
        for entry in self.after(time).filter(|entry| entry.effect == Effect::Replaced) {
            replaced.insert(entry.range.clone(), ());
        }
        replaced.gaps(range)
    }

    /// Returns the ranges that changed since a census began, or `None` if the log no longer reaches back that far.
    pub(crate) fn since(&self, scan_started: u64) -> Option<Races> {
        let time = scan_started.saturating_sub(CALL_DURATION);
        let mut raced = Races::default();
        for entry in self.after(time) {
            raced.changed.insert(entry.range.clone(), ());
            if entry.effect != Effect::Changed {
                raced.released.insert(entry.range.clone(), ());
            }
        }
        (self.forgotten_until <= time).then_some(raced)
    }
}
