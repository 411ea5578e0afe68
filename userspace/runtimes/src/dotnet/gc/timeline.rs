//! Assembles collections from events in order of time.
//!
//! A blocking collection goes: suspend, start, histories, committed, end, statistics, restart. A background one goes:
//! suspend, start, perhaps a whole young collection, restart; a second short pause; and at last end, statistics and
//! histories with the program running. Any number of blocking young collections may come in between.

use memsampler_facts::runtime::{Collection, FinalizerRun, RuntimeFact};

use super::events::{GcEvent, Generations, Heap};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Blocking,
    Background,
}

#[derive(Default)]
struct Pending {
    collection: Collection,
    heaps_seen: u32,
    /// The sum over the heaps so far.
    total: Heap,
}

#[derive(Default)]
pub(super) struct Timeline {
    blocking: Option<Pending>,
    background: Option<Pending>,
    /// The start of the part of the current pause that no collection has been charged for.
    paused_since: Option<u64>,
    /// The collection that started last in the current pause.
    pause_owner: Option<Kind>,
    /// The thread and the start of a background collection's later pause.
    later_pause: Option<(u64, u64)>,
    /// The collection that the next statistics or heap history belongs to. Those events do not name their collection,
    /// but statistics follow its end, and each heap's history follows its global history.
    subject: Option<Kind>,
}

impl Timeline {
    pub fn apply(&mut self, time: u64, event: GcEvent, emit: &mut impl FnMut(RuntimeFact)) {
        match event {
            GcEvent::Suspending => (self.paused_since, self.pause_owner) = (Some(time), None),
            GcEvent::SuspendingAgain(thread) => self.later_pause = Some((thread, time)),
            GcEvent::Restarted(thread) => match self.later_pause.take_if(|(pauser, _)| *pauser == thread) {
                Some((_, since)) => self.charge(Kind::Background, since, time),
                None => self.end_pause(time, emit),
            },
            GcEvent::Start { index, generation, reason, is_background: background } => {
                self.end_pause(time, emit);
                let kind = if background { Kind::Background } else { Kind::Blocking };
                self.report(kind, emit);
                let collection = Collection {
                    start: time,
                    index,
                    generation,
                    reason: reason.into(),
                    background,
                    ..Default::default()
                };
                *self.slot(kind) = Some(Pending { collection, ..Pending::default() });
                self.pause_owner = Some(kind);
                self.subject = None;
                self.paused_since.get_or_insert(time);
            }
            GcEvent::End { index, generation } => {
                let has_index = |slot: &Option<Pending>| slot.as_ref().is_some_and(|gc| gc.collection.index == index);
                let kinds = [(Kind::Blocking, &self.blocking), (Kind::Background, &self.background)];
                self.subject = kinds.into_iter().find(|(_, slot)| has_index(slot)).map(|(kind, _)| kind);
                if let Some(Pending { collection, .. }) = self.subject() {
                    collection.end = time;
                    collection.generation = generation;
                }
            }
            GcEvent::Finalizers(finished) => emit(RuntimeFact::Finalizers(FinalizerRun { time, finished })),
            figures => self.add_figures(figures),
        }
        if self.background.as_ref().is_some_and(Pending::is_whole) {
            self.report(Kind::Background, emit);
        }
    }

    fn add_figures(&mut self, event: GcEvent) {
        match &event {
            GcEvent::Global(global) if global.is_background => self.subject = Some(Kind::Background),
            GcEvent::Global(_) => self.subject = Some(Kind::Blocking),
            _ => {}
        }
        let Some(Pending { collection: gc, heaps_seen, total }) = self.subject() else { return };
        match event {
            GcEvent::Stats(stats) => {
                gc.sizes = stats.sizes.into();
                gc.promoted = stats.promoted;
                gc.finalizable_objects = stats.finalizable_objects;
                gc.finalizable_bytes = stats.finalizable_bytes;
                gc.pinned_objects = stats.pinned_objects;
                gc.handles = stats.handles;
            }
            GcEvent::Global(global) => {
                gc.heaps = global.heaps;
                gc.compacting = global.is_compacting;
                gc.memory_load = global.memory_load;
                gc.young_budget = global.budget_per_heap.saturating_mul(global.heaps.into());
            }
            GcEvent::Heap(heap) => {
                *heaps_seen = heaps_seen.saturating_add(1);
                total.size_before = total.size_before.saturating_add(heap.size_before);
                add(&mut total.sizes, heap.sizes);
                add(&mut total.fragmentation, heap.fragmentation);
            }
            // The runtime also sends this event right after each start, where it is ignored because there is no subject
            // yet. A background collection gets only that early event.
            GcEvent::Committed { total, bookkeeping } if !gc.background => {
                gc.committed = total;
                gc.bookkeeping = bookkeeping;
            }
            _ => {}
        }
    }

    fn end_pause(&mut self, time: u64, emit: &mut impl FnMut(RuntimeFact)) {
        let Some(owner) = self.pause_owner.take() else { return };
        if let Some(since) = self.paused_since.take() {
            self.charge(owner, since, time);
        }
        if self.blocking.as_ref().is_some_and(|gc| gc.collection.end == 0) && owner == Kind::Blocking {
            // The collection has not ended, so this restart was a late-stamped end of an earlier suspension. The
            // current pause goes on.
            self.pause_owner = Some(owner);
            self.paused_since = Some(time);
        } else {
            self.report(Kind::Blocking, emit);
        }
    }

