//! Puts the inputs of a live process in order of time, and enters them in its recording.

pub(crate) mod progress;
mod readings;
mod stacks;

use std::sync::Arc;
use std::time::SystemTime;

use memsampler_allocators::heaps::environment_settings;
use memsampler_capture::{Coverage, FollowOptions, Hook, MallocMode, Notice};
use memsampler_census::{HugePages, Reading};
use memsampler_facts::contents::Sample;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_facts::{Change, MILLISECOND, SECOND};
use memsampler_model::{Origin, Settings, TimeQueue};
use memsampler_process::{OomCounter, Process};
use memsampler_recording::Chunk;
use memsampler_recording::schema::{self, Event, Header, Label, Ledger};
use memsampler_runtimes::detect::is_runtime_library;
use memsampler_unwind::Image;

use super::builder::RecordingBuilder;
use super::runtime_stacks::RuntimeStacks;
use super::sizes::Sizes;
use super::{origins, runtime_facts};
use crate::footprint::Footprint;
use crate::holder_watch::{CounterWrite, HolderWatch};
use crate::ingest::input::{Input, UnwoundCaller};
use crate::options::Options;
use crate::pace::Pace;
use crate::request::{Request, Requests};
use crate::sink::Sink;

/// A census is applied this long after its end, when every call whose effect it saw has returned.
const CENSUS_LAG: u64 = 20 * MILLISECOND;
/// The user is told of an event source that has sent nothing for this long.
const LONG_SILENCE: u64 = 10 * SECOND;

pub(crate) struct Pipeline {
    process: Arc<Process>,
    oom_counter: OomCounter,
    follow: FollowOptions,
    max_live_samples: Option<usize>,
    pub(crate) header: Header,
    pub(crate) builder: RecordingBuilder,
    pub(crate) requests: Requests,
    pub(crate) holder_watch: HolderWatch,
    queue: TimeQueue<Input>,
    applied_until: u64,
    last_exec: u64,
    /// Whether the present program has made executable memory, as a JIT compiler does.
    has_made_code: bool,
    /// The latest ledger, while it is too soon after the last written one to be written too.
    unwritten_ledger: Option<Ledger>,
    last_ledger_time: u64,
    /// As of the latest census.
    pub(crate) footprint: Footprint,
    pub(crate) sizes: Sizes,
    is_finalizer_idle: bool,
    is_malloc_in_bursts: bool,
    has_warned_of_silence: bool,
    /// Whether events stopped coming before the end, which counts as a loss.
    has_ended_early: bool,
}

impl Pipeline {
    pub(crate) fn new(process: &Arc<Process>, options: &Options, pace: Pace) -> Self {
        let custom = options.follow.custom.iter().map(|function| ("--alloc-fn".to_owned(), function.to_string()));
        let settings = environment_settings(process).into_iter().chain(custom);
        let description = schema::Process {
            pid: process.pid(),
            comm: process.comm().unwrap_or_default(),
            parent: process.stat().map_or(0, |stat| stat.ppid as u32),
            age: process.age().unwrap_or_default().as_nanos() as u64,
            settings: settings.map(|(key, value)| Label::new(key, value)).collect(),
            ..schema::Process::default()
        };
        let header = options.header();
        let mut builder =
            RecordingBuilder::new(description, RuntimeStacks::of(process, header.event_providers.clone()));
        builder.skips_empty_intervals = pace.skips_empty_intervals;
        builder.quality.children = process.count_children() as u64;
        Self {
            process: process.clone(),
            oom_counter: OomCounter::start(process),
            follow: options.follow,
            // Whoever fixes the interval has asked for those very samples.
            max_live_samples: options.follow.sample_interval.is_none().then_some(pace.max_live_samples),
            header,
            builder,
            requests: Requests::default(),
            holder_watch: HolderWatch::default(),
            queue: TimeQueue::default(),
            applied_until: 0,
            last_exec: 0,
            has_made_code: false,
            unwritten_ledger: None,
            last_ledger_time: 0,
            footprint: Footprint::default(),
            sizes: Sizes::default(),
            is_finalizer_idle: false,
            is_malloc_in_bursts: false,
            has_warned_of_silence: false,
            has_ended_early: false,
        }
    }

