//! The recordings of any number of processes, from one set of eBPF programs.

mod agenda;
mod allowance;
pub(crate) mod descendants;
mod discovery;
mod look_queue;
mod look_turns;
mod member;
mod monitor;
mod others;
pub(crate) mod session;
mod workers;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result};
use memsampler_capture::{Capacity, Capture};
use memsampler_facts::{MILLISECOND, SECOND};
use memsampler_process::{Process, now, own_cpu_time};

use crate::attach::attachment::Attachments;
use crate::attach::job::{FirstCensus, Hooks, Replaced};
use crate::ingest::census_scheduler::{CensusScheduler, CensusTaker};
use crate::ingest::inbox::Inbox;
use crate::ingest::ring_reader::{READER_FAILED, RingReader};
use crate::options::Options;
use crate::pace::Pace;
use crate::sink::{FleetSink, MemberId, Sink, SinkRouter, TaggingSink};
use crate::snapshot::looks::{LookPolicy, Looks};
use agenda::Agenda;
use look_queue::LookQueue;
use look_turns::{Need, Turn};
use member::{Member, Stage};
use workers::{Report, Workers};

/// The blocks of members that have gone are cleared from the kernel side together, since that reads its whole table.
const SWEEP_DELAY: u64 = 60 * SECOND;
/// A target's file system can hold up a thread for any length of time.
const LONGEST_FINISH: u64 = 60 * SECOND;
/// The turn at looking is passed on no more often than this.
const TURN_PERIOD: u64 = 250 * MILLISECOND;

/// Processes that are being recorded.
pub struct Fleet {
    // It is first so that it is dropped first: the threads below may be waiting for room in it.
    inbox: Inbox,
    members: BTreeMap<MemberId, Member>,
    agenda: Agenda,
    hooks: Hooks,
    attachments: Arc<Attachments>,
    workers: Workers,
    census_scheduler: CensusScheduler,
    look_queue: LookQueue,
    turn_given_at: u64,
    /// Who has the turn at looking, and memsampler's CPU time when it was given.
    turn_holder: Option<(MemberId, u64)>,
    pace: Pace,
    last_id: u64,
    exits_checked_at: u64,
    sweep_at: Option<u64>,
    /// The members whose attach is not queued yet, oldest first, and the pids of all others.
    waiting: Vec<MemberId>,
    taken_pids: HashSet<u32>,
}

/// How a member has left its fleet.
enum Departure {
    Recorded { was_oom_killed: bool },
    AttachFailed(Error),
}

impl Fleet {
    /// `max_overhead` is a share of the busy processes' CPU time, or of one core if that is more, for all hooks together.
    pub fn start(max_overhead: f64) -> Result<Self> {
        let capture = Arc::new(Capture::load(Capacity::Shared)?);
        capture.set_budget(max_overhead)?;
        Self::new(capture, Pace::MANY, Arc::default())
    }

    fn new(capture: Arc<Capture>, pace: Pace, attachments: Arc<Attachments>) -> Result<Self> {
        let inbox = Inbox::new();
        let ring_reader = RingReader::start(capture.clone(), pace, inbox.sender())?;
        let hooks = Hooks { capture, ring_reader };
        Ok(Self {
            workers: Workers::start(hooks.clone())?,
            census_scheduler: CensusScheduler::start(pace, inbox.sender())?,
            look_queue: LookQueue::new(),
            turn_given_at: now(),
            turn_holder: None,
            inbox,
            members: BTreeMap::new(),
            agenda: Agenda::default(),
            hooks,
            attachments,
            pace,
            last_id: 0,
            exits_checked_at: 0,
            sweep_at: None,
            waiting: Vec::new(),
            taken_pids: HashSet::new(),
        })
    }

    /// Fails once the thread that reads the kernel's events has, after which nothing can be recorded.
    pub fn check(&self) -> Result<()> {
        anyhow::ensure!(!self.inbox.has_reader_failed, READER_FAILED);
        Ok(())
    }

    /// Changes the budget.
    pub fn set_max_overhead(&self, max_overhead: f64) {
        // Only the first call can fail.
        let _ = self.hooks.capture.set_budget(max_overhead);
    }

    /// What a signal handler must suspend before memsampler stops.
    pub fn attachments(&self) -> Arc<Attachments> {
        self.attachments.clone()
    }

