//! Which spans each thread was in during the last moments.

use std::collections::VecDeque;
use std::sync::Arc;

use memsampler_facts::spans::{Action, OpenSpan, RingUpdate};
use memsampler_facts::{AddrRange, SECOND};
use rustc_hash::FxHashMap;

/// A runtime's samples can arrive this late, so the history is kept for this long.
const LATENESS: u64 = 2 * SECOND;
/// The most changes of place that are kept for one ring, which is some seconds' worth at 50,000 spans a second. Past
/// this, the older half is forgotten.
const MAX_PLACES: usize = 1 << 19;
/// Only a damaged ring leaves so many threads inside a span.
const MAX_THREADS: usize = 1 << 14;

/// A thread's innermost span in each ring where it has one.
pub(super) type Innermost = Vec<Arc<OpenSpan>>;

enum Place {
    Outside,
    Inside(Arc<OpenSpan>),
    Unknown,
}

#[derive(Default)]
struct Ring {
    number: u64,
    addresses: AddrRange,
    /// The threads' spans are known for the times from `kept_from` to `complete_until`.
    kept_from: u64,
    complete_until: u64,
    is_over: bool,
    /// Whether `History::pass` has returned the spans that were still open when the ring ended.
    is_closed: bool,
    /// Each place with the time from which the thread was there.
    threads: FxHashMap<u32, VecDeque<(u64, Place)>>,
    places: usize,
}

impl Ring {
    fn forget_before(&mut self, time: u64) {
        self.kept_from = self.kept_from.max(time);
        self.threads.retain(|_, places| {
            places.drain(..places.partition_point(|place| place.0 <= time).saturating_sub(1));
            places.shrink_to(4 * places.len());
            !matches!(places.back(), Some((since, Place::Outside)) if *since <= time)
        });
        if self.threads.len() > MAX_THREADS {
            self.threads.clear();
        }
        self.places = self.threads.values().map(VecDeque::len).sum();
    }

    fn place(&self, thread: u32, since: u64, time: u64) -> &Place {
        if time > self.complete_until {
            return if self.is_over { &Place::Outside } else { &Place::Unknown };
        }
        let places = self.threads.get(&thread);
        let last =
            places.and_then(|places| places.get(places.partition_point(|place| place.0 <= time).checked_sub(1)?));
        match last {
            _ if since < self.kept_from => &Place::Unknown,
            Some((from, _)) if *from > since => &Place::Unknown,
            Some((_, place)) => place,
            None => &Place::Outside,
        }
    }
}

#[derive(Default)]
pub(crate) struct History(Vec<Ring>);

impl History {
    pub(super) fn add(&mut self, update: &RingUpdate) {
        if self.0.iter().all(|ring| ring.number != update.ring) {
            self.0.push(Ring { number: update.ring, addresses: update.addresses.clone(), ..Ring::default() });
        }
        let Some(ring) = self.0.iter_mut().find(|ring| ring.number == update.ring) else { return };
        for step in &update.steps {
            let place = match &step.action {
                Action::Inside(span) => span.clone().map_or(Place::Outside, Place::Inside),
                Action::Ended(span) => span.outer.clone().map_or(Place::Outside, Place::Inside),
                Action::Unknown => Place::Unknown,
                Action::Raised(..) => continue,
            };
            let places = ring.threads.entry(step.thread).or_default();
            places.push_back((places.back().map_or(step.time, |last| last.0.max(step.time)), place));
            ring.places += 1;
        }
        ring.complete_until = update.complete_until;
        ring.is_over = update.is_last;
        if ring.places > MAX_PLACES {
            let oldest = ring.threads.values().filter_map(|places| Some(places.get(1)?.0)).min();
            ring.forget_before(oldest.unwrap_or(0).midpoint(update.complete_until));
        }
        if ring.places > MAX_PLACES {
            ring.forget_before(update.complete_until);
        }
    }

    pub(super) fn rings(&self) -> usize {
        self.0.len()
    }

    pub(super) fn complete_until(&self) -> u64 {
        self.0.iter().filter(|ring| !ring.is_over).map(|ring| ring.complete_until).min().unwrap_or(u64::MAX)
    }

    /// Marks the present rings as read to their end, which is `time` at the latest.
    pub(crate) fn end_at(&mut self, time: u64) {
        for ring in &mut self.0 {
            ring.complete_until = ring.complete_until.min(time);
            ring.is_over = true;
        }
    }

    /// Whether this address is memory that the program has only for memsampler's sake.
    pub(crate) fn is_in_ring(&self, address: u64) -> bool {
        self.0.iter().any(|ring| ring.addresses.contains(&address))
    }

    /// The innermost spans of `thread` from `since` until `time`, ignoring the ring `without_ring`. Returns `None` if
    /// they are not known, or changed between the two times.
    pub(super) fn spans_of(&self, thread: u32, since: u64, time: u64, without_ring: Option<u64>) -> Option<Innermost> {
        let rings = self.0.iter().filter(|ring| Some(ring.number) != without_ring);
        let spans = rings.filter_map(|ring| match ring.place(thread, since, time) {
            Place::Outside => None,
            Place::Inside(span) => Some(Some(span.clone())),
            Place::Unknown => Some(None),
        });
        spans.collect()
    }

    /// Forgets what no sample will ask for. Returns the spans that are left open in rings which have ended by `time`:
    /// the ring, the thread, its innermost span, and that end.
    pub(super) fn pass(&mut self, time: u64) -> Vec<(u64, u32, Arc<OpenSpan>, u64)> {
        let mut open = Vec::new();
        let oldest = time.saturating_sub(LATENESS);
        for ring in &mut self.0 {
            let end = ring.complete_until;
            if ring.is_over && end <= time && !std::mem::replace(&mut ring.is_closed, true) {
                for &thread in ring.threads.keys() {
                    if let Place::Inside(span) = ring.place(thread, end, end) {
                        open.push((ring.number, thread, span.clone(), end));
                    }
                }
            }
            if oldest > ring.kept_from + LATENESS / 8 {
                ring.forget_before(oldest);
            }
        }
        self.0.retain(|ring| !ring.is_closed || ring.complete_until >= oldest);
        open
    }
}

#[cfg(test)]
mod tests {
    use memsampler_facts::spans::{EventType, Step};

    use super::*;

    #[test]
    fn it_answers_only_for_what_it_knows() {
        let kind = Arc::new(EventType { provider: "p".into(), name: "n".into(), keys: Vec::new() });
        let span = Arc::new(OpenSpan { kind, began: 10, values: None, outer: None });
        let inside = || Action::Inside(Some(span.clone()));
        let actions =
            [(10, inside()), (20, Action::Unknown), (30, inside()), (40, Action::Ended(span.clone())), (50, inside())];
        let steps = actions.map(|(time, action)| Step { time, thread: 1, action }).into();
        let mut history = History::default();
        history.add(&RingUpdate { steps, complete_until: 60, ..RingUpdate::default() });
        let count = |history: &History, since, time| history.spans_of(1, since, time, None).map(|spans| spans.len());
        let counts = [5, 15, 25, 35, 45, 55, 65].map(|time| count(&history, time, time));
        assert_eq!(counts, [Some(0), Some(1), None, Some(1), Some(0), Some(1), None]);
        assert_eq!([count(&history, 31, 39), count(&history, 39, 41)], [Some(1), None]);

        history.end_at(58);
        assert_eq!((count(&history, 59, 59), history.pass(57).len(), history.pass(58).len()), (Some(0), 0, 1));
        assert!(history.pass(60 + LATENESS).is_empty() && history.rings() == 0);
    }
}
