//! Joins the windows of one process into one recording.
//!
//! A window's place is given by the age of its process, which no change of the clock can move. Windows may overlap, as
//! the one of an OOM kill does with those before it, and there may be times that none covers.

mod metrics;
mod tables;

use memsampler_facts::{SECOND, units};

use super::looks::most_dispensable;
use super::prune::Renumbering;
use crate::read::{ProcessRecord, Recording};
use crate::schema::{Collection, Contents, Event, FinalizerRun, Header, Ledger, Process, Quality, Timeline};
use metrics::JoinedMetrics;
use tables::CommonTables;

const MAX_LOOKS: usize = 32;
/// The limit on each of the events, collections and finalizer runs.
const MAX_ENTRIES: usize = 1 << 18;

/// Takes the windows of one process in the order of their start, and holds none of them.
pub struct Joiner {
    header: Header,
    tables: CommonTables,
    metrics: JoinedMetrics,
    /// All but its intervals.
    record: ProcessRecord,
    /// Nanoseconds between two ledgers.
    stride: u64,
    /// The process's age at the start of the first window, and of the latest.
    ages: Option<(u64, u64)>,
    end: u64,
    has_earlier_gaps: bool,
    uncovered: u64,
    later_attaches: u64,
    has_dropped_entries: bool,
}

/// Whether two windows come from one attach, given the process's age at their starts. They begin at whole seconds from
/// the attach, and the age at that is known to the nanosecond.
pub fn is_same_attach(age: u64, other_age: u64) -> bool {
    age % SECOND == other_age % SECOND
}

impl Joiner {
    /// The timeline gets one interval and one ledger for every `stride` nanoseconds, rounded up to whole seconds.
    pub fn new(stride: u64) -> Self {
        let seconds = stride.div_ceil(SECOND).clamp(1, u32::MAX.into());
        Self {
            header: Header::default(),
            tables: CommonTables::default(),
            metrics: JoinedMetrics::new(seconds),
            record: ProcessRecord::default(),
            stride: seconds * SECOND,
            ages: None,
            end: 0,
            has_earlier_gaps: false,
            uncovered: 0,
            later_attaches: 0,
            has_dropped_entries: false,
        }
    }

    /// Adds the part of `window` that no earlier one has covered.
    pub fn add(&mut self, mut window: Recording) -> Result<(), &'static str> {
        let (_, mut record) = window.processes.pop_first().ok_or("it has no process")?;
        let age = record.process.age;
        let is_first = self.ages.is_none();
        let (first_age, last_age) = self.ages.unwrap_or((age, age));
        let offset = u32::try_from(age.saturating_sub(first_age) / SECOND).map_err(|_| "its time is out of range")?;
        let start = u64::from(offset) * SECOND;
        self.tables.add(&window.tables)?.renumber(&mut record);
        self.ages = Some((first_age, age));
        if is_first {
            self.header = window.header;
            self.has_earlier_gaps = record.quality.has_earlier_gaps();
        } else {
            self.header.labels = window.header.labels;
        }

        // The nanoseconds at the window's start that the timeline has already.
        let overlap = Some(self.end.saturating_sub(start)).filter(|&overlap| overlap >= SECOND);
        if overlap.is_some_and(|overlap| overlap >= window.duration) {
            return Ok(());
        }
        let is_new_attach = !is_same_attach(age, last_age);
        if is_new_attach {
            self.note_new_attach();
        }
        let begins_anew = is_first || is_new_attach;
        let known = overlap.map_or(1, |overlap| record.intervals.partition_point(|interval| interval.end <= overlap));
        let (earlier, later) = record.intervals.split_at(known.min(record.intervals.len()));
        self.metrics.catch_up(earlier, start.max(self.end), if begins_anew { 0 } else { offset });
        later.iter().for_each(|interval| self.metrics.add_interval(interval, offset));