    /// Returns at once. Attaches take turns, and so do their rundowns.
    pub fn add(&mut self, process: Arc<Process>, options: Options) -> MemberId {
        let options = Options { skips_last_look: true, ..options };
        self.add_member(process, options, self.pace, LookPolicy::WhenClimbing)
    }

    fn add_member(&mut self, process: Arc<Process>, options: Options, pace: Pace, policy: LookPolicy) -> MemberId {
        self.last_id += 1;
        let id = MemberId(self.last_id);
        let looks = options.contents.then(|| Looks::new(process.clone(), policy));
        let (mut member, job) = Member::new(id, process, options, pace, &self.attachments);
        member.looks = looks;
        if policy == LookPolicy::WhenClimbing {
            member.turn = Turn::Wait;
        }
        member.stage = Stage::Waiting(Box::new(job));
        self.insert(id, member);
        id
    }

    fn insert(&mut self, id: MemberId, member: Member) {
        if matches!(member.stage, Stage::Waiting(_)) {
            self.waiting.push(id);
        } else {
            self.taken_pids.insert(member.process().pid());
        }
        self.members.insert(id, member);
        self.agenda.wake(id);
    }

    /// Ends a member's recording, soon. One whose process exits ends by itself.
    pub fn remove(&mut self, id: MemberId) {
        if let Some(member) = self.members.get(&id) {
            member.leave();
            self.agenda.wake(id);
        }
    }

    /// Ends the recording of each member that passes `test`, soon.
    fn remove_if(&mut self, test: impl Fn(&Member) -> bool) {
        for (&id, member) in self.members.iter().filter(|(_, member)| test(member)) {
            member.leave();
            self.agenda.wake(id);
        }
    }

    /// Puts the malloc probes on a member that is attached to, or takes them off, soon.
    pub fn set_probed(&mut self, id: MemberId, is_probed: bool) {
        if let Some(member) = self.members.get(&id) {
            member.attachment.set_probed(is_probed);
        }
    }

    /// Waits up to `timeout` for inputs, and hands on the chunks that are ready.
    pub fn poll(&mut self, timeout: Duration, sink: &mut impl FleetSink) {
        self.give_turn_at_looking();
        for (id, departure) in self.advance(timeout, &mut TaggingSink::new(sink)) {
            match departure {
                Departure::AttachFailed(error) if error.is::<Replaced>() => sink.replaced(id, error),
                Departure::AttachFailed(error) => sink.failed(id, error),
                Departure::Recorded { .. } => {}
            }
        }
    }

    /// Ends every recording.
    pub fn finish(mut self, sink: &mut impl FleetSink) {
        self.remove_if(|_| true);
        let deadline = now() + LONGEST_FINISH;
        while !self.members.is_empty() && now() < deadline {
            self.poll(Duration::from_millis(20), sink);
        }
        for (id, member) in std::mem::take(&mut self.members) {
            sink.warning(id, "its last window is lost, because a call to the kernel has not returned");
            // Dropping it would wait for that call too. The probes end with memsampler.
            std::mem::forget(member);
        }
    }

    fn give_turn_at_looking(&mut self) {
        let time = now();
        if time < self.turn_given_at + TURN_PERIOD {
            return;
        }
        let elapsed = time - std::mem::replace(&mut self.turn_given_at, time);
        // The kernel adds up thousands of threads for memsampler's CPU time, so it is read only around a turn.
        let mut cpu_time = 0;
        if let Some((id, cpu_time_before)) = self.turn_holder {
            cpu_time = own_cpu_time().saturating_sub(cpu_time_before);
            self.set_turn(id, Turn::Wait);
        }
        let applicants = self.agenda.applicants().filter_map(|id| Some(self.members.get(&id)?.as_applicant(id)));
        let chosen = self.look_queue.choose(&Vec::from_iter(applicants), elapsed, cpu_time);
        self.turn_holder = chosen.map(|id| (id, own_cpu_time()));
        if let Some(id) = chosen {
            self.set_turn(id, Turn::Granted);
        }
    }

    fn set_turn(&mut self, id: MemberId, turn: Turn) {
        if let Some(member) = self.members.get_mut(&id) {
            member.turn = turn;
            self.agenda.wake(id);
        }
    }