    /// For a process that turns out not to allow probes.
    pub(crate) fn set_malloc_off(&mut self) {
        self.follow.malloc = MallocMode::Off;
        self.header.malloc_mode = "off".to_owned();
    }

    /// Starts the recording's clock.
    pub(crate) fn begin(&mut self, start: u64) {
        let HugePages { size: huge_page, by_default: huge_by_default } = HugePages::read();
        let page = memsampler_process::page_size();
        let max_live_samples = self.max_live_samples;
        self.builder.begin(Settings { start, page, huge_page, huge_by_default, max_live_samples });
        // The attach may have waited its turn, and the age must be that at the start.
        if let Ok(age) = self.process.age() {
            self.builder.description.age = age.as_nanos() as u64;
        }
        self.header.monotonic_start = start;
        self.header.wall_clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    }

    /// Writes the header, and the memory that was there before.
    pub(crate) fn start_from(&mut self, first: Option<Reading>, sink: &mut dyn Sink) {
        sink.chunk(Chunk::Header(self.header.clone()));
        if let Some(first) = first {
            self.builder.model.start_from(&first.scan, |area, source| self.builder.origins.of_area(area, source));
            let ledger = Ledger { time: 0, ..self.ledger(&first) };
            self.footprint = Footprint::of(&ledger);
            self.sizes.update(&ledger);
            sink.chunk(Chunk::Ledger(ledger));
        }
        self.builder.write_interval(self.builder.start, sink);
    }

    /// Queues an input until its turn, or applies it now if it has no time.
    pub(crate) fn add(&mut self, input: Input, sink: &mut dyn Sink) {
        match &input {
            Input::Change { time, change, caller } => {
                self.anticipate(*time, change, caller.as_ref());
                self.queue.push(*time, input);
            }
            Input::Runtime(fact) => {
                // What a new program's runtime says must not be wiped out by the exec that is still in the queue.
                let time = runtime_facts::time_of(fact).max(self.last_exec);
                let is_during_recording = self.builder.start > 0 && time > self.builder.start;
                match fact {
                    // The samples in the queue look their spans up by time.
                    RuntimeFact::Spans(_) => self.apply(input, sink),
                    _ if is_during_recording => {
                        let bytes = fact.weight();
                        self.queue.push_sized(time, input, bytes);
                    }
                    // The runtime's streams are open a moment before the recording begins.
                    RuntimeFact::Allocated(_) | RuntimeFact::Raised(_) => {}
                    _ => self.apply(input, sink),
                }
            }
            Input::Finalizer(sample) => self.queue.push(sample.time, input),
            Input::Census(reading) => self.queue.push(reading.finished + CENSUS_LAG, input),
            Input::Notice(Notice::Coverage(time, _) | Notice::Survivors(time, _)) => self.queue.push(*time, input),
            // The events in the queue look their native frames up by time.
            Input::StackWalk { .. } => self.apply(input, sink),
            Input::Images(_) | Input::LibraryMapped | Input::Notice(_) | Input::Losses(_) => self.apply(input, sink),
        }
    }

    /// Does for a change what cannot wait its turn in the queue.
    fn anticipate(&mut self, time: u64, change: &Change, caller: Option<&UnwoundCaller>) {
        match change {
            Change::Executed => {
                self.last_exec = time;
                self.has_made_code = false;
                self.builder.spans.history.end_at(time);
                self.builder.description.comm = caller.map(UnwoundCaller::thread_name).unwrap_or_default();
                self.requests.send(Request::RestartRuntime { executed_at: time });
                self.requests.send(Request::RelocateProbes);
            }
            Change::Protected { executable: true, .. } | Change::Mapped { executable: true, anonymous: true, .. }
                if !self.has_made_code =>
            {
                self.has_made_code = true;
                self.requests.send(Request::DetectRuntime);
            }
            _ if change.may_map_span_ring() => self.requests.send(Request::DetectRuntime),
            _ => {}
        }
    }

