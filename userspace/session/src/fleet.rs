//! The recordings of many processes, from one set of eBPF programs.
//!
//! A quiet process costs no system call here. Attaches, detaches and censuses have threads of their own.

mod attacher;
mod entry;
mod rounds;
mod sink;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::Result;
use memsampler_capture::{Capacity, Capture};
use memsampler_facts::SECOND;
use memsampler_process::{Process, now};

use crate::collector::{COLLECTOR_FAILED, Collector, Pace};
use crate::inbox::Inbox;
use crate::member::{Member, MemberId};
use crate::pipeline::Pipeline;
use crate::surveyor::Series;
use crate::vigil::Replaced;
use crate::{Hold, Options};
use attacher::{Attacher, Request};
use entry::{Entry, Stage, Step};
use rounds::Rounds;
pub use sink::FleetSink;

const PACE: Pace = Pace { idle_wait: Duration::from_millis(400), finalizer_period: Some(10 * SECOND) };
/// For an exit whose event was lost.
const ROLL_CALL: u64 = 10 * SECOND;
/// The blocks of members that have gone are cleared from the kernel side together, since that reads its whole table.
const SWEEP_DELAY: u64 = 60 * SECOND;
/// A target's file system can hold up a thread for any length of time.
const LONGEST_FINISH: u64 = 60 * SECOND;

/// How far a process has got on its way into a fleet.
pub(crate) enum Membership {
    None,
    Attaching,
    Attached(Arc<Hold>),
}

/// Processes being recorded.
pub struct Fleet {
    // First, so that it is dropped first: the threads below may be waiting for room in it.
    inbox: Inbox,
    entries: BTreeMap<MemberId, Entry>,
    capture: Arc<Capture>,
    hold: Arc<Hold>,
    collector: Collector,
    attacher: Attacher,
    rounds: Rounds,
    steps: Sender<(MemberId, Step)>,
    taken_steps: Receiver<(MemberId, Step)>,
    last_id: u64,
    roll_called: u64,
    sweep_at: Option<u64>,
}

impl Fleet {
    /// `max_overhead` is a share of the busy processes' CPU time, or of one core if that is more, for all hooks together.
    pub fn start(max_overhead: f64) -> Result<Self> {
        let capture = Arc::new(Capture::load(Capacity::Shared)?);
        capture.set_budget(max_overhead)?;
        Self::with(capture, Arc::default())
    }

    /// The members are released along with `hold`.
    pub(crate) fn with(capture: Arc<Capture>, hold: Arc<Hold>) -> Result<Self> {
        let inbox = Inbox::new();
        let (steps, taken_steps) = mpsc::channel();
        let collector = Collector::start(capture.clone(), PACE, inbox.sender())?;
        let attacher = Attacher::start(capture.clone(), collector.clone(), steps.clone())?;
        let rounds = Rounds::start(inbox.sender())?;
        Ok(Self {
            inbox,
            entries: BTreeMap::new(),
            capture,
            hold,
            collector,
            attacher,
            rounds,
            steps,
            taken_steps,
            last_id: 0,
            roll_called: 0,
            sweep_at: None,
        })
    }

    /// Fails once the thread that reads the kernel's events has, after which nothing can be recorded.
    pub fn check(&self) -> Result<()> {
        anyhow::ensure!(!self.inbox.is_closed, COLLECTOR_FAILED);
        Ok(())
    }

    /// Changes the budget.
    pub fn set_max_overhead(&self, max_overhead: f64) {
        // Only the first call can fail.
        let _ = self.capture.set_budget(max_overhead);
    }

    /// What a signal handler must release before memsampler stops.
    pub fn hold(&self) -> Arc<Hold> {
        self.hold.clone()
    }

    /// Returns at once. Attaches take turns, and so do their rundowns.
    pub fn add(&mut self, process: Arc<Process>, options: Options) -> MemberId {
        self.last_id += 1;
        let id = MemberId(self.last_id);
        let hold = self.hold.for_member();
        let before = process.address_space();
        let member = Member::new(process.clone(), None, hold, Pipeline::new(&process, &options));
        let hold = member.hold.0.clone();
        let notify = Box::new(self.inbox.notifier(id));
        let request = Request { id, process, before, options, hold, activity: Arc::default(), notify };
        self.entries.insert(id, Entry::new(member, request));
        self.queue_waiting();
        id
    }

