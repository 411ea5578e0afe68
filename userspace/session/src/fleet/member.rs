//! One process of a fleet, on its way from the queue of attaches to its last chunk.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use memsampler_capture::MallocMode;
use memsampler_census::Reading;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_facts::{Change, MILLISECOND, SECOND};
use memsampler_process::{Process, now};

use super::look_turns::{Applicant, Need, Turn};
use super::monitor::{Alarm, TargetMonitor};
use crate::aiming::Aiming;
use crate::attach::attachment::{AttachmentGuard, Attachments};
use crate::attach::job::{AttachJob, AttachStep, NO_MAIN_THREAD};
use crate::build::pipeline::Pipeline;
use crate::ingest::census_scheduler::CensusTaker;
use crate::ingest::input::Input;
use crate::options::Options;
use crate::pace::Pace;
use crate::request::Request;
use crate::sink::{MemberId, Sink};
use crate::snapshot::looks::{Looks, Signs};
use crate::snapshot::triggers::Triggers;
use crate::snapshot::worker::TriggerEvent;

/// A runtime sends names up to 100 ms after the code has run, so every input waits this long for them.
const DELAY: u64 = 250 * MILLISECOND;
/// Where quiet members are skipped, a busy one's blocks are synchronised with the kernel side this often.
const SYNC_PERIOD: u64 = 200 * MILLISECOND;
/// Where empty intervals are skipped, a member counts as quiet this long after its last input.
const QUIET_AFTER: u64 = 2 * SECOND;
/// It then rests between polls for a tenth of the time since that input, within these bounds. An event ends a rest at
/// once, but a runtime's facts wait for the next poll.
const SHORTEST_REST: u64 = 3 * SECOND;
const LONGEST_REST: u64 = 12 * SECOND;

pub(super) enum Stage {
    /// It waits until no earlier process with its pid is left, since the kernel side knows a process by its pid alone.
    Waiting(Box<AttachJob>),
    Attaching,
    Attached,
    Detaching,
    /// The hooks came off at `detached_at`, and the recording ends when the ring has been emptied up to then.
    Draining {
        end: u64,
        detached_at: u64,
        last_census: Option<Box<Reading>>,
    },
    /// The recording lacks only its last look at the heaps.
    Looking {
        end: u64,
        awaits_turn: bool,
    },
}

/// What a detach has to add to the recording.
pub(super) struct Detached {
    end: u64,
    last_census: Option<Box<Reading>>,
    losses: Option<Input>,
    trigger_events: Vec<TriggerEvent>,
}

/// One step of a detach must not keep the hooks from coming off, or the recording from ending.
fn despite_panic<T: Default>(step: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(step)).unwrap_or_default()
}

pub(super) struct Member {
    /// It is dropped before the attachment, since a snapshot must end before the other streams do.
    pub(super) triggers: Option<Triggers>,
    pub(super) looks: Option<Looks>,
    skips_last_look: bool,
    aiming: Option<Aiming>,
    /// Whether it may start a look at its heaps, and a survey of their blocks.
    pub(super) turn: Turn,
    pub(super) may_survey: bool,
    pub(super) attachment: AttachmentGuard,
    pub(super) pipeline: Pipeline,
    pub(super) stage: Stage,
    /// Whether its recording is to end. The thread that attaches reads it too.
    is_leaving: Arc<AtomicBool>,
    pub(super) census: Option<Arc<CensusTaker>>,
    /// The changes that came during the attach, before there was a `census` to count them.
    uncounted_changes: usize,
    monitor: TargetMonitor,
    pub(super) pace: Pace,
    /// The times of the last [`Request::SyncBlocks`], and of the last change to its memory.
    synced_at: u64,
    changed_at: u64,
    /// The time of its last input of any kind.
    input_at: u64,
}