        let is_new = |time: u64| overlap.is_none_or(|overlap| time > overlap);
        // A window repeats the last ledger before it, at its start.
        let ledgers =
            record.ledgers.into_iter().filter(|ledger| is_new(ledger.time) && (ledger.time > 0 || begins_anew));
        ledgers.for_each(|ledger| self.add_ledger(Ledger { time: ledger.time.saturating_add(start), ..ledger }));
        for look in record.contents.into_iter().filter(|look| is_new(look.time)) {
            self.add_look(Contents { time: look.time.saturating_add(start), ..look });
        }
        self.add_timeline(record.timeline, start, is_new);
        let exited = record.process.exited.map(|time| time.saturating_add(start));
        self.record.process = Process { age: first_age, exited, ..record.process };
        self.record.quality = record.quality;
        self.uncovered = self.uncovered.saturating_add(start.saturating_sub(self.end));
        self.end = self.end.max(start.saturating_add(window.duration));
        Ok(())
    }

    /// No free was seen between the two attaches.
    fn note_new_attach(&mut self) {
        self.later_attaches += 1;
        let events = &mut self.record.timeline.events;
        if events.iter().any(Event::is_coverage) {
            events.push(Event { time: self.end, name: Event::MALLOC_UNWATCHED.to_owned(), ..Event::default() });
        }
    }

    /// The first ledger stays, and of the others the last in each stride.
    fn add_ledger(&mut self, ledger: Ledger) {
        match &mut self.record.ledgers[..] {
            [.., last] if last.time > ledger.time => {}
            [_, .., last] if last.time / self.stride == ledger.time / self.stride => *last = ledger,
            _ => self.record.ledgers.push(ledger),
        }
    }

    fn add_look(&mut self, look: Contents) {
        let looks = &mut self.record.contents;
        looks.push(look);
        let times: Vec<u64> = looks.iter().map(|look| look.time).collect();
        if let Some(index) = most_dispensable(&times).filter(|_| times.len() > MAX_LOOKS) {
            looks.remove(index);
        }
    }

    fn add_timeline(&mut self, more: Timeline, start: u64, is_new: impl Fn(u64) -> bool) {
        let shift = |time: u64| time.saturating_add(start);
        let events = more.events.into_iter().filter(|event| is_new(event.time));
        let events = events.map(|event| Event { time: shift(event.time), ..event });
        let collections = more.collections.into_iter().filter(|gc| is_new(gc.end));
        let collections = collections.map(|gc| Collection { start: shift(gc.start), end: shift(gc.end), ..gc });
        let runs = more.finalizer_runs.into_iter().filter(|run| is_new(run.time));
        let runs = runs.map(|run| FinalizerRun { time: shift(run.time), ..run });
        let timeline = &mut self.record.timeline;
        self.has_dropped_entries |= extend_bounded(&mut timeline.events, events);
        self.has_dropped_entries |= extend_bounded(&mut timeline.collections, collections);
        self.has_dropped_entries |= extend_bounded(&mut timeline.finalizer_runs, runs);
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = self.record.quality.warnings.clone();
        warnings.retain(|warning| self.has_earlier_gaps || warning != Quality::EARLIER_GAPS);
        if self.uncovered >= 2 * SECOND {
            let time = units::time(self.uncovered);
            warnings.push(format!("no file covers {time} of this time: the process was quiet, or files are missing"));
        }
        if self.later_attaches > 0 {
            let times = units::plural(self.later_attaches, "time");
            warnings.push(format!(
                "the agent attached anew {times}, so older memory has lost its stacks, and losses count from then"
            ));
        }
        if self.has_dropped_entries {
            warnings.push("the earliest events and collections are left out, since there are too many".to_owned());
        }
        warnings
    }

    /// The whole timeline, which has no process if no window was added.
    pub fn finish(self) -> Recording {
        let id = self.record.process.id;
        let quality = Quality { warnings: self.warnings(), ..self.record.quality };
        let record = ProcessRecord { intervals: self.metrics.finish(id), quality, ..self.record };
        let processes = self.ages.map(|_| (id, record)).into_iter().collect();
        Recording {
            header: self.header,
            tables: self.tables.tables,
            processes,
            duration: self.end,
            ..Recording::default()
        }
    }
}

/// Says whether the older half had to go.
fn extend_bounded<T>(entries: &mut Vec<T>, more: impl Iterator<Item = T>) -> bool {
    entries.extend(more);
    let is_full = entries.len() > MAX_ENTRIES;
    if is_full {
        entries.drain(..entries.len() - MAX_ENTRIES / 2);
    }
    is_full
}
