//! Puts the facts about a live process in order, and enters them in its journal.

mod progress;
mod readings;
mod stacks;

use std::sync::Arc;
use std::time::SystemTime;

use memsampler_capture::{Coverage, FollowOptions, Hook, Notice};
use memsampler_census::{HugePages, Reading, allocator_settings};
use memsampler_facts::runtime::RuntimeFact;
use memsampler_facts::{Change, MILLISECOND, SECOND};
use memsampler_model::{Origin, Settings, TimeQueue};
use memsampler_process::{OomWatch, Process, now};
use memsampler_recording::Chunk;
use memsampler_recording::schema::{self, Event, Header, Label, Ledger};

use crate::collector::{Batch, Unwound};
use crate::finalizer::Look;
use crate::heap::Outcome;
use crate::journal::Journal;
use crate::managed::Managed;
use crate::origins;
use crate::{Options, Sink, own_memory, runtime_facts};
pub use progress::Progress;

/// A survey is applied this long after its end, when every call whose effect it saw has returned.
const SURVEY_LAG: u64 = 20 * MILLISECOND;
const LONG_SILENCE: u64 = 10 * SECOND;

enum Fact {
    Change(Change, Option<Unwound>),
    Reading(Box<Reading>),
    Runtime(RuntimeFact),
    Coverage(Coverage),
    Finalizer(Look),
}

pub(crate) struct Pipeline {
    process: Arc<Process>,
    oom_watch: OomWatch,
    follow: FollowOptions,
    header: Header,
    pub(crate) journal: Journal,
    last_exec: u64,
    queue: TimeQueue<Fact>,
    pub(crate) applied_until: u64,
    /// The latest ledger while it is too soon after the one before to be written, and the time of that one.
    unwritten_ledger: Option<Ledger>,
    ledger_time: u64,
    is_finalizer_idle: bool,
    bursting: bool,
    /// Whether the user has been told of the providers that are silent.
    has_told_of_silence: bool,
}

impl Pipeline {
    pub(crate) fn new(process: &Arc<Process>, options: &Options) -> Self {
        let custom = options.follow.custom.iter().map(|function| ("--alloc-fn".to_owned(), function.to_string()));
        let settings = allocator_settings(process).into_iter().chain(custom);
        let description = schema::Process {
            pid: process.pid(),
            comm: process.comm().unwrap_or_default(),
            age: process.age().unwrap_or_default().as_nanos() as u64,
            settings: settings.map(|(key, value)| Label::new(key, value)).collect(),
            ..schema::Process::default()
        };
        let header = options.header();
        let mut journal = Journal::new(description, Managed::of(process, header.event_providers.clone()));
        journal.quality.children = process.count_children() as u64;
        Self {
            process: process.clone(),
            oom_watch: OomWatch::start(process),
            follow: options.follow,
            header,
            journal,
            last_exec: 0,
            queue: TimeQueue::default(),
            applied_until: 0,
            unwritten_ledger: None,
            ledger_time: 0,
            is_finalizer_idle: false,
            bursting: false,
            has_told_of_silence: false,
        }
    }

    /// For a recording of one moment, for which nothing is hooked.
    pub(crate) fn of_this_moment(process: &Arc<Process>) -> anyhow::Result<Self> {
        memsampler_capture::check_privileges()?;
        memsampler_capture::check_target(process)?;
        own_memory::check(process, own_memory::FOR_A_CENSUS, "run it from outside that cgroup")?;
        let follow = FollowOptions { lifetimes: true, ..FollowOptions::default() };
        let mut pipeline = Self::new(process, &Options { follow, ..Options::default() });
        pipeline.header.is_snapshot = true;
        pipeline.begin(now());
        Ok(pipeline)
    }

    /// Starts the recording's clock.
    pub(crate) fn begin(&mut self, start: u64) {
        let HugePages { size: huge_page, by_default: huge_by_default } = HugePages::read();
        self.journal.begin(Settings { start, page: memsampler_process::page_size(), huge_page, huge_by_default });
        self.header.wall_clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    }

    /// Writes the header, and what was there before.
    pub(crate) fn start_from(&mut self, first: Option<Reading>, sink: &mut impl Sink) {
        sink.chunk(Chunk::Header(self.header.clone()));
        if let Some(first) = first {
            self.journal.model.start_from(&first.survey, |area, source| self.journal.origins.of_area(area, source));
            sink.chunk(Chunk::Ledger(Ledger { time: 0, ..self.ledger(&first) }));
        }
        self.journal.write_interval(self.journal.start, sink);
    }

    pub(crate) fn add_batch(&mut self, batch: Batch) {
        self.journal.managed.add_images(&batch.images);
        self.journal.origins.code.add_images(batch.images);
        batch.looks.into_iter().for_each(|look| self.queue.push(look.time, Fact::Finalizer(look)));
        for (time, change, caller) in batch.changes {
            if change == Change::Executed {
                self.last_exec = time;
                self.journal.spans.history.end_at(time);
                self.journal.description.comm =
                    caller.as_ref().map(|caller| origins::thread_name(&caller.thread_name)).unwrap_or_default();
            }
            self.queue.push(time, Fact::Change(change, caller));
        }
    }

    pub(crate) fn add_reading(&mut self, reading: Box<Reading>) {
        self.queue.push(reading.finished + SURVEY_LAG, Fact::Reading(reading));
    }

