//! Applies each change and each census to the metrics that it affects.

use memsampler_facts::runtime::Estimate;
use memsampler_facts::{AddrRange, Area, Change, SECOND, Survey};
use memsampler_recording::schema::{Interval, Metric};

use crate::book::{Amount, Book, Charge};
use crate::heap::Heap;
use crate::mappings::Mappings;
use crate::origin::{Origin, Source};
use crate::recent::{Effect, Recent};
use crate::residency::Residency;
use crate::settings::Settings;

/// The memory of one process.
pub struct Model {
    settings: Settings,
    book: Book,
    mappings: Mappings,
    residency: Residency,
    heap: Heap,
    recent: Recent,
    interval_start: u64,
    /// Those during which more changed than can be remembered.
    unused_surveys: u64,
    /// The thread whose frees count as `malloc-finalized`.
    pub finalizer_thread: Option<u32>,
}

impl Model {
    /// An empty address space.
    pub fn new(settings: Settings) -> Self {
        let (book, heap, recent, interval_start, unused_surveys, finalizer_thread) = Default::default();
        let mappings = Mappings::new();
        let residency = Residency::new(settings);
        Self { settings, book, mappings, residency, heap, recent, interval_start, unused_surveys, finalizer_thread }
    }

    fn charge(&self, origin: Origin, time: u64) -> Charge {
        Charge { origin, born: (time.saturating_sub(self.settings.start) / SECOND) as u32 + 1 }
    }

    /// Applies a change. One that comes late does not undo what was acquired after its time.
    pub fn apply(&mut self, time: u64, change: &Change, origin: Origin) {
        let charge = self.charge(origin, time);
        let Self { book, mappings, residency, heap, recent, settings, .. } = self;
        match *change {
            Change::Mapped { ref span, accessible, anonymous, populated, .. } => {
                residency.release(book, span);
                mappings.map(book, span, charge, accessible, anonymous, anonymous && settings.huge_by_default);
                if populated {
                    residency.populate(span, charge, time);
                }
                recent.note(time, span, Effect::Replaced);
            }
            Change::Protected { ref span, accessible, .. } => {
                mappings.protect(book, span, accessible.then_some(charge));
                recent.note(time, span, Effect::Changed);
            }
            Change::Unmapped(ref span) => {
                for part in recent.not_replaced_since(time, span) {
                    residency.release(book, &part);
                    mappings.unmap(book, &part);
                }
                recent.note(time, span, Effect::Released);
            }
            Change::Lifted { ref span, stays_mapped } => {
                let parts = recent.not_replaced_since(time, span);
                residency.lift(book, span.start, &parts);
                mappings.lift(book, span.start, &parts, stays_mapped);
                recent.note(time, span, Effect::Released);
            }
            Change::Placed { from, ref span } => {
                residency.place(book, from, span);
                mappings.place(book, from, span);
                recent.note(time, span, Effect::Replaced);
            }
            Change::Extended(ref span) => {
                residency.release(book, span);
                mappings.extend(book, span, charge);
                recent.note(time, span, Effect::Replaced);
            }
            Change::Discarded(ref span) => {
                recent.not_replaced_since(time, span).iter().for_each(|part| residency.release(book, part));
                recent.note(time, span, Effect::Released);
            }
            Change::Populated(ref span) => residency.populate(span, charge, time),
            Change::HugePages(ref span, huge) => mappings.allow_huge_pages(span, huge),
            Change::Touched { address, weight } => residency.touch(address, weight, charge, time, mappings),
            Change::Allocated { address, size, interval, tracked } => {
                let amount = Amount::of_sample(size, interval);
                book.post(Metric::MallocTotal, charge, amount);
                if tracked {
                    heap.allocate(book, address, charge, (size, interval), time);
                }
            }
            Change::Freed { address, tid } => heap.free(book, address, time, tid, Some(tid) == self.finalizer_thread),
            Change::Kept { address, tid } => heap.keep(book, address, tid),
            Change::Vanished { address, born } => heap.vanish(book, address, born),
            Change::Unwatched => heap.begin_gap(book, time),
            Change::Ran => book.post(Metric::Cpu, charge, Amount::ONE),
            Change::Executed => {
                const EVERYTHING: AddrRange = 0..u64::MAX;
                residency.release(book, &EVERYTHING);
                mappings.unmap(book, &EVERYTHING);
                heap.free_all(book);
                recent.note(time, &EVERYTHING, Effect::Released);
            }
            // Nothing is released: what people want to see is the process's last moment.
            Change::Exited { .. } => {}
        }
    }