impl Member {
    pub(super) fn new(
        id: MemberId,
        process: Arc<Process>,
        options: Options,
        pace: Pace,
        attachments: &Attachments,
    ) -> (Self, AttachJob) {
        let address_space = process.address_space();
        let pipeline = Pipeline::new(&process, &options, pace);
        let follow = options.follow;
        // The blocks of a custom pool are in no heap that can be surveyed, and a fixed interval leaves no choice.
        let is_aimed = follow.malloc == MallocMode::Auto
            && follow.lifetimes
            && follow.custom.is_empty()
            && follow.sample_interval.is_none();
        let member = Self {
            triggers: None,
            looks: None,
            skips_last_look: options.skips_last_look,
            turn: Turn::Granted,
            may_survey: true,
            aiming: is_aimed.then(|| Aiming::new(process.clone(), pace.skips_quiet_members)),
            attachment: attachments.add(process),
            pipeline,
            stage: Stage::Attaching,
            is_leaving: Arc::default(),
            census: None,
            uncounted_changes: 0,
            monitor: TargetMonitor::new(options.follow.malloc != MallocMode::Off, pace.check_period),
            pace,
            synced_at: 0,
            changed_at: 0,
            input_at: 0,
        };
        let attachment = member.attachment.0.clone();
        let is_cancelled = member.is_leaving.clone();
        (member, AttachJob { id, attachment, address_space, options, pace, is_cancelled, lacks_main_thread: false })
    }

    pub(super) fn process(&self) -> &Arc<Process> {
        &self.attachment.process
    }

    /// Ends its recording soon, or calls its attach off.
    pub(super) fn leave(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.is_leaving.load(Ordering::Relaxed)
    }

    pub(super) fn take_step(&mut self, step: AttachStep, sink: &mut dyn Sink) {
        self.read_runtime(sink);
        let AttachStep::Began { time, lacks_main_thread } = step else { return };
        self.pipeline.begin(time);
        if lacks_main_thread {
            self.monitor.needs_main_thread = false;
            self.pipeline.set_malloc_off();
            self.pipeline.builder.warn(format!("malloc is not watched, because {NO_MAIN_THREAD}"), sink);
        }
    }

    /// Writes the first chunks, once every hook is live.
    pub(super) fn start_recording(&mut self, first: Option<Reading>, sink: &mut dyn Sink) {
        match (&first, &mut self.triggers) {
            (Some(first), Some(triggers)) => triggers.add_rss(first.rss()),
            (None, _) if self.attachment.process.has_exited() => self.leave(),
            _ => {}
        }
        self.pipeline.start_from(first, sink);
        self.stage = Stage::Attached;
    }

    pub(super) fn add_inputs(&mut self, inputs: Vec<Input>, time: u64, sink: &mut dyn Sink) {
        if !inputs.is_empty() {
            self.input_at = now();
        }
        for input in inputs {
            if input.change().is_some() {
                self.uncounted_changes += 1;
                self.changed_at = time;
            }
            self.observe(&input);
            self.pipeline.add(input, sink);
        }
        if let Some(census) = &self.census {
            census.count_changes(std::mem::take(&mut self.uncounted_changes));
        }
        self.serve_requests(sink);
    }

    /// Tells the monitor and the triggers what they need to know of an input.
    fn observe(&mut self, input: &Input) {
        // The recording's first moments are not to fire a trigger before the hooks are on.
        let triggers = self.triggers.as_mut().filter(|_| matches!(self.stage, Stage::Attached));
        match (input, triggers) {
            (Input::Change { change: Change::Executed, .. }, _) => self.monitor.has_executed = true,
            // A process that is followed alone is asked for its exit, which comes only after its memory has been freed.
            (Input::Change { change: Change::Exited { .. }, .. }, _) if self.pace.skips_quiet_members => self.leave(),
            (Input::Census(reading), Some(triggers)) => triggers.add_rss(reading.rss()),
            (Input::Runtime(RuntimeFact::Collected(collection)), Some(triggers)) => triggers.add_collection(collection),
            _ => {}
        }
    }

