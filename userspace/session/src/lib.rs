//! Runs the stages against a live process. Recording and tracing differ only in their [`Sink`].
//!
//! The ring, the budget, the runtime's streams and the census each have a thread of their own, so that a sink which
//! blocks costs events, which are counted, and never costs the target anything.

mod collector;
mod explain;
mod finalizer;
pub mod heap;
mod hold;
mod import;
mod inbox;
mod journal;
mod managed;
mod options;
mod origins;
mod pipeline;
mod runtime_facts;
mod surveyor;
mod thread_names;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use memsampler_capture::{Capture, Followed, Room};
pub use memsampler_capture::{Coverage, FollowOptions, MallocMode};
use memsampler_census::Census;
use memsampler_facts::MILLISECOND;
use memsampler_facts::runtime::RuntimeFact;
use memsampler_process::{Process, now};
use memsampler_recording::Chunk;
use memsampler_recording::schema::Event;

use collector::Collector;
pub use explain::explain;
use heap::Triggers;
pub use hold::Hold;
use hold::HoldGuard;
pub use import::import_nettrace;
use inbox::Inbox;
pub use options::Options;
use pipeline::Pipeline;
pub use pipeline::Progress;
use surveyor::Surveyor;

const WRITER: &str = concat!("memsampler ", env!("CARGO_PKG_VERSION"));
/// A runtime sends names up to 100 ms after the code has run, so every fact waits this long for them.
const DELAY: u64 = 250 * MILLISECOND;
/// After this the probes go on without the runtime's names, which still count when they come.
const RUNDOWN_WAIT: Duration = Duration::from_secs(30);

/// One call, for those who want each as it happens.
#[derive(Debug, Clone)]
pub struct TracedCall {
    /// Nanoseconds since the attach.
    pub time: u64,
    /// The thread.
    pub tid: u32,
    /// Its name.
    pub thread_name: String,
    /// The system call or allocator function.
    pub function: &'static str,
    /// The bytes that it asked for.
    pub bytes: u64,
    /// Its stack, which an earlier chunk has defined.
    pub stack: u32,
}

/// Where a session's results go.
pub trait Sink {
    /// The next chunk of the recording.
    fn chunk(&mut self, chunk: Chunk);
    /// One line for the user.
    fn warning(&mut self, message: &str);
    /// One line for the user that is no warning.
    fn message(&mut self, message: &str) {
        self.warning(message);
    }
    /// Called only when lifetimes are not followed.
    fn call(&mut self, _call: TracedCall) {}
    /// Whether the program's events go to [`Self::event`] as they happen, and not into the timeline.
    fn is_tracing(&self) -> bool {
        false
    }
    /// One event, whose stack and labels an earlier chunk has defined.
    fn event(&mut self, _event: Event) {}
}

/// memsampler's own memory could get the target killed, so the user has a moment to press Ctrl-C before it takes any.
fn warn_if_cramped(
    process: &Process,
    room: Room,
    is_interrupted: impl Fn() -> bool,
    sink: &mut impl Sink,
) -> Result<()> {
    let Some((left, group)) = memsampler_census::shared_room(process).filter(|(left, _)| *left < room.bytes()) else {
        return Ok(());
    };
    sink.warning(&format!(
        "memsampler needs about {} MiB, and shares cgroup {group} with the target, where {} MiB is left; \
         press Ctrl-C now and run it from outside that cgroup, or use `memsampler explain`",
        room.bytes() >> 20,
        left >> 20
    ));
    std::thread::sleep(Duration::from_secs(2));
    anyhow::ensure!(!is_interrupted(), "interrupted before the attach; nothing was recorded");
    Ok(())
}

/// A process being recorded.
pub struct Session {
    process: Arc<Process>,
    // First, so that it is dropped first: the threads below may be waiting for room in it.
    inbox: Inbox,
    /// Before the hold, since a snapshot must end before the other streams do.
    triggers: Option<Triggers>,
    hold: HoldGuard,
    pipeline: Pipeline,
    collector: Collector,
    surveyor: Option<Surveyor>,
}