    /// Adds managed allocations.
    pub fn add_objects(&mut self, time: u64, origin: Origin, estimate: Estimate) {
        let Estimate { bytes, objects, samples, variance } = estimate;
        let value = bytes.round() as i64;
        let milli_objects = (objects * 1000.0).round() as i64;
        let amount = Amount { value, milli_objects, samples: samples.into(), variance };
        self.book.post(Metric::GcAlloc, self.charge(origin, time), amount);
    }

    /// Counts an event that the program raised.
    pub fn add_event(&mut self, time: u64, origin: Origin) {
        self.book.post(Metric::Events, self.charge(origin, time), Amount::ONE);
    }

    /// Takes a survey as the state before the first change. Changes that it already shows do no harm when applied.
    pub fn start_from(&mut self, survey: &Survey, mut name: impl FnMut(&Area, Source) -> Origin) {
        self.correct(survey, |area, _| Charge { origin: name(area, Source::BeforeAttach), born: 0 });
    }

    /// Holds the model to what the kernel says, except where a change may have raced with the survey. All changes up to
    /// a little after the survey's end must have been applied.
    pub fn reconcile(&mut self, survey: &Survey, mut name: impl FnMut(&Area, Source) -> Origin) {
        let born = self.charge(Origin::default(), survey.started).born;
        self.correct(survey, |area, why| Charge { origin: name(area, why), born });
    }

    fn correct(&mut self, survey: &Survey, mut charge: impl FnMut(&Area, Source) -> Charge) {
        let Some(raced) = self.recent.since(survey.started) else { return self.unused_surveys += 1 };
        self.mappings.reconcile(&mut self.book, survey, &raced.changed, &mut charge);
        self.residency.reconcile(&mut self.book, survey, &raced.released, &self.mappings, &mut charge);
    }

    /// Some of the live samples, other ones at each call: the address, size and time of each.
    pub fn some_blocks(&mut self, count: usize) -> Vec<(u64, u64, u64)> {
        self.heap.some_blocks(count)
    }

    /// How many samples are live, and the addresses of those that were dropped since the last call with no free seen.
    pub fn take_block_news(&mut self) -> (usize, Vec<u64>) {
        (self.heap.len(), self.heap.take_forgotten())
    }

    /// How many samples from bursts were dropped as churn.
    pub fn dismissed_blocks(&self) -> u64 {
        self.heap.dismissed
    }

    /// How many sampled blocks turned out to be gone, though every free should have been seen.
    pub fn missed_frees(&self) -> u64 {
        self.heap.missed_frees
    }

    /// Charges the faults that no survey has checked, and returns their bytes. Call it once, before the last interval.
    pub fn settle(&mut self, time: u64) -> u64 {
        self.heap.finish(&mut self.book, time);
        self.residency.settle(&mut self.book, &self.mappings)
    }

    /// What changed since the last interval, which ends at `time`.
    pub fn take_interval(&mut self, time: u64) -> Interval {
        let relative = |time: u64| time.saturating_sub(self.settings.start);
        let peak_time = self.heap.post_peak(&mut self.book).map(relative);
        let start = std::mem::replace(&mut self.interval_start, relative(time));
        let end = relative(time);
        Interval { process: 0, start, end, changes: self.book.take_changes(), peak_time }
    }

    /// The parts of `span` that were mapped during the recording, with who did so.
    pub fn mapped_by(&self, span: &AddrRange) -> impl Iterator<Item = (AddrRange, Origin)> + use<'_> {
        let pieces = self.mappings.committed.ranges.within(span).filter(|(_, charge)| charge.born > 0);
        pieces.map(|(piece, charge)| (piece, charge.origin))
    }

    /// The present value of a metric, over all stacks.
    pub fn total(&self, metric: Metric) -> i64 {
        self.book.total(metric)
    }

    /// How many entries did not fit the model's tables.
    pub fn overflowed(&self) -> u64 {
        self.residency.overflowed + self.unused_surveys
    }
}