    fn serve_requests(&mut self, sink: &mut dyn Sink) {
        for request in self.pipeline.requests.take() {
            for answer in self.attachment.serve(request) {
                self.pipeline.add(answer, sink);
            }
        }
    }

    fn read_runtime(&mut self, sink: &mut dyn Sink) {
        let facts = self.attachment.take_runtime_facts();
        self.add_inputs(facts.into_iter().map(Input::Runtime).collect(), 0, sink);
    }

    fn is_quiet(&self, time: u64) -> bool {
        let is_recording = matches!(self.stage, Stage::Attached);
        is_recording && self.pipeline.builder.skips_empty_intervals && time > self.input_at + QUIET_AFTER
    }

    /// When it is to be polled again after a poll at `time`, unless something happens to it before.
    pub(super) fn next_poll(&self, time: u64) -> u64 {
        // Others wait while it has the turn at looking.
        if !self.is_quiet(time) || self.turn == Turn::Granted {
            return time;
        }
        time + ((time - self.input_at) / 10).clamp(SHORTEST_REST, LONGEST_REST)
    }

    /// Does what is due, given that the ring has been emptied up to `complete_until`. Says whether the recording has
    /// ended.
    pub(super) fn poll(&mut self, time: u64, complete_until: u64, sink: &mut dyn Sink) -> bool {
        self.sync_blocks_if_due(time, sink);
        self.read_runtime(sink);
        match &mut self.stage {
            Stage::Attached => {
                let trigger_events = self.triggers.as_mut().map(Triggers::poll).unwrap_or_default();
                self.add_trigger_events(trigger_events, sink);
                self.pipeline.advance(complete_until.saturating_sub(DELAY), sink);
                if !self.is_quiet(time) {
                    self.check_target(time, sink);
                }
                if let Some(aiming) = &mut self.aiming {
                    aiming.poll(self.pipeline.builder.relative(time), self.may_survey, &mut self.pipeline);
                }
                self.poll_looks(time, sink);
                self.poll_holder_watch(time);
                self.serve_requests(sink);
            }
            Stage::Draining { end, detached_at, last_census } if complete_until >= *detached_at => {
                let end = *end;
                self.pipeline.drain(end, last_census.take(), sink);
                self.poll_looks(end, sink);
                self.stage = Stage::Looking { end, awaits_turn: true };
            }
            _ => {}
        }
        let Stage::Looking { end, awaits_turn } = self.stage else { return false };
        if awaits_turn && !self.start_last_look(end) {
            return false;
        }
        self.poll_looks(end, sink);
        let has_ended = self.last_look().is_none();
        if has_ended {
            self.pipeline.close(end, sink);
        }
        has_ended
    }

    /// Says whether the wait for its turn is over.
    fn start_last_look(&mut self, end: u64) -> bool {
        match (&mut self.looks, self.turn) {
            _ if self.skips_last_look => self.looks = None,
            (Some(_), Turn::Wait) if !self.attachment.process.has_exited() => return false,
            (Some(looks), Turn::Granted) => {
                looks.start_last(self.pipeline.builder.relative(end), self.pipeline.live_samples());
            }
            _ => self.looks = None,
        }
        self.stage = Stage::Looking { end, awaits_turn: false };
        true
    }

    fn poll_looks(&mut self, time: u64, sink: &mut dyn Sink) {
        let time = self.pipeline.builder.relative(time);
        let has_caught = self.aiming.as_ref().is_some_and(|aiming| aiming.has_caught);
        let signs = Signs { time, footprint: self.pipeline.footprint, has_caught };
        let Some(looks) = &mut self.looks else { return };
        if let Some(mut look) = looks.poll(signs, self.turn == Turn::Granted, || self.pipeline.live_samples()) {
            look.iter_mut().for_each(|look| self.pipeline.holder_watch.add_look(look));
            self.pipeline.builder.add_look(look, sink);
        }
    }

