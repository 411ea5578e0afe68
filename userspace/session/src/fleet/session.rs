//! The recording of one process or one service, for a user who waits for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use memsampler_capture::{Capacity, Capture, FollowOptions};
use memsampler_process::{Process, Scope, Service};
use memsampler_unwind::Preloaded;

use super::member::{Member, Stage};
use super::others::Others;
use super::{Departure, Fleet};
use crate::attach::attachment::Attachments;
use crate::attach::job::{AttachJob, FirstCensus, Replaced};
use crate::attach::own_memory;
use crate::build::pipeline::progress::Progress;
use crate::multiplexer::{MAIN, Multiplexer};
use crate::options::Options;
use crate::pace::{FEW, Pace};
use crate::sink::Sink;
use crate::snapshot::looks::{LookPolicy, Looks};
use crate::snapshot::triggers::Triggers;

/// Each exec during the attach starts it over. A chain of wrappers, each of which execs the next, is shorter than this.
const MAX_RETRIES: u32 = 4;
const FINISH_TICK: Duration = Duration::from_millis(5);
/// After this the recording begins, and the processes that still wait for their hooks get them meanwhile.
const LONGEST_ATTACH: Duration = Duration::from_secs(20);

/// A process that is being recorded, with the others that [`Options::scope`] names.
pub struct Session {
    fleet: Fleet,
    others: Option<Others>,
    multiplexer: Multiplexer,
    /// Whether the recording goes on after the main process has exited.
    outlives_main: bool,
    is_finishing: bool,
    was_oom_killed: bool,
    _unwind_tables: Preloaded,
}

impl Session {
    /// Returns once every probe is live. `is_interrupted` cuts the wait for the runtime's names short.
    ///
    /// The attach runs on the calling thread, because only that one can release a command that it holds by ptrace.
    pub fn attach(
        process: Arc<Process>,
        options: &Options,
        attachments: Arc<Attachments>,
        is_interrupted: impl Fn() -> bool,
        sink: &mut impl Sink,
    ) -> Result<Self> {
        memsampler_capture::check_privileges()?;
        memsampler_capture::check_btf()?;
        let mut retries = 0;
        loop {
            let (member, mut job) = Member::new(MAIN, process.clone(), options.clone(), Pace::ONE, &attachments);
            let outcome = Self::try_attach(member, &mut job, attachments.clone(), &is_interrupted, sink);
            match job.check_outcome(outcome) {
                Ok((mut session, first)) => {
                    session.fleet.start_recording(MAIN, first, &mut session.multiplexer.sink(MAIN, sink));
                    session.attach_others(is_interrupted, sink);
                    return Ok(session);
                }
                Err(error) if error.is::<Replaced>() && retries < MAX_RETRIES && !is_interrupted() => retries += 1,
                Err(error) => return Err(error),
            }
        }
    }

    /// It gives `sink` no chunk, so that it can be tried again.
    fn try_attach(
        mut member: Member,
        job: &mut AttachJob,
        attachments: Arc<Attachments>,
        is_interrupted: impl Fn() -> bool,
        sink: &mut dyn Sink,
    ) -> Result<(Self, Option<FirstCensus>)> {
        let process = member.process().clone();
        memsampler_capture::check_target(&process)?;
        let Options { follow, force, max_overhead, .. } = job.options;
        let service = Service { main: process.clone(), scope: job.options.scope.clone() };
        let capacity = capacity_for(&service, follow);
        // A command has not run yet, so it is neither near its limit nor at work for anyone.
        if !force && !follow.launched {
            let remedy = "run it from outside that cgroup, use `memsampler explain`, or add --force";
            own_memory::check(&process, capacity.bytes(), remedy)?;
        }
        let snapshots = member.attachment.snapshots.clone();
        member.triggers = Some(Triggers::new(process.clone(), &job.options.triggers, force, snapshots)?);
        let policy = if follow.launched { LookPolicy::AfterLaunch } else { LookPolicy::Throughout };
        member.looks = job.options.contents.then(|| Looks::new(process.clone(), policy));

        // The runtime lists its code while the programs load.
        job.start()?;
        let (capture, unwind_tables) = load_programs_and_tables(&process, capacity)?;
        capture.set_budget(max_overhead)?;
        let mut fleet = Fleet::new(capture, Pace::ONE, attachments)?;
        let first = job.finish(&fleet.hooks, fleet.inbox.notifier(MAIN), |step| {
            // The ring's reader sends empty batches meanwhile, which must not fill the inbox before the first event.
            fleet.inbox.receive(Duration::ZERO);
            member.take_step(step, sink);
            !is_interrupted()
        })?;
        fleet.insert(MAIN, member);
        let others = (service.scope != Scope::Alone).then(|| Others::start(&service, &job.options, &fleet));
        let session = Self {
            others: others.transpose()?,
            fleet,
            multiplexer: Multiplexer::default(),
            outlives_main: matches!(service.scope, Scope::Cgroup(_)),
            is_finishing: false,
            was_oom_killed: false,
            _unwind_tables: unwind_tables,
        };
        Ok((session, first))
    }

