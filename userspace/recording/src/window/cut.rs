//! Makes a recording of a part of a history.

use memsampler_facts::SECOND;

use super::history::{History, Mark, append, has_level};
use super::prune::{Pruner, Renumbering};
use crate::read::{ProcessRecord, Recording};
use crate::schema::{Contents, Event, Header, Interval, Ledger, Process, Quality};
use crate::tables::Tables;

fn shifted(interval: &Interval, process: u32, start: u64) -> Interval {
    let mut changes = interval.changes.clone();
    for changes in &mut changes {
        let earliest = u32::from(!has_level(changes.metric));
        for born in &mut changes.born {
            *born = born.saturating_sub((start / SECOND) as u32).max(earliest);
        }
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
        for step in self.steps_between(Mark::default(), from) {
            base.fold(step);
        }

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
            let shifted = |look: &Contents| Contents { time: look.time.saturating_sub(start), ..look.clone() };
            // A look that began before the history does would seem later than it was.
            record.contents.extend(step.looks.iter().filter(|look| look.time >= self.start.time).map(shifted));
        }

        let mut pruner = Pruner::new(&self.tables);
        pruner.renumber(&mut record);
        let mut tables = Tables::default();
        let damage = tables.extend(pruner.definitions).err().map(str::to_owned);
        let header = Header { wall_clock: self.header.wall_clock.saturating_add(start), ..self.header.clone() };
        let processes = [(process, record)].into();
        Recording { header, tables, processes, duration: to.time - start, damage, ..Recording::default() }
    }

    fn ledgers_between(&self, start: u64, end: u64) -> Vec<Ledger> {
        let until = |time| self.ledgers.partition_point(|ledger| ledger.time <= time);
        let ledgers = self.ledgers.get(until(start).saturating_sub(1)..until(end)).unwrap_or_default();
        ledgers.iter().map(|ledger| Ledger { time: ledger.time.saturating_sub(start), ..ledger.clone() }).collect()
    }
}
