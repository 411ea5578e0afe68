//! Makes a recording of a part of a history.

use memsampler_facts::SECOND;

use super::prune::Pruner;
use super::{History, Mark, has_level};
use crate::schema::{Collection, Event, FinalizerRun, Header, Interval, Ledger, Process, Quality, Timeline};
use crate::{ProcessRecord, Recording, Tables};

/// Adds `more`, with its times counted from `start`.
pub(super) fn append(timeline: &mut Timeline, more: &Timeline, start: u64) {
    let shift = |time: u64| time.saturating_sub(start);
    let collection = |gc: &Collection| Collection { start: shift(gc.start), end: shift(gc.end), ..gc.clone() };
    let run = |run: &FinalizerRun| FinalizerRun { time: shift(run.time), ..Clone::clone(run) };
    let event = |event: &Event| {
        // A span may have begun in an earlier window.
        let duration = event.duration.map(|length| length.saturating_sub(start.saturating_sub(event.time)));
        let is_partial = event.is_partial || duration != event.duration;
        Event { time: shift(event.time), duration, is_partial, ..event.clone() }
    };
    timeline.events.extend(more.events.iter().map(event));
    timeline.collections.extend(more.collections.iter().map(collection));
    timeline.finalizer_runs.extend(more.finalizer_runs.iter().map(run));
}

fn shifted(interval: &Interval, process: u32, start: u64) -> Interval {
    let mut changes = interval.changes.clone();
    for changes in &mut changes {
        let earliest = u32::from(!has_level(changes.metric));
        changes.born.iter_mut().for_each(|born| *born = born.saturating_sub((start / SECOND) as u32).max(earliest));
    }
    let [from, end] = [interval.start, interval.end].map(|time| time.saturating_sub(start));
    let peak_time = interval.peak_time.map(|time| time.saturating_sub(start));
    Interval { process, start: from, end, changes, peak_time }
}

impl History {
    /// The recording between two marks, with only the tables that it uses. It starts later if `from` is no longer kept.
    pub fn window(&self, from: Mark, to: Mark) -> Recording {
        let start = from.time.max(self.start.time).min(to.time) / SECOND * SECOND;
        let process = self.process.id;
        let mut base = self.base.clone();
        self.steps_between(Mark::default(), from).for_each(|step| base.fold(step));

        let mut record = ProcessRecord {
            process: Process {
                age: self.process.age.saturating_add(start),
                exited: self.process.exited.map(|time| time.saturating_sub(start)),
                ..self.process.clone()
            },
            intervals: vec![Interval { process, changes: base.levels.changes(), ..Interval::default() }],
            ledgers: self.ledgers_between(start, to.time),
            quality: Quality { process, ..self.quality.clone() },
            ..ProcessRecord::default()
        };
        record.quality.warnings.extend(base.has_gaps.then(|| Quality::EARLIER_GAPS.to_owned()));
        record.timeline.events.extend(base.coverage.map(|name| Event { name, ..Event::default() }));
        for step in self.steps_between(from, to) {
            record.intervals.push(shifted(&step.interval, process, start));
            append(&mut record.timeline, &step.timeline, start);
        }

        let mut pruner = Pruner::new(&self.tables);
        pruner.renumber(&mut record);
        let mut tables = Tables::default();
        let damage = tables.extend(pruner.definitions).err().map(str::to_owned);
        let header = Header { wall_clock: self.header.wall_clock.saturating_add(start), ..self.header.clone() };
        Recording { header, tables, processes: [(process, record)].into(), duration: to.time - start, damage }
    }

    fn ledgers_between(&self, start: u64, end: u64) -> Vec<Ledger> {
        let until = |time| self.ledgers.partition_point(|ledger| ledger.time <= time);
        let ledgers = self.ledgers.get(until(start).saturating_sub(1)..until(end)).unwrap_or_default();
        ledgers.iter().map(|ledger| Ledger { time: ledger.time.saturating_sub(start), ..ledger.clone() }).collect()
    }
}
