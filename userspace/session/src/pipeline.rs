//! Puts one process's facts in order, names them, folds them, and cuts the result into chunks.

use std::sync::Arc;
use std::time::SystemTime;

use memsampler_allocators::glibc::heap::{BlockProbe, BlockState};
use memsampler_capture::{Capture, Coverage, FollowOptions, Losses, MallocMode, Notice};
use memsampler_census::{HugePages, Reading, allocator_settings};
use memsampler_facts::runtime::RuntimeFact;
use memsampler_facts::{Change, MILLISECOND, SECOND, Span};
use memsampler_model::{Model, Origin, Settings, TimeQueue};
use memsampler_process::{Process, now};
use memsampler_recording::Chunk;
use memsampler_recording::schema::{self, End, Event, Header, Label, Ledger, Metric, Owner, Quality, Timeline};

use crate::collector::{Batch, Unwound};
use crate::finalizer::Look;
use crate::origins::{self, Origins};
use crate::{Options, Sink, TracedCall};

const PROCESS_ID: u32 = 1;
/// A survey is applied this long after its end, when every call whose effect it saw has returned.
const SURVEY_LAG: u64 = 20 * MILLISECOND;
const LEDGER_SPACING: u64 = 450 * MILLISECOND;
const BLOCKS_PER_CHECK: usize = 200;
const MAX_WARNINGS: usize = 32;
const MAX_TIMELINE_ENTRIES: usize = 1 << 14;

/// The numbers for a progress line.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    /// Resident bytes now.
    pub resident: i64,
    /// Bytes from malloc that were seen and not freed.
    pub malloc_live: i64,
    /// Stacks taken.
    pub samples: u64,
    /// Events and stacks lost.
    pub lost: u64,
    /// Whether the malloc probes run in bursts.
    pub bursting: bool,
}

enum Fact {
    Change(Change, Option<Unwound>),
    Reading(Box<Reading>),
    Runtime(RuntimeFact),
    Coverage(Coverage),
    Finalizer(Look),
}

pub(crate) struct Pipeline {
    process: Arc<Process>,
    follow: FollowOptions,
    pub(crate) header: Header,
    description: schema::Process,
    written_description: schema::Process,
    start: u64,
    interval_end: u64,
    last_exec: u64,
    queue: TimeQueue<Fact>,
    origins: Origins,
    model: Model,
    timeline: Timeline,
    quality: Quality,
    written_quality: Quality,
    /// The latest ledger while it is too soon after the one before to be written, and the time of that one.
    unwritten_ledger: Option<Ledger>,
    ledger_time: u64,
    is_finalizer_idle: bool,
    bursting: bool,
    pub(crate) losses: Losses,
}

fn new_model(start: u64) -> Model {
    let HugePages { size: huge_page, by_default: huge_by_default } = HugePages::read();
    Model::new(Settings { start, page: memsampler_process::page_size(), huge_page, huge_by_default })
}

fn header(options: &Options) -> Header {
    let system = rustix::system::uname();
    let malloc_mode = match options.follow.malloc {
        MallocMode::Off => "off",
        MallocMode::Probe => "probe",
        MallocMode::Auto(_) => "auto",
        MallocMode::Shim => "shim",
    };
    Header {
        writer: concat!("memsampler ", env!("CARGO_PKG_VERSION")).to_owned(),
        labels: options.labels.clone(),
        host: system.nodename().to_string_lossy().into_owned(),
        kernel: system.release().to_string_lossy().into_owned(),
        malloc_mode: malloc_mode.to_owned(),
        sample_interval: options.follow.sample_interval,
        min_size: options.follow.min_size,
        cpu_period: if options.follow.cpu { Capture::CPU_PERIOD } else { 0 },
        ..Header::default()
    }
}

impl Pipeline {
    pub(crate) fn new(process: &Arc<Process>, options: &Options) -> Self {
        let description = schema::Process {
            id: PROCESS_ID,
            pid: process.pid(),
            comm: process.comm().unwrap_or_default(),
            age: process.age().unwrap_or_default().as_nanos() as u64,
            settings: allocator_settings(process).into_iter().map(|(key, value)| Label::new(key, value)).collect(),
            ..schema::Process::default()
        };
        Self {
            process: process.clone(),
            follow: options.follow,
            header: header(options),
            description,
            written_description: schema::Process::default(),
            start: 0,
            interval_end: 0,
            last_exec: 0,
            queue: TimeQueue::default(),
            origins: Origins::default(),
            model: new_model(0),
            timeline: Timeline::default(),
            quality: Quality::default(),
            written_quality: Quality::default(),
            unwritten_ledger: None,
            ledger_time: 0,
            is_finalizer_idle: false,
            bursting: false,
            losses: Losses::default(),
        }
    }