    /// Of the living process that has this pid.
    pub(crate) fn membership(&self, pid: u32) -> Membership {
        let is_it = |entry: &&Entry| entry.member.process.pid() == pid && !entry.member.process.has_exited();
        match self.entries.values().find(is_it).map(|entry| (&entry.stage, &entry.member.hold.0)) {
            Some((Stage::Waiting(_) | Stage::Attaching, _)) => Membership::Attaching,
            Some((Stage::Attached, hold)) => Membership::Attached(hold.clone()),
            _ => Membership::None,
        }
    }

    /// Ends a member's recording, soon. One whose process exits ends by itself.
    pub fn remove(&mut self, id: MemberId) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.is_leaving = true;
            entry.activity.call_off();
        }
    }

    /// The kernel side knows a process by its pid alone.
    fn queue_waiting(&mut self) {
        let mut pids = rustc_hash::FxHashSet::default();
        for entry in self.entries.values_mut().filter(|entry| pids.insert(entry.member.process.pid())) {
            match std::mem::replace(&mut entry.stage, Stage::Attaching) {
                Stage::Waiting(request) => self.attacher.queue(*request),
                other => entry.stage = other,
            }
        }
    }

    /// Waits up to `timeout` for news, and hands on what is ready.
    pub fn poll(&mut self, timeout: Duration, sink: &mut impl FleetSink) {
        let mut deliveries = Vec::new();
        self.inbox.receive(timeout, |id, delivery| deliveries.push((id, delivery)));
        // A member's first step was sent before its first event, so it is here by now.
        while let Ok((id, step)) = self.taken_steps.try_recv() {
            self.take_step(id, step, sink);
        }
        let time = now();
        for (id, delivery) in deliveries {
            if let Some(entry) = self.entries.get_mut(&id) {
                entry.take(delivery, time, sink);
            }
        }
        if time >= self.roll_called + ROLL_CALL {
            self.roll_called = time;
            self.entries.values_mut().for_each(|entry| entry.is_leaving |= entry.member.process.has_exited());
        }
        if self.sweep_at.take_if(|due| *due <= time).is_some() {
            self.capture.keep_blocks_of(&self.entries.values().map(|entry| entry.member.process.pid()).collect());
        }
        // Nothing more will come from a collector that has failed.
        let complete_until = if self.inbox.is_closed { time } else { self.inbox.complete_until };
        let mut ended = Vec::new();
        for (&id, entry) in &mut self.entries {
            if matches!(entry.stage, Stage::Attached) && (entry.is_leaving || self.inbox.is_closed) {
                self.rounds.remove(id);
                entry.detach(&self.steps);
            }
            ended.extend(entry.tend(time, complete_until, sink).then_some(id));
        }
        ended.into_iter().for_each(|id| self.forget(id));
    }

    fn take_step(&mut self, id: MemberId, step: Step, sink: &mut impl FleetSink) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        match step {
            Step::Began(time, warning) => entry.begin(time, warning, sink),
            Step::Attached(first, census) => {
                entry.start_from(first.map(|first| *first), sink);
                let census = Series::new(*census, entry.member.process.clone(), self.inbox.notifier(id));
                self.rounds.add(id, census, entry.activity.clone());
            }
            Step::Failed(error) => {
                self.forget(id);
                if error.is::<Replaced>() { sink.replaced(id, error) } else { sink.failed(id, error) }
            }
            Step::Detached(end, last) => entry.stage = Stage::Draining { end, detached: now(), last },
        }
    }

    fn forget(&mut self, id: MemberId) {
        self.entries.remove(&id).iter().for_each(|entry| self.collector.remove(entry.member.process.pid()));
        self.sweep_at.get_or_insert(now() + SWEEP_DELAY);
        self.queue_waiting();
    }

    /// Ends every recording.
    pub fn finish(mut self, sink: &mut impl FleetSink) {
        self.entries.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.remove(id));
        let deadline = now() + LONGEST_FINISH;
        while !self.entries.is_empty() && now() < deadline {
            self.poll(Duration::from_millis(20), sink);
        }
        for (id, entry) in std::mem::take(&mut self.entries) {
            sink.warning(id, "its last window is lost, because a call to the kernel has not returned");
            // Its end would wait for that call too. The probes end with memsampler.
            std::mem::forget(entry);
        }
        self.collector.stop();
    }
}
