//! The recording of one process, as a fleet of one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use memsampler_capture::{Capacity, Capture};
use memsampler_process::Process;
use memsampler_unwind::Preloaded;

use super::member::{Member, Stage};
use super::{Departure, Fleet};
use crate::attach::attachment::Attachments;
use crate::attach::job::{AttachJob, FirstCensus, Replaced};
use crate::attach::own_memory;
use crate::build::pipeline::progress::Progress;
use crate::options::Options;
use crate::pace::Pace;
use crate::sink::{MemberId, OnlySink, Sink};
use crate::snapshot::looks::{LookPolicy, Looks};
use crate::snapshot::triggers::Triggers;

const ID: MemberId = MemberId(0);
/// Each exec during the attach starts it over. A chain of wrappers, each of which execs the next, is shorter than this.
const MAX_RETRIES: u32 = 4;
const FINISH_TICK: Duration = Duration::from_millis(5);

/// A process that is being recorded.
pub struct Session {
    fleet: Fleet,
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
            let (member, mut job) = Member::new(ID, process.clone(), options.clone(), Pace::ONE, &attachments);
            let outcome = Self::try_attach(member, &mut job, attachments.clone(), &is_interrupted, sink);
            match job.check_outcome(outcome) {
                Ok((mut session, first)) => {
                    session.fleet.start_recording(ID, first, &mut OnlySink(sink));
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
        let has_fixed_interval = follow.sample_interval.is_some() && follow.lifetimes;
        let capacity = if has_fixed_interval { Capacity::Large } else { Capacity::Usual };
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
        let first = job.finish(&fleet.hooks, fleet.inbox.notifier(ID), |step| {
            // The ring's reader sends empty batches meanwhile, which must not fill the inbox before the first event.
            fleet.inbox.receive(Duration::ZERO);
            member.take_step(step, sink);
            !is_interrupted()
        })?;
        fleet.members.insert(ID, member);
        Ok((Self { fleet, _unwind_tables: unwind_tables }, first))
    }

    /// Does a few milliseconds' work, and says whether the process is still being followed.
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        // The ring's reader sends a batch after each of its waits, so this wakes once for each.
        self.fleet.advance(2 * Pace::ONE.idle_wait, &mut OnlySink(sink));
        self.fleet.members.get(&ID).is_some_and(|member| matches!(member.stage, Stage::Attached))
    }

    /// The numbers for a progress line.
    pub fn progress(&self) -> Progress {
        self.fleet.members.get(&ID).map(|member| member.pipeline.progress()).unwrap_or_default()
    }

    /// Takes a last census, detaches, and writes the rest of the recording. Says whether the OOM killer ended it.
    ///
    /// `cuts_look_short` is asked again and again during the last look at the heaps, and only then.
    pub fn finish(mut self, cuts_look_short: impl Fn() -> bool, sink: &mut impl Sink) -> bool {
        self.fleet.remove(ID);
        while !self.fleet.members.is_empty() {
            if let [(_, Departure::Recorded { was_oom_killed })] =
                self.fleet.advance(FINISH_TICK, &mut OnlySink(sink))[..]
            {
                return was_oom_killed;
            }
            if let Some(progress) = self.fleet.members.get(&ID).and_then(Member::last_look) {
                sink.looking(Some(progress.fraction()));
                if cuts_look_short() {
                    progress.stop();
                }
            }
        }
        false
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