    /// Starts the recording's clock.
    pub(crate) fn begin(&mut self, start: u64) {
        (self.start, self.interval_end, self.model) = (start, start + SECOND, new_model(start));
        self.header.wall_clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    }

    /// Writes the header, and what was there before.
    pub(crate) fn start_from(&mut self, first: Option<Reading>, sink: &mut impl Sink) {
        sink.chunk(Chunk::Header(self.header.clone()));
        if let Some(first) = first {
            self.model.start_from(&first.survey, |area, source| self.origins.of_area(area, source));
            sink.chunk(Chunk::Ledger(Ledger { time: 0, ..self.ledger(&first) }));
        }
        self.write_interval(self.start, sink);
    }

    pub(crate) fn add_batch(&mut self, batch: Batch) {
        self.origins.code.add_images(batch.images);
        batch.looks.into_iter().for_each(|look| self.queue.push(look.time, Fact::Finalizer(look)));
        for (time, change, caller) in batch.changes {
            if change == Change::Executed {
                self.last_exec = time;
                self.description.comm =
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
            Notice::Warning(message) => self.warn(message, sink),
            Notice::Overrun => {
                self.bursting = true;
                sink.warning("malloc is too busy for the overhead budget, so its probes now run in short bursts");
            }
        }
    }

    pub(crate) fn add_runtime_facts(&mut self, facts: Vec<RuntimeFact>, sink: &mut impl Sink) {
        for fact in facts {
            let time = match &fact {
                RuntimeFact::CodeLoaded(code) => code.time,
                RuntimeFact::CodeUnloaded { time, .. } => *time,
                _ => 0,
            };
            // What a new program's runtime says must not be wiped out by the exec that is still in the queue.
            match time.max(self.last_exec) {
                time if self.start > 0 && time > self.start => self.queue.push(time, Fact::Runtime(fact)),
                _ => self.apply_runtime_fact(fact, sink),
            }
        }
    }

    fn warn(&mut self, message: String, sink: &mut impl Sink) {
        if self.quality.warnings.len() < MAX_WARNINGS && !self.quality.warnings.contains(&message) {
            sink.warning(&message);
            self.quality.warnings.push(message);
        }
    }

    /// Applies every fact up to `time`.
    pub(crate) fn advance(&mut self, time: u64, sink: &mut impl Sink) {
        while let Some((at, fact)) = self.queue.pop_until(time) {
            if self.description.exited.is_none() {
                self.close_intervals(at, sink);
            }
            self.apply(at, fact, sink);
        }
        if self.description.exited.is_none() {
            self.close_intervals(time, sink);
        }
    }

    fn close_intervals(&mut self, time: u64, sink: &mut impl Sink) {
        if time >= self.interval_end {
            self.write_interval(self.interval_end, sink);
            self.interval_end += ((time - self.interval_end) / SECOND + 1) * SECOND;
        }
    }

    fn apply(&mut self, time: u64, fact: Fact, sink: &mut impl Sink) {
        match fact {
            Fact::Runtime(fact) => self.apply_runtime_fact(fact, sink),
            Fact::Reading(reading) => self.apply_reading(*reading, sink),
            Fact::Finalizer(look) => self.apply_look(&look),
            Fact::Coverage(Coverage::Full) => self.mark(time, Event::MALLOC_WATCHED),
            Fact::Coverage(Coverage::FreesOnly) => self.mark(time, Event::MALLOC_DRAINING),
            Fact::Coverage(Coverage::None) => {
                self.model.apply(time, &Change::Unwatched, Origin::default());
                self.mark(time, Event::MALLOC_UNWATCHED);
            }
            Fact::Change(Change::Exited, _) => self.description.exited = Some(self.relative(time)),
            Fact::Change(change, caller) => {
                if change == Change::Executed {
                    self.origins.code.unload_all();
                    (self.description.runtime, self.description.has_gc_events) = Default::default();
                    self.mark(time, Event::EXEC);
                }
                let caller = caller.filter(|_| change != Change::Executed);
                let origin = caller.map(|caller| self.origin(time, &change, &caller, sink));
                if self.follow.lifetimes {
                    self.model.apply(time, &change, origin.unwrap_or_default());
                }
            }
        }
    }

    fn ledger(&self, reading: &Reading) -> Ledger {
        let with_stack = |span: &Span| {
            self.model.mapped_by(span).filter(|(_, by)| self.origins.is_call(*by)).map(|(part, _)| part).collect()
        };
        let (time, emitted_methods) = (self.relative(reading.survey.started), self.origins.code.emitted_methods());
        Ledger { process: PROCESS_ID, time, emitted_methods, ..reading.ledger(with_stack) }
    }

    fn apply_reading(&mut self, mut reading: Reading, sink: &mut impl Sink) {
        let mut ledger = Some(self.ledger(&reading));
        for area in reading.survey.areas.iter_mut().filter(|area| area.owner == Owner::Unknown) {
            if self.model.mapped_by(&area.span).any(|(_, by)| self.origins.is_call(by)) {
                area.owner = Owner::OtherMmap;
            }
        }
        self.model.reconcile(&reading.survey, |area, source| self.origins.of_area(area, source));
        if let Some(due) = ledger.take_if(|ledger| ledger.time >= self.ledger_time + LEDGER_SPACING) {
            self.ledger_time = due.time;
            if self.bursting || self.follow.malloc == MallocMode::Shim {
                self.check_blocks(&reading);
            }
            sink.chunk(Chunk::Ledger(due));
        }
        self.unwritten_ledger = ledger;
    }

    /// Where frees may go unseen, glibc's own headers tell of some. The news waits its turn behind any free that was seen.
    fn check_blocks(&mut self, reading: &Reading) {
        let Ok(probe) = BlockProbe::open(&self.process) else { return };
        for (address, size, born) in self.model.some_blocks(BLOCKS_PER_CHECK) {
            if reading.is_glibc_heap(address) && probe.state(address, size) == BlockState::Freed {
                self.queue.push(now(), Fact::Change(Change::Vanished { address, born }, None));
            }
        }
    }

    pub(crate) fn take_block_news(&mut self) -> (usize, Vec<u64>) {
        self.model.take_block_news()
    }

    fn apply_look(&mut self, look: &Look) {
        self.model.finalizer_thread = Some(look.tid);
        let Origins { symbolizer, code, .. } = &mut self.origins;
        let is_idle = !code.is_managed(&look.stack);
        // A broken stack without managed frames says nothing.
        if is_idle && (!look.stack.whole || self.is_finalizer_idle) {
            return;
        }
        self.is_finalizer_idle = is_idle;
        let stack = if is_idle { 0 } else { symbolizer.user_stack(code, 0, &look.stack, look.time) };
        let number =
            |key: &str, number: u64| Label { key: key.to_owned(), text: String::new(), number: Some(number as i64) };
        let fields = vec![number("runs", look.runs), number("asleep", look.is_asleep.into())];
        let (time, name) = (self.relative(look.time), Event::FINALIZER_SEEN.to_owned());
        self.timeline.events.push(Event { time, name, tid: look.tid, stack, fields, ..Event::default() });
    }

    fn origin(&mut self, time: u64, change: &Change, caller: &Unwound, sink: &mut impl Sink) -> Origin {
        let origin = self.origins.of_caller(caller, change, time, self.follow.min_size);
        if let Some(stack) = &caller.stack {
            self.quality.samples += 1;
            self.quality.truncated_stacks += u64::from(!stack.whole);
        }
        let Unwound { tid, function, bytes, .. } = *caller;
        if !self.follow.lifetimes && bytes >= self.follow.min_size {
            self.write_definitions(sink);
            let (time, thread_name) = (self.relative(time), origins::thread_name(&caller.thread_name));
            sink.call(TracedCall { time, tid, thread_name, function, bytes, stack: origin.stack });
        }
        origin
    }

    fn apply_runtime_fact(&mut self, fact: RuntimeFact, sink: &mut impl Sink) {
        let has_room = self.timeline.collections.len() + self.timeline.finalizer_runs.len() < MAX_TIMELINE_ENTRIES;
        match fact {
            RuntimeFact::CollectionsFollowed => self.description.has_gc_events = true,
            RuntimeFact::Identified(name) => self.description.runtime = name,
            RuntimeFact::CodeLoaded(code) => self.origins.code.load(&mut self.origins.symbolizer.catalog, code),
            RuntimeFact::CodeUnloaded { start, .. } => self.origins.code.unload(start),
            RuntimeFact::NamesComplete(complete) => self.origins.code.set_names_complete(complete),
            RuntimeFact::Collected(mut collection) if has_room => {
                (collection.start, collection.end) = (self.relative(collection.start), self.relative(collection.end));
                self.timeline.collections.push(collection);
            }
            RuntimeFact::Finalizers(mut run) if has_room => {
                run.time = self.relative(run.time);
                self.timeline.finalizer_runs.push(run);
            }
            RuntimeFact::Collected(_) | RuntimeFact::Finalizers(_) => self.quality.lost_runtime_events += 1,
            RuntimeFact::Setting(key, value) => {
                self.description.settings.retain(|setting| setting.key != key);
                self.description.settings.push(Label::new(key, value));
            }
            RuntimeFact::Lost(events) => self.quality.lost_runtime_events += events,
            RuntimeFact::Warning(message) => self.warn(message, sink),
        }
    }

    /// Zero for whatever came before the recording began.
    fn relative(&self, time: u64) -> u64 {
        if self.start == 0 { 0 } else { time.saturating_sub(self.start) }
    }

    fn mark(&mut self, time: u64, name: &str) {
        self.timeline.events.push(Event { time: self.relative(time), name: name.to_owned(), ..Event::default() });
    }

    fn write_definitions(&mut self, sink: &mut impl Sink) {
        if let Some(definitions) = self.origins.symbolizer.catalog.take_definitions() {
            sink.chunk(Chunk::Definitions(definitions));
        }
    }

    fn write_interval(&mut self, end: u64, sink: &mut impl Sink) {
        if self.description != self.written_description {
            self.written_description = self.description.clone();
            sink.chunk(Chunk::Process(self.description.clone()));
        }
        self.write_definitions(sink);
        sink.chunk(Chunk::Interval(schema::Interval { process: PROCESS_ID, ..self.model.take_interval(end) }));
        if self.timeline != Timeline::default() {
            sink.chunk(Chunk::Timeline(Timeline { process: PROCESS_ID, ..std::mem::take(&mut self.timeline) }));
        }
        let Losses { events: lost_events, stacks: lost_stacks, untracked_blocks, forks, probe_cost } = self.losses;
        let overflowed =
            self.model.overflowed() + self.origins.symbolizer.catalog.overflowed() + self.origins.code.overflowed();
        let counted = Quality {
            missed_frees: self.model.missed_frees(),
            dismissed_blocks: self.model.dismissed_blocks(),
            ..self.quality.clone()
        };
        let quality = Quality {
            process: PROCESS_ID,
            lost_events,
            lost_stacks,
            untracked_blocks,
            forks,
            probe_cost,
            overflowed,
            ..counted
        };
        if quality != self.written_quality {
            self.written_quality = quality.clone();
            sink.chunk(Chunk::Quality(quality));
        }
    }

    pub(crate) fn progress(&self) -> Progress {
        Progress {
            resident: self.model.total(Metric::Resident),
            malloc_live: self.model.total(Metric::MallocLive),
            samples: self.quality.samples,
            lost: self.losses.events + self.losses.stacks,
            bursting: self.bursting,
        }
    }

    /// Ends the recording at `end`, or at the process's exit. `last` is a census that finished just before `end`.
    pub(crate) fn finish(&mut self, end: u64, last: Option<Reading>, sink: &mut impl Sink) {
        if let Some(last) = last {
            self.queue.push(end, Fact::Reading(Box::new(last)));
        }
        self.advance(end, sink);
        // An exit during the attach sends no event.
        if self.quality.samples == 0 && self.process.has_exited() {
            self.description.exited = self.description.exited.or(Some(self.relative(end)));
        }
        let end = self.description.exited.map_or(end, |exited| self.start + exited);
        self.unwritten_ledger.take().into_iter().for_each(|ledger| sink.chunk(Chunk::Ledger(ledger)));
        self.quality.unchecked_resident = self.model.settle(end);
        self.write_interval(end, sink);
        sink.chunk(Chunk::End(End { time: self.relative(end) }));
    }
}
