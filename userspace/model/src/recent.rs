//! The latest changes to the address space, which say where a survey or a late release cannot be believed.

use std::collections::VecDeque;

use memsampler_facts::{AddrRange, MILLISECOND, RangeMap, SECOND};

const MEMORY: u64 = 30 * SECOND;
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
    /// Never earlier than the entry before, even for a change that came late.
    time: u64,
    span: AddrRange,
    effect: Effect,
}

#[derive(Default)]
pub(crate) struct Recent {
    entries: VecDeque<Entry>,
    forgotten_until: u64,
}

/// Where changes may have raced with a survey.
#[derive(Default)]
pub(crate) struct Raced {
    pub(crate) changed: RangeMap<()>,
    pub(crate) released: RangeMap<()>,
}

impl Recent {
    pub(crate) fn note(&mut self, time: u64, span: &AddrRange, effect: Effect) {
        let time = self.entries.back().map_or(time, |last| last.time.max(time));
        while let Some(old) =
            self.entries.front().filter(|old| old.time + MEMORY < time || self.entries.len() >= MAX_ENTRIES)
        {
            self.forgotten_until = old.time;
            self.entries.pop_front();
        }
        self.entries.push_back(Entry { time, span: span.clone(), effect });
    }

    fn after(&self, time: u64) -> impl Iterator<Item = &Entry> {
        self.entries.iter().rev().take_while(move |entry| entry.time > time)
    }

    /// The parts of `span` that have not been mapped anew since `time`.
    pub(crate) fn not_replaced_since(&self, time: u64, span: &AddrRange) -> Vec<AddrRange> {
        let mut replaced = RangeMap::default();
        for entry in self.after(time).filter(|entry| entry.effect == Effect::Replaced) {
            replaced.insert(entry.span.clone(), ());
        }
        replaced.gaps(span)
    }

    /// `None` if too much has happened since to remember it all.
    pub(crate) fn since(&self, survey_started: u64) -> Option<Raced> {
        let time = survey_started.saturating_sub(CALL_DURATION);
        let mut raced = Raced::default();
        for entry in self.after(time) {
            raced.changed.insert(entry.span.clone(), ());
            if entry.effect != Effect::Changed {
                raced.released.insert(entry.span.clone(), ());
            }
        }
        (self.forgotten_until <= time).then_some(raced)
    }
}
