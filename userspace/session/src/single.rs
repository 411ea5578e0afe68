//! The recording of one process.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use memsampler_capture::{Capacity, Capture};
use memsampler_census::{Census, Reading};
use memsampler_facts::SECOND;
use memsampler_process::{Process, now};
use memsampler_unwind::Preloaded;

use crate::collector::{COLLECTOR_FAILED, Collector, Pace};
use crate::heap::Triggers;
use crate::hold::HoldGuard;
use crate::inbox::Inbox;
use crate::member::{Member, MemberId, first_census};
use crate::pipeline::Pipeline;
use crate::surveyor::{Series, Surveyor};
use crate::vigil::{self, Replaced, Vigil};
use crate::{DELAY, Hold, Options, Progress, RUNDOWN_WAIT, Sink, own_memory};

const TICK: Duration = Duration::from_millis(50);
/// A chain of wrappers, each of which execs the next, is shorter.
const MAX_RETRIES: u32 = 4;

/// A process being recorded.
pub struct Session {
    // First, so that it is dropped first: the threads below may be waiting for room in it.
    inbox: Inbox,
    member: Member,
    collector: Collector,
    surveyor: Option<Surveyor>,
    vigil: Vigil,
    _tables: Preloaded,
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
        let mut retries = 0..MAX_RETRIES;
        loop {
            let before = process.address_space();
            let outcome = Self::hook(process.clone(), options, hold.clone(), &is_interrupted, sink);
            match vigil::judge_attach(outcome, &process, &before) {
                Ok((mut session, first)) => {
                    session.member.pipeline.start_from(first, sink);
                    return Ok(session);
                }
                Err(error) if error.is::<Replaced>() && retries.next().is_some() && !is_interrupted() => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Gives `sink` no chunk, so that it can be done again.
    fn hook(
        process: Arc<Process>,
        options: &Options,
        hold: Arc<Hold>,
        is_interrupted: impl Fn() -> bool,
        sink: &mut impl Sink,
    ) -> Result<(Self, Option<Reading>)> {
        memsampler_capture::check_target(&process)?;
        let (options, warning) = vigil::feasible(options, &process)?;
        let options = &options;
        let hold = HoldGuard(hold);
        let follow = options.follow;
        let id = MemberId::default();
        let capacity =
            if follow.sample_interval.is_some() && follow.lifetimes { Capacity::Large } else { Capacity::Usual };
        // A command has not run yet, so it is neither near its limit nor at work for anyone.
        if !options.force && !follow.launched {
            let remedy = "run it from outside that cgroup, use `memsampler explain`, or add --force";
            own_memory::check(&process, capacity.bytes(), remedy)?;
        }
        let mut triggers = Triggers::new(process.clone(), &options.triggers, options.force, hold.0.heap.clone())?;
        let mut pipeline = Pipeline::new(&process, options);
        hold.0.start_watcher(&process, options.of_runtime());
        let (capture, tables) = std::thread::scope(|scope| {
            let tables = std::thread::Builder::new().spawn_scoped(scope, || Preloaded::of(&process));
            (Capture::load(capacity), tables.ok().and_then(|thread| thread.join().ok()).unwrap_or_default())
        });
        let capture = Arc::new(capture?);
        capture.set_budget(options.max_overhead)?;

        // The probes come after the rundown, so that its allocations neither show as the target's nor spend the budget.
        let stop_waiting = || follow.launched || is_interrupted() || process.has_exited();
        hold.0.wait_for_runtime(RUNDOWN_WAIT, &mut pipeline, stop_waiting, sink);

        let inbox = Inbox::new();
        let pace = Pace { idle_wait: TICK, finalizer_period: follow.lifetimes.then_some(SECOND) };
        let collector = Collector::start(capture.clone(), pace, inbox.sender())?;
        collector.add(id, process.clone());
        pipeline.begin(now());
        warning.into_iter().for_each(|warning| pipeline.journal.warn(warning, sink));
        hold.0.follow(|| {
            capture.follow(process.clone(), follow, memsampler_runtimes::load_library, inbox.notifier(id))
        })?;
        let mut census = Census::new(process.clone());
        let first = if follow.lifetimes { first_census(&mut census, &process)? } else { None };
        let census = Series::new(census, process.clone(), inbox.notifier(id));
        let surveyor = first.as_ref().map(|first| Surveyor::start(census, first, inbox.sender())).transpose()?;
        first.iter().for_each(|first| triggers.rss(first.rss()));
        let member = Member::new(process, Some(triggers), hold, pipeline);
        let vigil = Vigil::new(options, SECOND);
        Ok((Self { inbox, member, collector, surveyor, vigil, _tables: tables }, first))
    }

    /// Does a few milliseconds' work, and says whether the process is still there to be followed.
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        // The collector sends something in every tick, so this wakes once for each.
        self.receive(2 * TICK, sink);
        self.member.pipeline.advance(self.inbox.complete_until.saturating_sub(DELAY), sink);
        if self.inbox.is_closed {
            self.member.pipeline.journal.warn(format!("the recording ends early: {COLLECTOR_FAILED}"), sink);
            // Nothing more will be seen, which must not pass for a process that does nothing.
            self.member.pipeline.journal.quality.lost_events += 1;
            return false;
        }
        !self.member.process.has_exited() && self.vigil.check(&mut self.member, now(), sink)
    }

    fn receive(&mut self, timeout: Duration, sink: &mut impl Sink) {
        self.inbox.receive(timeout, |_, delivery| {
            self.vigil.hear(&delivery);
            self.member.take(delivery, sink);
        });
        if !self.inbox.is_closed {
            self.member.meet_kernel();
        }
        self.member.hear_runtime(sink);
    }

    /// The numbers for a progress line.
    pub fn progress(&self) -> Progress {
        self.member.pipeline.progress()
    }

    /// Takes a last census, detaches, and writes the rest of the recording. Says whether the OOM killer ended it.
    pub fn finish(mut self, sink: &mut impl Sink) -> bool {
        let triggers = self.member.triggers.take();
        let outcomes = self.receive_during(sink, move || triggers.map(|mut triggers| triggers.finish()));
        self.member.pipeline.add_outcomes(outcomes.flatten().unwrap_or_default(), sink);
        // The runtime goes first, so that the census does not count the buffers of our own streams.
        let hold = self.member.hold.0.clone();
        let surveyor = self.surveyor.take();
        let (last, end) = self
            .receive_during(sink, move || {
                hold.finish_watcher();
                (surveyor.and_then(Surveyor::finish), now())
            })
            .unwrap_or_else(|| (None, now()));
        self.receive(Duration::ZERO, sink);
        let hold = self.member.hold.0.clone();
        self.receive_during(sink, move || hold.unfollow());
        self.collector.stop();
        while !self.inbox.is_closed {
            self.receive(TICK, sink);
        }
        self.member.pipeline.finish(end, last, sink);
        self.member.pipeline.journal.description.oom_killed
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