    /// Queues the attach of each member that is the earliest with its pid.
    fn queue_attaches(&mut self) {
        for id in std::mem::take(&mut self.waiting) {
            let Some(member) = self.members.get_mut(&id) else { continue };
            if !self.taken_pids.insert(member.process().pid()) {
                self.waiting.push(id);
            } else if let Stage::Waiting(job) = std::mem::replace(&mut member.stage, Stage::Attaching) {
                self.workers.attach(*job, Box::new(self.inbox.notifier(id)));
            }
        }
    }

    /// One round of all work. It gives the members that have left.
    fn advance(&mut self, timeout: Duration, sinks: &mut dyn SinkRouter) -> Vec<(MemberId, Departure)> {
        self.queue_attaches();
        let inputs = self.inbox.receive(timeout);
        // A member's first step was reported before its first event, so it is here by now.
        let mut departures = self.take_reports(sinks);
        let time = now();
        for (id, inputs) in inputs {
            if let Some(member) = self.members.get_mut(&id) {
                member.add_inputs(inputs, time, sinks.sink_for(id));
                self.agenda.wake(id);
            }
        }
        self.check_for_exits(time);
        if self.sweep_at.take_if(|due| *due <= time).is_some() {
            self.hooks.capture.keep_blocks_of(&self.taken_pids);
        }
        for id in self.agenda.due(time) {
            departures.extend(self.poll_member(id, time, sinks.sink_for(id)).map(|departure| (id, departure)));
        }
        departures.iter().for_each(|(id, _)| self.forget(*id));
        departures
    }

    fn poll_member(&mut self, id: MemberId, time: u64, sink: &mut dyn Sink) -> Option<Departure> {
        let member = self.members.get_mut(&id)?;
        // The others are left to `check_for_exits`.
        if !member.pace.skips_quiet_members && member.process().has_exited() {
            member.leave();
        }
        let has_reader_failed = self.inbox.has_reader_failed;
        let complete_until = if has_reader_failed { time } else { self.inbox.complete_until };
        if member.poll(time, complete_until, sink) {
            return Some(Departure::Recorded { was_oom_killed: member.pipeline.was_oom_killed() });
        }
        if matches!(member.stage, Stage::Attached) && (member.is_leaving() || has_reader_failed) {
            if has_reader_failed {
                member.pipeline.end_early(READER_FAILED, sink);
            }
            self.workers.detach(id, Box::new(member.begin_detach()));
        }
        self.agenda.plan(id, member.next_poll(time), member.need() != Need::None);
        None
    }

    fn take_reports(&mut self, sinks: &mut dyn SinkRouter) -> Vec<(MemberId, Departure)> {
        let mut failures = Vec::new();
        while let Ok((id, report)) = self.workers.reports.try_recv() {
            let Some(member) = self.members.get_mut(&id) else { continue };
            self.agenda.wake(id);
            match report {
                Report::Step(step) => member.take_step(step, sinks.sink_for(id)),
                Report::Attached(outcome) => match *outcome {
                    Ok(first) => self.start_recording(id, first, sinks),
                    Err(error) => failures.push((id, Departure::AttachFailed(error))),
                },
                Report::Detached(detached) => {
                    self.census_scheduler.remove(id);
                    member.end_detach(*detached, sinks.sink_for(id));
                }
            }
        }
        failures
    }

    fn start_recording(&mut self, id: MemberId, first: Option<FirstCensus>, sinks: &mut dyn SinkRouter) {
        let Some(member) = self.members.get_mut(&id) else { return };
        let reading = first.map(|FirstCensus { census, reading }| {
            let taker = Arc::new(CensusTaker::new(census, member.process().clone(), self.inbox.notifier(id)));
            self.census_scheduler.add(id, taker.clone(), &reading);
            member.census = Some(taker);
            reading
        });
        member.start_recording(reading, sinks.sink_for(id));
    }

    /// Where quiet members are skipped, an exit is known by its event, and this is only for an event that was lost.
    fn check_for_exits(&mut self, time: u64) {
        if time >= self.exits_checked_at + self.pace.check_period {
            self.exits_checked_at = time;
            self.remove_if(|member| member.pace.skips_quiet_members && member.process().has_exited());
        }
    }

    fn forget(&mut self, id: MemberId) {
        if let Some(member) = self.members.remove(&id) {
            self.hooks.ring_reader.remove(member.process().pid());
            self.taken_pids.remove(&member.process().pid());
        }
        self.agenda.remove(id);
        self.sweep_at.get_or_insert(now() + SWEEP_DELAY);
    }
}