impl Session {
    /// Returns once every probe is live. `is_interrupted` cuts the wait for the runtime's names short.
    pub fn attach(
        process: Arc<Process>,
        options: &Options,
        hold: Arc<Hold>,
        is_interrupted: impl Fn() -> bool,
        sink: &mut impl Sink,
    ) -> Result<Self> {
        memsampler_capture::check_privileges()?;
        memsampler_capture::check_btf()?;
        memsampler_capture::check_target(&process)?;
        let hold = HoldGuard(hold);
        let follow = options.follow;
        let room = if follow.sample_interval.is_some() && follow.lifetimes { Room::Large } else { Room::Usual };
        warn_if_cramped(&process, room, &is_interrupted, sink)?;
        let mut triggers = Triggers::new(process.clone(), &options.triggers, hold.0.heap.clone())?;
        hold.0.start_watcher(&process, options.of_runtime());
        let capture = Arc::new(Capture::load(room)?);

        // The probes come after the rundown, so that its allocations neither show as the target's nor spend the budget.
        let mut pipeline = Pipeline::new(&process, options);
        let stop_waiting = || follow.launched || is_interrupted() || process.has_exited();
        hold.0.wait_for_runtime(RUNDOWN_WAIT, &mut pipeline, stop_waiting, sink);

        let inbox = Inbox::new();
        let collector = Collector::start(capture.clone(), process.clone(), follow.lifetimes, inbox.sender())?;
        pipeline.begin(now());
        hold.0
            .follow(|| capture.follow(process.clone(), follow, memsampler_runtimes::load_library, inbox.notifier()))?;
        // After the hooks, so that nothing falls between the two.
        let mut census = Census::new(process.clone());
        // A process that is exiting still gets its report.
        let is_exiting = || process.wait_for_exit(Duration::from_secs(1));
        let first = follow
            .lifetimes
            .then(|| census.take())
            .transpose()
            .or_else(|error| if is_exiting() { Ok(None) } else { Err(error) });
        let first = first.with_context(|| format!("cannot read the memory map of process {}", process.pid()))?;
        let surveyor = first.as_ref().map(|first| Surveyor::start(census, first, inbox.sender())).transpose()?;
        first.iter().for_each(|first| triggers.rss(first.rss()));
        pipeline.start_from(first, sink);
        Ok(Self { process, inbox, triggers: Some(triggers), hold, pipeline, collector, surveyor })
    }

    /// Does a few milliseconds' work, and says whether the process is still there.
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.receive(Duration::from_millis(50), sink);
        self.pipeline.advance(self.inbox.complete_until.saturating_sub(DELAY), sink);
        !self.process.has_exited()
    }

    fn receive(&mut self, timeout: Duration, sink: &mut impl Sink) {
        let news = self.inbox.receive(timeout, &mut self.pipeline, sink);
        let hold = &self.hold.0;
        if news.executed {
            hold.watcher(|watcher| watcher.restart());
        }
        if news.executed || news.loaded_allocator {
            hold.followed(Followed::relocate);
        }
        let (live, forgotten) = self.pipeline.take_block_news();
        hold.followed(|followed| followed.update_blocks(live, &forgotten));
        let facts = hold.watcher(|watcher| watcher.drain());
        if let Some(triggers) = &mut self.triggers {
            news.rss.into_iter().for_each(|rss| triggers.rss(rss));
            for fact in &facts {
                if let RuntimeFact::Collected(collection) = fact {
                    triggers.collection(collection);
                }
            }
            self.pipeline.add_outcomes(triggers.poll(), sink);
        }
        self.pipeline.add_runtime_facts(facts, sink);
        if let Some(losses) = hold.followed(|followed| Some(followed.losses())) {
            self.pipeline.set_losses(losses);
        }
    }

    /// The numbers for a progress line.
    pub fn progress(&self) -> Progress {
        self.pipeline.progress()
    }

    /// Takes a last census, detaches, and writes the rest of the recording.
    pub fn finish(mut self, sink: &mut impl Sink) {
        let triggers = self.triggers.take();
        let outcomes = self.receive_during(sink, move || triggers.map(|mut triggers| triggers.finish()));
        self.pipeline.add_outcomes(outcomes.flatten().unwrap_or_default(), sink);
        // The runtime goes first, so that the census does not count the buffers of our own streams.
        let (hold, surveyor) = (self.hold.0.clone(), self.surveyor.take());
        let (last, end) = self
            .receive_during(sink, move || {
                hold.finish_watcher();
                (surveyor.and_then(Surveyor::finish), now())
            })
            .unwrap_or_else(|| (None, now()));
        self.receive(Duration::ZERO, sink);
        let hold = self.hold.0.clone();
        self.receive_during(sink, move || hold.unfollow());
        self.collector.stop();
        while !self.inbox.is_closed {
            self.receive(Duration::from_millis(50), sink);
        }
        self.pipeline.finish(end, last, sink);
    }

    /// Keeps the ring moving while `work` waits for the target or the kernel.
    fn receive_during<T: Send>(&mut self, sink: &mut impl Sink, work: impl FnOnce() -> T + Send) -> Option<T> {
        std::thread::scope(|scope| {
            let worker = scope.spawn(work);
            while !worker.is_finished() {
                self.receive(Duration::from_millis(5), sink);
            }
            worker.join().ok()
        })
    }
}