    pub(crate) fn add_notice(&mut self, notice: Notice, sink: &mut impl Sink) {
        match notice {
            Notice::Coverage(time, coverage) => self.queue.push(time, Fact::Coverage(coverage)),
            Notice::Warning(message) => self.journal.warn(message, sink),
            Notice::Overrun(Hook::Mappings) => sink.warning(
                "the hooks on system calls cost more than the overhead budget, so mapping calls are now watched in short \
                 bursts; the totals stay right",
            ),
            Notice::Overrun(Hook::PageFaults) => sink.warning(
                "page faults come too fast for the overhead budget, so they are now watched in short bursts; the totals \
                 stay right",
            ),
            Notice::Overrun(Hook::Malloc) => {
                self.bursting = true;
                sink.warning("malloc is too busy for the overhead budget, so its probes now run in short bursts");
            }
        }
    }

    pub(crate) fn add_runtime_facts(&mut self, facts: Vec<RuntimeFact>, sink: &mut impl Sink) {
        for fact in facts {
            // What a new program's runtime says must not be wiped out by the exec that is still in the queue.
            match runtime_facts::time_of(&fact).max(self.last_exec) {
                // The samples in the queue look their spans up by time.
                _ if matches!(fact, RuntimeFact::Spans(_)) => self.journal.apply_runtime_fact(fact, sink),
                time if self.journal.start > 0 && time > self.journal.start => {
                    let bytes = fact.weight();
                    self.queue.push_holding(time, Fact::Runtime(fact), bytes)
                }
                // The sessions are open a moment before the recording begins.
                _ if matches!(fact, RuntimeFact::Allocated(_) | RuntimeFact::Raised(_)) => {}
                _ => self.journal.apply_runtime_fact(fact, sink),
            }
        }
    }

    /// Applies every fact up to `time`, or as far as the program's spans are known.
    pub(crate) fn advance(&mut self, time: u64, sink: &mut impl Sink) {
        let time = self.journal.spans.hold_back(time);
        while let Some((at, fact)) = self.queue.pop_until(time) {
            self.journal.pass_time(at, sink);
            self.apply(at, fact, sink);
        }
        self.applied_until = self.applied_until.max(time);
        self.journal.pass_time(time, sink);
        if self.journal.relative(time) > LONG_SILENCE && !std::mem::replace(&mut self.has_told_of_silence, true) {
            // It is not kept in the recording, since the events may yet come.
            self.journal.managed.silences().for_each(|warning| sink.warning(&warning));
        }
    }

    fn apply(&mut self, time: u64, fact: Fact, sink: &mut impl Sink) {
        match fact {
            Fact::Runtime(fact) => self.journal.apply_runtime_fact(fact, sink),
            Fact::Reading(reading) => self.apply_reading(*reading, sink),
            Fact::Finalizer(look) => self.apply_look(&look),
            Fact::Coverage(Coverage::Full) => self.journal.mark(time, Event::MALLOC_WATCHED),
            Fact::Coverage(Coverage::FreesOnly) => self.journal.mark(time, Event::MALLOC_DRAINING),
            Fact::Coverage(Coverage::None) => {
                self.journal.model.apply(time, &Change::Unwatched, Origin::default());
                self.journal.mark(time, Event::MALLOC_UNWATCHED);
            }
            Fact::Change(Change::Exited { oom_killed }, _) => {
                self.journal.description.exited = Some(self.journal.relative(time));
                self.journal.description.oom_killed = oom_killed;
            }
            Fact::Change(change, caller) => {
                if change == Change::Executed {
                    self.journal.origins.code.unload_all();
                    self.journal.kept_for_us = 0;
                    (self.journal.description.runtime, self.journal.description.has_gc_events) = Default::default();
                    self.journal.mark(time, Event::EXEC);
                }
                self.journal.origins.code.follow(time, &change);
                let caller = caller.filter(|_| change != Change::Executed);
                if matches!(change, Change::Allocated { .. }) && caller.as_ref().is_some_and(origins::is_diagnostics) {
                    // What the runtime allocates for memsampler is in no malloc metric.
                    return;
                }
                let origin = caller.map(|caller| self.origin(time, &change, &caller, sink));
                if self.follow.lifetimes {
                    self.journal.model.apply(time, &change, origin.unwrap_or_default());
                }
            }
        }
    }

    pub(crate) fn add_outcomes(&mut self, outcomes: Vec<Outcome>, sink: &mut impl Sink) {
        for outcome in outcomes {
            match outcome {
                Outcome::Message(message) => sink.message(&message),
                Outcome::Warning(message) => self.journal.warn(message, sink),
                Outcome::Snapshot(snapshot) => self.journal.add_snapshot(&snapshot, sink),
            }
        }
    }

    /// An exit during the attach sends no event, and a full ring drops one.
    fn note_silent_exit(&mut self, end: u64) {
        let was_oom_killed = self.oom_watch.was_killed(&self.process);
        if was_oom_killed || (self.journal.quality.samples == 0 && self.process.has_exited()) {
            self.journal.description.exited = Some(self.journal.relative(end));
            self.journal.description.oom_killed = was_oom_killed;
        }
    }

    /// Ends the recording at `end`, or at the process's exit. `last` is a census that finished just before `end`.
    pub(crate) fn finish(&mut self, end: u64, last: Option<Reading>, sink: &mut impl Sink) {
        if let Some(last) = last {
            self.queue.push(end, Fact::Reading(Box::new(last)));
        }
        self.journal.spans.history.end_at(end);
        self.advance(end, sink);
        if self.journal.description.exited.is_none() {
            self.note_silent_exit(end);
        }
        let end = self.journal.description.exited.map_or(end, |exited| self.journal.start + exited);
        self.unwritten_ledger.take().into_iter().for_each(|ledger| sink.chunk(Chunk::Ledger(ledger)));
        for warning in self.journal.managed.silences() {
            if !self.has_told_of_silence {
                sink.warning(&warning);
            }
            self.journal.quality.warnings.push(warning);
        }
        self.journal.end(end, sink);
    }
}