    fn charge(&mut self, kind: Kind, since: u64, until: u64) {
        if let Some(Pending { collection, .. }) = self.slot(kind) {
            collection.pause = collection.pause.saturating_add(until.saturating_sub(since));
        }
    }

    /// Emits the pending collection of this kind and empties its slot. A collection whose end was lost is dropped.
    fn report(&mut self, kind: Kind, emit: &mut impl FnMut(RuntimeFact)) {
        let Some(pending) = self.slot(kind).take().filter(|gc| gc.collection.end != 0) else { return };
        let has_histories = pending.has_histories();
        let Pending { mut collection, total, .. } = pending;
        if has_histories {
            collection.sizes = total.sizes.into();
            collection.fragmentation = total.fragmentation.into();
            collection.size_before = total.size_before;
        }
        emit(RuntimeFact::Collected(collection));
    }

    fn subject(&mut self) -> Option<&mut Pending> {
        self.slot(self.subject?).as_mut()
    }

    fn slot(&mut self, kind: Kind) -> &mut Option<Pending> {
        match kind {
            Kind::Blocking => &mut self.blocking,
            Kind::Background => &mut self.background,
        }
    }
}

impl Pending {
    fn has_histories(&self) -> bool {
        self.heaps_seen != 0 && self.heaps_seen == self.collection.heaps
    }

    fn is_whole(&self) -> bool {
        self.collection.end != 0 && !self.collection.sizes.is_empty() && self.has_histories()
    }
}

fn add(total: &mut Generations, more: Generations) {
    total.iter_mut().zip(more).for_each(|(total, more)| *total = total.saturating_add(more));
}

#[cfg(test)]
mod tests {
    use super::super::events::{Global, Stats};
    use super::*;
    use GcEvent::{Committed, End, Restarted, Suspending, SuspendingAgain};

    fn start(index: u32, is_background: bool) -> GcEvent {
        GcEvent::Start { index, generation: 0, reason: "induced", is_background }
    }

    /// The history events of two heaps, with `size` bytes in each generation of each.
    fn histories(is_background: bool, size: u64) -> Vec<GcEvent> {
        let heap = || GcEvent::Heap(Heap { size_before: 10 * size, sizes: [size; 5], fragmentation: [1; 5] });
        vec![
            GcEvent::Global(Global { heaps: 2, budget_per_heap: 8, is_background, ..Global::default() }),
            heap(),
            heap(),
        ]
    }

    fn end(index: u32, generation: u32) -> Vec<GcEvent> {
        vec![End { index, generation }, GcEvent::Stats(Stats { promoted: index.into(), ..Stats::default() })]
    }

    /// The eight events of a blocking collection, from its start to its statistics.
    fn blocking(index: u32) -> Vec<GcEvent> {
        let committed = |total| Committed { total, bookkeeping: 1 };
        let parts = [vec![start(index, false), committed(99)], histories(false, 3), vec![committed(50)], end(index, 0)];
        parts.into_iter().flatten().collect()
    }

    /// Events are one nanosecond apart.
    fn collections(events: Vec<Vec<GcEvent>>) -> Vec<Collection> {
        let mut timeline = Timeline::default();
        let mut facts = Vec::new();
        (1..)
            .zip(events.into_iter().flatten())
            .for_each(|(time, event)| timeline.apply(time, event, &mut |f| facts.push(f)));
        facts
            .into_iter()
            .filter_map(|fact| if let RuntimeFact::Collected(gc) = fact { Some(gc) } else { None })
            .collect()
    }

    #[test]
    fn young_collections_inside_a_background_one_keep_their_own_figures() {
        let found = collections(vec![
            vec![Suspending, start(1, true), Committed { total: 7, bookkeeping: 1 }],
            blocking(2),
            vec![Restarted(5), Suspending],
            blocking(3),
            vec![Restarted(5), SuspendingAgain(6), Restarted(6)],
            end(1, 2),
            histories(true, 20),
        ]);
        let figures = |gc: &Collection| (gc.index, gc.generation, gc.pause, gc.sizes[2], gc.promoted, gc.committed);
        let expected = [(2, 0, 8, 6, 2, 50), (3, 0, 9, 6, 3, 50), (1, 2, 4, 40, 1, 0)];
        assert_eq!(found.iter().map(figures).collect::<Vec<_>>(), expected);
        assert_eq!((found[2].background, found[2].size_before, found[2].young_budget), (true, 400, 16));
        assert_eq!(found[2].fragmentation, [2; 5]);
    }

    #[test]
    fn a_collection_that_began_before_the_session_is_left_out() {
        let found =
            collections(vec![vec![Suspending], blocking(8), end(7, 2), histories(true, 20), vec![Restarted(5)]]);
        assert_eq!(found.iter().map(|gc| (gc.index, gc.sizes[0], gc.promoted)).collect::<Vec<_>>(), [(8, 6, 8)]);
    }

    #[test]
    fn another_suspension_that_ends_late_does_not_end_the_collection() {
        let mut events = blocking(1);
        events.insert(1, Restarted(9));
        let found = collections(vec![vec![Suspending], events, vec![Restarted(5)]]);
        assert_eq!(found.iter().map(|gc| (gc.pause, gc.committed)).collect::<Vec<_>>(), [(10, 50)]);
    }
}