    /// Applies every input up to `time`, or as far as the program's spans are known.
    pub(crate) fn advance(&mut self, time: u64, sink: &mut dyn Sink) {
        let time = self.builder.spans.hold_back(time);
        while let Some((due, input)) = self.queue.pop_until(time) {
            self.builder.pass_time(due, sink);
            self.apply(input, sink);
        }
        self.applied_until = self.applied_until.max(time);
        if std::mem::take(&mut self.builder.runtime_stacks.has_met_native_code) {
            self.requests.send(Request::ProbeStackWalks);
        }
        self.builder.pass_time(time, sink);
        if self.builder.relative(time) > LONG_SILENCE && !self.has_warned_of_silence {
            self.has_warned_of_silence = true;
            // The warning is not kept in the recording, since the events may yet come.
            self.builder.runtime_stacks.silences().for_each(|warning| sink.warning(&warning));
        }
    }

    fn apply(&mut self, input: Input, sink: &mut dyn Sink) {
        match input {
            Input::Change { time, change, caller } => self.apply_change(time, &change, caller, sink),
            Input::Images(images) => self.apply_images(images),
            Input::LibraryMapped => self.requests.send(Request::RelocateProbes),
            Input::Runtime(fact) => self.builder.apply_runtime_fact(fact, sink),
            Input::StackWalk { time, own_tid, stack } => self.builder.runtime_stacks.walks.add(own_tid, time, stack),
            Input::Finalizer(sample) => self.apply_finalizer_sample(&sample),
            Input::Census(reading) => self.apply_reading(*reading, sink),
            Input::Notice(notice) => self.apply_notice(notice, sink),
            Input::Losses(losses) => self.apply_losses(losses),
        }
    }

    fn apply_images(&mut self, images: Vec<Arc<Image>>) {
        if images.iter().any(|image| is_runtime_library(&image.mapping)) {
            self.has_made_code = true;
            self.requests.send(Request::DetectRuntime);
            self.requests.send(Request::RelocateProbes);
        }
        self.builder.runtime_stacks.add_images(&images);
        self.builder.origins.code.add_images(images);
    }

    fn apply_notice(&mut self, notice: Notice, sink: &mut dyn Sink) {
        match notice {
            Notice::Coverage(time, Coverage::Full) => {
                self.builder.model.apply(time, &Change::Watched, Origin::default());
                self.builder.mark(time, Event::MALLOC_WATCHED);
            }
            Notice::Coverage(time, Coverage::FreesOnly) => self.builder.mark(time, Event::MALLOC_DRAINING),
            Notice::Coverage(time, Coverage::None) => {
                self.builder.model.apply(time, &Change::Unwatched, Origin::default());
                self.builder.mark(time, Event::MALLOC_UNWATCHED);
            }
            Notice::Survivors(time, blocks) => {
                for (address, fingerprint) in blocks {
                    let change = Change::Inspected { address, born_by: time, fingerprint };
                    self.builder.model.apply(time, &change, Origin::default());
                }
            }
            Notice::StackWalks(time, are_seen) => self.builder.runtime_stacks.walks.set_seen(time, are_seen),
            Notice::Warning(message) => self.builder.warn(message, sink),
            Notice::Overrun(Hook::Mappings) => sink.warning(
                "the hooks on system calls cost more than the overhead budget, so mapping calls are now watched in short \
                 bursts; the totals stay right",
            ),
            Notice::Overrun(Hook::PageFaults) => sink.warning(
                "page faults come too fast for the overhead budget, so they are now watched in short bursts; the totals \
                 stay right",
            ),
            Notice::Overrun(Hook::StackWalks) => sink.warning(
                "the runtime's events come too fast for the overhead budget, so their native frames are now taken in short \
                 bursts; other stacks have [native code] in their place",
            ),
            Notice::Overrun(Hook::Malloc) => {
                self.is_malloc_in_bursts = true;
                sink.warning("malloc is too busy for the overhead budget, so its probes now run in short bursts");
            }
        }
    }

