//! The bounded history of one process's chunks.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use memsampler_facts::SECOND;

use super::looks::most_dispensable;
use super::sums::{self, Sums, merge};
use crate::chunk::Chunk;
use crate::schema::{
    Collection, Contents, Event, FinalizerRun, Header, Interval, Ledger, Metric, Process, Quality, Timeline,
};
use crate::tables::Tables;

/// The limit on the rows that are kept, which take about 3 MB. A process that makes more within the kept time has a
/// shorter history.
const MAX_ROWS: usize = 1 << 16;
/// An entry of the timeline, a ledger or an interval takes about as much memory as this many rows.
const ROWS_PER_RECORD: usize = 8;
/// A look has up to a few thousand rows. This many show the shape of any growth.
const MAX_LOOKS: usize = 8;
/// Ledgers older than this are thinned.
const RECENT: u64 = 60 * SECOND;
/// The old part of a history is thinned to about this many ledgers, and past `MAX_ROWS` also to this many intervals.
const STEPS: u64 = 60;

/// Whether a metric's sum is a level, as opposed to a count of what happened.
pub(super) fn has_level(metric: i32) -> bool {
    use Metric::*;
    matches!(Metric::try_from(metric), Ok(Reserved | Committed | Resident | MallocLive | MallocPeak))
}

/// Where one window ends and the next begins. The default is the start.
///
/// A mark counts chunks as well as time, so that a chunk which arrives late is still in exactly one window.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Mark {
    /// Nanoseconds from the start of the whole recording.
    pub time: u64,
    steps: u64,
}

/// An interval, and the timeline and the looks that came with it.
#[derive(Default)]
pub(super) struct Step {
    number: u64,
    pub(super) interval: Interval,
    pub(super) timeline: Timeline,
    pub(super) looks: Vec<Contents>,
}

impl Step {
    fn weight(&self) -> usize {
        let Timeline { events, collections, finalizer_runs, .. } = &self.timeline;
        let rows: usize = self.interval.changes.iter().map(sums::rows).sum();
        rows + (1 + events.len() + collections.len() + finalizer_runs.len()) * ROWS_PER_RECORD
    }
}

/// The sum of the steps before some mark, which themselves are no longer kept.
#[derive(Clone, Default)]
pub(super) struct Base {
    pub(super) levels: Sums,
    /// The name of the latest event that says how malloc is watched.
    pub(super) coverage: Option<String>,
    pub(super) has_gaps: bool,
}

impl Base {
    pub(super) fn fold(&mut self, step: &Step) {
        for changes in step.interval.changes.iter().filter(|changes| has_level(changes.metric)) {
            self.levels.add(changes, |_| 0);
        }
        for event in step.timeline.events.iter().filter(|event| event.is_coverage()) {
            self.has_gaps |= self.coverage.is_some() && event.name == Event::MALLOC_UNWATCHED;
            self.coverage = Some(event.name.clone());
        }
    }
}

impl Event {
    /// Whether it says how malloc is watched from here on.
    pub fn is_coverage(&self) -> bool {
        let names = [Self::MALLOC_WATCHED, Self::MALLOC_DRAINING, Self::MALLOC_UNWATCHED];
        self.provider.is_empty() && names.contains(&self.name.as_str())
    }
}

/// A recording of one process that does not grow with time, as long as [`History::trim`] is called.
#[derive(Default)]
pub struct History {
    pub(super) header: Header,
    pub(super) tables: Tables,
    pub(super) process: Process,
    pub(super) quality: Quality,
    pub(super) base: Base,
    /// Where the base ends.
    pub(super) start: Mark,
    steps: VecDeque<Step>,
    weight: usize,
    pub(super) ledgers: Vec<Ledger>,
    end: Mark,
    /// Steps before this number may be in a window already, so nothing is added to them.
    sealed: u64,
}

