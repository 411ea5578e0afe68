//! Applies each change and each census to the metrics that it affects.

use std::ops::Range;

use memsampler_facts::contents::Sample;
use memsampler_facts::runtime::Estimate;
use memsampler_facts::{AddrRange, Area, Change, MemoryScan, SECOND};
use memsampler_recording::schema::{Interval, Metric};

use crate::change_log::{ChangeLog, Effect};
use crate::deltas::{Amount, Charge, MetricDeltas};
use crate::heap::Heap;
use crate::heap::unwatched::BlockToCheck;
use crate::mappings::{Backing, Mappings};
use crate::origin::{Origin, Source};
use crate::residency::Residency;
use crate::settings::Settings;

/// The memory of one process.
pub struct Model {
    settings: Settings,
    deltas: MetricDeltas,
    mappings: Mappings,
    residency: Residency,
    heap: Heap,
    change_log: ChangeLog,
    interval_start: u64,
    /// The censuses that were ignored, because more changed during them than the log holds.
    unused_scans: u64,
    /// The thread whose frees count as `malloc-finalized`.
    pub finalizer_thread: Option<u32>,
}

impl Model {
    /// An empty address space.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            deltas: MetricDeltas::default(),
            mappings: Mappings::new(),
            residency: Residency::new(settings),
            heap: Heap::new(settings.max_live_samples),
            change_log: ChangeLog::default(),
            interval_start: 0,
            unused_scans: 0,
            finalizer_thread: None,
        }
    }

    fn charge(&self, origin: Origin, time: u64) -> Charge {
        Charge { origin, born: (time.saturating_sub(self.settings.start) / SECOND) as u32 + 1 }
    }

    /// Applies a change. One that comes late does not undo what was acquired after its time.
    pub fn apply(&mut self, time: u64, change: &Change, origin: Origin) {
        let charge = self.charge(origin, time);
        let Self { deltas, mappings, residency, heap, change_log, settings, .. } = self;
        match *change {
            Change::Mapped { ref range, accessible, anonymous, populated, .. } => {
                residency.release(deltas, range);
                let backing = Backing { anonymous, huge: anonymous && settings.huge_by_default };
                mappings.map(deltas, range, charge, backing, accessible);
                if populated {
                    residency.populate(range, charge, time);
                }
                change_log.record(time, range, Effect::Replaced);
            }
            Change::Protected { ref range, accessible, .. } => {
                mappings.protect(deltas, range, accessible.then_some(charge));
                change_log.record(time, range, Effect::Changed);
            }
            Change::Unmapped(ref range) => {
                for part in change_log.not_replaced_since(time, range) {
                    residency.release(deltas, &part);
                    mappings.unmap(deltas, &part);
                }
                change_log.record(time, range, Effect::Released);
            }
            Change::MoveStarted { ref range, stays_mapped } => {
                let parts = change_log.not_replaced_since(time, range);
                residency.begin_move(deltas, range.start, &parts);
                mappings.begin_move(deltas, range.start, &parts, stays_mapped);
                change_log.record(time, range, Effect::Released);
            }
            Change::MoveFinished { from, ref range } => {
                residency.end_move(deltas, from, range);
                mappings.end_move(deltas, from, range);
                change_log.record(time, range, Effect::Replaced);
            }
            Change::Extended(ref range) => {
                residency.release(deltas, range);
                mappings.extend(deltas, range, charge);
                change_log.record(time, range, Effect::Replaced);
            }
            Change::Discarded(ref range) => {
                for part in &change_log.not_replaced_since(time, range) {
                    residency.release(deltas, part);
                }
                change_log.record(time, range, Effect::Released);
            }
            Change::Populated(ref range) => residency.populate(range, charge, time),
            Change::HugePages(ref range, huge) => mappings.allow_huge_pages(range, huge),
            Change::Touched { address, weight } => residency.add_fault(address, weight, charge, time, mappings),
            Change::Allocated { address, size, interval, tracked } => {
                let amount = Amount::of_sample(size, interval);
                deltas.add(Metric::MallocTotal, charge, amount);
                if tracked {
                    heap.allocate(deltas, address, charge, (size, amount), time);
                }
            }
            Change::Freed { address, tid } => heap.free(deltas, address, time, tid, Some(tid) == self.finalizer_thread),
            Change::ReallocFailed { address, tid } => heap.undo_free(deltas, address, tid),
            Change::FoundFreed { address, born } => heap.remove_stale(deltas, address, born),
            Change::Inspected { address, born_by, fingerprint } => heap.inspect(deltas, address, born_by, fingerprint),
            Change::Watched => heap.candidates.begin_watch(time),
            Change::Unwatched => heap.begin_gap(deltas, time),
            Change::Ran => deltas.add(Metric::Cpu, charge, Amount::ONE),
            Change::Executed => {
                const EVERYTHING: AddrRange = 0..u64::MAX;
                residency.release(deltas, &EVERYTHING);
                mappings.unmap(deltas, &EVERYTHING);
                heap.free_all(deltas);
                change_log.record(time, &EVERYTHING, Effect::Released);
            }
            Change::Counted { .. } => {}
            // An exit releases nothing, because the report should show the process's last moment.
            Change::Exited { .. } => {}
        }
    }

    /// Adds managed allocations.
    pub fn add_objects(&mut self, time: u64, origin: Origin, estimate: Estimate) {
        let Estimate { bytes, objects, samples, variance } = estimate;
        let value = bytes.round() as i64;
        let milli_objects = (objects * 1000.0).round() as i64;
        let amount = Amount { value, milli_objects, samples: samples.into(), variance };
        self.deltas.add(Metric::GcAlloc, self.charge(origin, time), amount);
    }

    /// Counts an event that the program raised.
    pub fn add_event(&mut self, time: u64, origin: Origin) {
        self.deltas.add(Metric::Events, self.charge(origin, time), Amount::ONE);
    }

    /// Takes a census as the state before the first change. Changes that it already shows do no harm when applied.
    pub fn start_from(&mut self, scan: &MemoryScan, mut name: impl FnMut(&Area, Source) -> Origin) {
        self.correct(scan, |area, _| Charge { origin: name(area, Source::BeforeAttach), born: 0 });
    }

    /// Corrects the model by a census, except where a change may have raced with that census. All changes up to a
    /// little after its end must have been applied.
    pub fn reconcile(&mut self, scan: &MemoryScan, mut name: impl FnMut(&Area, Source) -> Origin) {
        let born = self.charge(Origin::default(), scan.started).born;
        self.correct(scan, |area, why| Charge { origin: name(area, why), born });
    }

    fn correct(&mut self, scan: &MemoryScan, mut charge: impl FnMut(&Area, Source) -> Charge) {
        let Some(raced) = self.change_log.since(scan.started) else {
            self.unused_scans += 1;
            return;
        };
        self.mappings.reconcile(&mut self.deltas, scan, &raced.changed, &mut charge);
        self.residency.reconcile(&mut self.deltas, scan, &raced.released, &self.mappings, &mut charge);
    }

    /// The samples that are taken to be live at `time`, which is that of the latest change.
    pub fn live_samples(&self, time: u64) -> impl Iterator<Item = Sample> {
        self.heap.live_samples(time)
    }

    /// Up to `count` live samples. Successive calls go through all of them.
    pub fn next_blocks_to_check(&mut self, count: usize) -> Vec<BlockToCheck> {
        self.heap.next_blocks_to_check(count)
    }

    /// Whether malloc is watched only in bursts at `time`, which is that of the latest change.
    pub fn is_malloc_in_bursts(&self, time: u64) -> bool {
        self.heap.candidates.is_in_gap || self.heap.candidates.is_in_burst(time)
    }

    /// Says by how many bytes a second blocks pile up in the heap, if that is known.
    pub fn set_growth_rate(&mut self, rate: Option<f64>) {
        self.heap.candidates.growth_rate = rate;
    }

    /// Whether bursts have caught enough blocks of these sizes that have stayed, to tell who allocates them.
    pub fn has_caught(&self, sizes: &Range<u64>) -> bool {
        self.heap.has_caught(sizes)
    }

    /// How many samples are live, merged ones included, and the addresses that were dropped since the last call with no
    /// free seen.
    pub fn take_dropped_blocks(&mut self) -> (usize, Vec<u64>) {
        (self.heap.samples as usize, self.heap.take_forgotten())
    }

    /// How many samples from bursts were dropped as churn.
    pub fn dismissed_blocks(&self) -> u64 {
        self.heap.dismissed
    }

    /// How many sampled blocks turned out to be gone, though every free should have been seen.
    pub fn missed_frees(&self) -> u64 {
        self.heap.missed_frees
    }

    /// Charges the faults that no census has checked, and returns their bytes. Call it once, before the last interval.
    pub fn settle(&mut self, time: u64) -> u64 {
        self.heap.finish(&mut self.deltas, time);
        self.residency.settle(&mut self.deltas, &self.mappings)
    }

    /// What changed since the last interval, which ends at `time`.
    pub fn take_interval(&mut self, time: u64) -> Interval {
        let relative = |time: u64| time.saturating_sub(self.settings.start);
        let peak_time = self.heap.report_peak(&mut self.deltas).map(relative);
        let start = std::mem::replace(&mut self.interval_start, relative(time));
        let end = relative(time);
        Interval { process: 0, start, end, changes: self.deltas.take_changes(), peak_time }
    }

    /// The parts of `range` that were mapped during the recording, with who did so.
    pub fn mapped_by(&self, range: &AddrRange) -> impl Iterator<Item = (AddrRange, Origin)> + use<'_> {
        let pieces = self.mappings.committed.ranges.within(range).filter(|(_, charge)| charge.born > 0);
        pieces.map(|(piece, charge)| (piece, charge.origin))
    }

    /// The present value of a metric, over all stacks.
    pub fn total(&self, metric: Metric) -> i64 {
        self.deltas.total(metric)
    }

    /// How many entries did not fit the model's tables.
    pub fn overflowed(&self) -> u64 {
        self.residency.overflowed + self.unused_scans
    }
}