    fn apply_change(&mut self, time: u64, change: &Change, mut caller: Option<UnwoundCaller>, sink: &mut dyn Sink) {
        match *change {
            Change::Exited { oom_killed } => return self.mark_exited(time, oom_killed),
            Change::Executed => {
                self.forget_program(time);
                // An exec has a caller only to bring the new program's name.
                caller = None;
            }
            // What the runtime allocates for memsampler is in no malloc metric.
            Change::Allocated { .. } if caller.as_ref().is_some_and(origins::is_diagnostics) => return,
            _ => {}
        }
        self.builder.origins.code.follow(time, change);
        let origin = caller.map(|caller| self.origin(time, change, &caller, sink));
        if let (&Change::Counted { address, value }, Some(Origin { stack, .. })) = (change, origin) {
            self.holder_watch.add_write(&CounterWrite { address, value, stack });
        }
        if self.follow.lifetimes {
            self.builder.model.apply(time, change, origin.unwrap_or_default());
        }
    }

    fn forget_program(&mut self, executed_at: u64) {
        self.builder.origins.code.unload_all();
        self.holder_watch = HolderWatch::default();
        self.builder.diagnostics_bytes = 0;
        self.builder.description.runtime.clear();
        self.builder.description.has_gc_events = false;
        self.builder.mark(executed_at, Event::EXEC);
    }

    fn mark_exited(&mut self, time: u64, was_oom_killed: bool) {
        self.builder.description.exited = Some(self.builder.relative(time));
        self.builder.description.oom_killed = was_oom_killed;
    }

    pub(crate) fn was_oom_killed(&self) -> bool {
        self.builder.description.oom_killed
    }

    pub(crate) fn request_block_sync(&mut self) {
        let (live, forgotten) = self.builder.model.take_dropped_blocks();
        self.requests.send(Request::SyncBlocks { time: self.applied_until, live, forgotten });
    }

    /// Nothing more will be seen, which must not pass for a process that does nothing.
    pub(crate) fn end_early(&mut self, cause: &str, sink: &mut dyn Sink) {
        self.builder.warn(format!("the recording ends early: {cause}"), sink);
        self.has_ended_early = true;
    }

    /// Applies every input up to `end`. `last` is a census that finished just before it.
    pub(crate) fn drain(&mut self, end: u64, last: Option<Box<Reading>>, sink: &mut dyn Sink) {
        if let Some(last) = last {
            self.queue.push(end, Input::Census(last));
        }
        self.builder.spans.history.end_at(end);
        self.advance(end, sink);
        if self.builder.description.exited.is_none() {
            self.check_for_silent_exit(end);
        }
    }

    /// The sampled blocks that are live.
    pub(crate) fn live_samples(&self) -> Vec<Sample> {
        self.builder.model.live_samples(self.applied_until).collect()
    }

    /// Whether the budget lets malloc be watched only in bursts just now.
    pub(crate) fn has_bursts(&self) -> bool {
        self.is_malloc_in_bursts && self.builder.model.is_malloc_in_bursts(self.applied_until)
    }

    /// Ends the recording at `end`, or at the process's exit.
    pub(crate) fn finish(&mut self, end: u64, last: Option<Box<Reading>>, sink: &mut dyn Sink) {
        self.drain(end, last, sink);
        self.close(end, sink);
    }

    /// Writes the last chunks, after [`Self::drain`].
    pub(crate) fn close(&mut self, end: u64, sink: &mut dyn Sink) {
        if let Some(ledger) = self.unwritten_ledger.take() {
            sink.chunk(Chunk::Ledger(ledger));
        }
        for warning in self.builder.runtime_stacks.silences() {
            if !self.has_warned_of_silence {
                sink.warning(&warning);
            }
            self.builder.quality.warnings.push(warning);
        }
        self.builder.quality.lost_events += u64::from(self.has_ended_early);
        let end = self.builder.description.exited.map_or(end, |exited| self.builder.start + exited);
        self.builder.end(end, sink);
    }

    /// An exit during the attach sends no event, and a full ring drops one.
    fn check_for_silent_exit(&mut self, end: u64) {
        let was_oom_killed = self.oom_counter.was_killed(&self.process);
        if was_oom_killed || (self.builder.quality.samples == 0 && self.process.has_exited()) {
            self.mark_exited(end, was_oom_killed);
        }
    }
}