impl History {
    /// Adds the next chunk. Snapshots of the managed heap are not kept.
    pub fn add(&mut self, chunk: Chunk) -> Result<(), &'static str> {
        match chunk {
            Chunk::Header(header) => self.header = header,
            Chunk::Definitions(definitions) => self.tables.extend(definitions)?,
            Chunk::Process(process) => self.process = process,
            Chunk::Quality(quality) => self.quality = quality,
            Chunk::Ledger(ledger) => self.ledgers.push(ledger),
            Chunk::End(end) => self.end.time = self.end.time.max(end.time),
            Chunk::Interval(interval) => self.push(Step { interval, ..Step::default() }),
            Chunk::Timeline(timeline) => {
                let is_open = |step: &Step| step.number >= self.sealed && step.timeline == Timeline::default();
                match self.steps.back_mut().filter(|step| is_open(step)) {
                    Some(step) => {
                        self.weight -= step.weight();
                        step.timeline = timeline;
                        self.weight += step.weight();
                    }
                    None => self.push(Step { timeline, ..self.empty_step() }),
                }
            }
            Chunk::Contents(look) => self.push(Step { looks: vec![look], ..self.empty_step() }),
            Chunk::HeapSnapshot(_) | Chunk::Profile(_) | Chunk::Member(..) => {}
        }
        Ok(())
    }

    fn empty_step(&self) -> Step {
        Step {
            interval: Interval { start: self.end.time, end: self.end.time, ..Interval::default() },
            ..Step::default()
        }
    }

    fn push(&mut self, step: Step) {
        self.weight += step.weight();
        let number = self.end.steps;
        self.end = Mark { time: self.end.time.max(step.interval.end), steps: number + 1 };
        self.steps.push_back(Step { number, ..step });
    }

    /// Returns the process that it describes.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Whether it has defined this many stacks since its start, whether or not they are still in use.
    pub fn has_stacks(&self, count: u32) -> bool {
        self.tables.stack_node(count).is_some()
    }

    /// Returns a mark after everything that has been added. Its time is at least `time`, rounded down to a second.
    pub fn mark(&mut self, time: u64) -> Mark {
        self.end.time = self.end.time.max(time / SECOND * SECOND);
        self.sealed = self.end.steps;
        self.end
    }

    pub(super) fn steps_between(&self, from: Mark, to: Mark) -> impl Iterator<Item = &Step> {
        let index = |mark: Mark| self.steps.partition_point(|step| step.number < mark.steps);
        self.steps.range(index(from)..index(to).max(index(from)))
    }

    /// How much happened since `from`: the bytes that came or went in any metric but `reserved`, a page for each
    /// CPU sample or event, and the bytes that a look has found.
    pub fn movement(&self, from: Mark) -> u64 {
        let changes = self.steps_between(from, self.end).flat_map(|step| &step.interval.changes);
        let amounts = changes.flat_map(|changes| {
            let unit = match Metric::try_from(changes.metric) {
                Ok(Metric::Reserved | Metric::MallocPeak) => 0,
                Ok(Metric::Cpu | Metric::Events) => 4096,
                _ => 1,
            };
            changes.values.iter().map(move |value| value.unsigned_abs().saturating_mul(unit))
        });
        let looks = self.steps_between(from, self.end).flat_map(|step| &step.looks);
        amounts.chain(looks.flat_map(|look| &look.rows).map(|row| row.bytes)).fold(0, u64::saturating_add)
    }

    /// Whether it is far over its size limit, so that a window should be cut early.
    pub fn is_full(&self) -> bool {
        self.weight + self.ledgers.len() * ROWS_PER_RECORD > 2 * MAX_ROWS
    }

    /// Drops what is more than `keep` nanoseconds old or exceeds the size limit, but nothing after `needed`.
    pub fn trim(&mut self, keep: u64, needed: Mark) {
        let stride = (keep / STEPS).max(1);
        if self.weight > MAX_ROWS {
            self.coarsen(stride, needed);
        }
        let oldest = self.end.time.saturating_sub(keep).min(needed.time) / SECOND * SECOND;
        let can_drop =
            |step: &Step, weight| step.number < needed.steps && (step.interval.end <= oldest || weight > MAX_ROWS);
        while self.steps.front().is_some_and(|step| can_drop(step, self.weight)) {
            let Some(step) = self.steps.pop_front() else { break };
            self.weight -= step.weight();
            self.base.fold(&step);
            self.start = Mark { time: self.start.time.max(step.interval.end), steps: step.number + 1 };
        }
        self.start.time = self.start.time.max(oldest);
        self.thin_looks(needed);

        // Keep the last ledger before the start, because a window begins with it.
        let before = self.ledgers.partition_point(|ledger| ledger.time <= self.start.time);
        self.ledgers.drain(..before.saturating_sub(1));
        let recent = self.ledgers.partition_point(|ledger| ledger.time + RECENT <= needed.time);
        let latest = self.ledgers.split_off(recent.saturating_sub(1));
        self.ledgers.dedup_by_key(|ledger| ledger.time / stride);
        self.ledgers.extend(latest);
    }

    /// Leaves at most [`MAX_LOOKS`] before `until`.
    fn thin_looks(&mut self, until: Mark) {
        let looks = self.steps_between(Mark::default(), until).flat_map(|step| &step.looks);
        let mut times: Vec<u64> = looks.map(|look| look.time).collect();
        while times.len() > MAX_LOOKS
            && let Some(index) = most_dispensable(&times)
        {
            let dropped = times.remove(index);
            self.steps.iter_mut().for_each(|step| step.looks.retain(|look| look.time != dropped));
        }
    }

    /// Merges the steps before `until` that end within the same `stride`.
    fn coarsen(&mut self, stride: u64, until: Mark) {
        let joins = |one: &Step, next: &Step| {
            next.number < until.steps && one.interval.end.div_ceil(stride) == next.interval.end.div_ceil(stride)
        };
        let join = |run: &mut [Step]| {
            let mut intervals: Vec<_> = run.iter_mut().map(|step| std::mem::take(&mut step.interval)).collect();
            // A metric that only counts is never released, so its birth times can be merged too.
            let born = (intervals.first()?.start / SECOND) as u32 + 1;
            let counts = intervals.iter_mut().flat_map(|interval| &mut interval.changes);
            for changes in counts.filter(|changes| !has_level(changes.metric)) {
                changes.born.fill(born);
            }
            let mut timeline = Timeline::default();
            for step in run.iter() {
                append(&mut timeline, &step.timeline, 0);
            }
            let looks = run.iter_mut().flat_map(|step| std::mem::take(&mut step.looks)).collect();
            Some(Step { number: run.last()?.number, interval: merge(&mut intervals)?, timeline, looks })
        };
        let old = self.steps.partition_point(|step| step.number < until.steps);
        let recent = self.steps.split_off(old);
        self.steps = self.steps.make_contiguous().chunk_by_mut(joins).filter_map(join).chain(recent).collect();
        self.weight = self.steps.iter().map(Step::weight).sum();
    }
}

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