    fn poll_holder_watch(&mut self, time: u64) {
        let Self { attachment, pipeline, .. } = self;
        pipeline.holder_watch.poll(pipeline.builder.relative(time), &attachment.process, |at| attachment.watch(at));
    }

    /// What it needs of the turns at looking.
    pub(super) fn as_applicant(&self, id: MemberId) -> Applicant {
        Applicant { id, need: self.need(), size: self.pipeline.sizes.heaps, growth: self.pipeline.sizes.growth() }
    }

    pub(super) fn need(&self) -> Need {
        let Some(looks) = &self.looks else { return Need::None };
        match self.stage {
            Stage::Waiting(_) | Stage::Attaching => Need::None,
            _ if looks.is_at_work() => Need::AtWork,
            Stage::Looking { awaits_turn: true, .. } => Need::LastLook,
            Stage::Looking { .. } => Need::AtWork,
            _ if self.is_leaving() => Need::LastLookSoon,
            _ if looks.is_due() => Need::Look,
            _ => Need::None,
        }
    }

    /// The progress of the last look, while that is under way.
    pub(super) fn last_look(&self) -> Option<&memsampler_contents::Progress> {
        self.looks.as_ref().filter(|_| matches!(self.stage, Stage::Looking { .. }))?.progress()
    }

    fn sync_blocks_if_due(&mut self, time: u64, sink: &mut dyn Sink) {
        // A change takes a while to pass the queue, so the syncs go on for a second after the last one.
        let is_busy = self.synced_at < self.changed_at + SECOND && time >= self.synced_at + SYNC_PERIOD;
        if is_busy || !self.pace.skips_quiet_members {
            self.synced_at = time;
            self.pipeline.request_block_sync();
            self.serve_requests(sink);
        }
    }

    fn check_target(&mut self, time: u64, sink: &mut dyn Sink) {
        let warning = match self.monitor.check(&self.attachment.process, time) {
            None => return,
            Some(Alarm::Became32Bit) => {
                self.leave();
                "the process has started a 32-bit program, which cannot be followed, so the recording ends there".into()
            }
            Some(Alarm::LostMainThread) => {
                self.pipeline.requests.send(Request::StopProbes);
                format!("malloc is no longer watched, because {NO_MAIN_THREAD}")
            }
        };
        self.pipeline.builder.warn(warning, sink);
    }

    fn add_trigger_events(&mut self, events: Vec<TriggerEvent>, sink: &mut dyn Sink) {
        for event in events {
            match event {
                TriggerEvent::Message(message) => sink.message(&message),
                TriggerEvent::Warning(message) => self.pipeline.builder.warn(message, sink),
                TriggerEvent::Snapshot(snapshot) => self.pipeline.builder.add_snapshot(&snapshot, sink),
            }
        }
    }

    /// Gives the work of detaching. It waits for the target and the kernel, so it belongs on another thread.
    pub(super) fn begin_detach(&mut self) -> impl FnOnce() -> Detached + Send + use<> {
        self.stage = Stage::Detaching;
        self.aiming = None;
        let triggers = self.triggers.take();
        let attachment = self.attachment.0.clone();
        let census = self.census.take();
        move || {
            let trigger_events = despite_panic(|| triggers.map(Triggers::finish).unwrap_or_default());
            // The runtime goes first, so that the census does not count the buffers of our own streams.
            despite_panic(|| attachment.finish_watcher());
            let last_census = census.and_then(|census| census.take());
            let end = now();
            Detached { end, last_census, losses: despite_panic(|| attachment.remove_hooks()), trigger_events }
        }
    }

    pub(super) fn end_detach(&mut self, detached: Detached, sink: &mut dyn Sink) {
        let Detached { end, last_census, losses, trigger_events } = detached;
        self.add_trigger_events(trigger_events, sink);
        self.add_inputs(losses.into_iter().collect(), 0, sink);
        self.stage = Stage::Draining { end, detached_at: now(), last_census };
    }
}