    /// Waits until the processes that were there at the start have their hooks, so that none misses what follows.
    fn attach_others(&mut self, is_interrupted: impl Fn() -> bool, sink: &mut impl Sink) {
        let start = Instant::now();
        while self.others.as_ref().is_some_and(|others| others.is_attaching(&self.fleet))
            && start.elapsed() < LONGEST_ATTACH
            && !is_interrupted()
            && self.poll(sink)
        {}
    }

    /// Does a few milliseconds' work, and says whether the recording goes on. It ends with the main process, or for a
    /// cgroup with the last.
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        if let Some(others) = &mut self.others {
            others.admit(&mut self.fleet, &mut self.multiplexer, sink);
        }
        // The ring's reader sends a batch after each of its waits, so this wakes once for each.
        self.advance(2 * Pace::ONE.idle_wait, sink);
        let is_main_attached = self.fleet.members.get(&MAIN).is_some_and(|main| matches!(main.stage, Stage::Attached));
        let outlives_main = self.outlives_main && self.fleet.check().is_ok();
        is_main_attached || (outlives_main && self.others.as_ref().is_some_and(Others::has_any))
    }

    fn advance(&mut self, timeout: Duration, sink: &mut impl Sink) {
        if let Some(others) = &mut self.others {
            others.assign_turns(&mut self.fleet);
        }
        for (id, departure) in self.fleet.advance(timeout, &mut self.multiplexer.sink(MAIN, sink)) {
            self.multiplexer.remove(id);
            match (id, departure, &mut self.others) {
                (MAIN, Departure::Recorded { was_oom_killed }, _) => self.was_oom_killed = was_oom_killed,
                // An attach that the end of the recording has called off is no failure.
                (_, Departure::AttachFailed(_), Some(others)) if self.is_finishing => others.forget(id),
                (_, departure, Some(others)) => others.note_departure(id, departure, &mut self.fleet, sink),
                (_, _, None) => {}
            }
        }
    }

    /// The numbers for a progress line.
    pub fn progress(&self) -> Progress {
        let attached = self.fleet.members.values().filter(|member| matches!(member.stage, Stage::Attached));
        Progress::of_all(&Vec::from_iter(attached.map(|member| &member.pipeline)))
    }

    /// Takes a last census, detaches, and writes the rest of the recording. Says whether the OOM killer took the main
    /// process.
    ///
    /// `cuts_look_short` is asked again and again during the last looks at the heaps, and only then.
    pub fn finish(mut self, cuts_look_short: impl Fn() -> bool, sink: &mut impl Sink) -> bool {
        self.is_finishing = true;
        self.fleet.remove_if(|_| true);
        self.others.iter_mut().for_each(|others| others.look_turns.begin_last_looks());
        while !self.fleet.members.is_empty() {
            self.advance(FINISH_TICK, sink);
            let Some(progress) = self.fleet.members.values().find_map(Member::last_look) else { continue };
            sink.looking(Some(progress.fraction()));
            if cuts_look_short() {
                progress.stop();
                self.others.iter_mut().for_each(|others| others.look_turns.call_off_last_looks());
            }
        }
        self.multiplexer.finish(sink);
        self.was_oom_killed
    }
}

fn capacity_for(service: &Service, follow: FollowOptions) -> Capacity {
    if follow.sample_interval.is_some() && follow.lifetimes {
        Capacity::Large
    } else if service.others().len() >= FEW {
        Capacity::Shared
    } else {
        Capacity::Usual
    }
}

/// The unwind tables of large files are read before the hooks go on, since the ring could fill meanwhile.
fn load_programs_and_tables(process: &Arc<Process>, capacity: Capacity) -> Result<(Arc<Capture>, Preloaded)> {
    std::thread::scope(|scope| {
        let reading = std::thread::Builder::new().spawn_scoped(scope, || Preloaded::of(process));
        let capture = Capture::load(capacity)?;
        let tables = reading.ok().and_then(|thread| thread.join().ok());
        Ok((Arc::new(capture), tables.unwrap_or_default()))
    })
}
