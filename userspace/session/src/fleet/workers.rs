//! The threads that attach and detach, both of which wait for the target and the kernel.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::{Result, bail};
use memsampler_capture::Notice;

use super::member::Detached;
use crate::attach::job::{AttachJob, AttachStep, FirstCensus, Hooks};
use crate::sink::MemberId;
use crate::turns::take_turns;

/// Attaches take turns, so that rundowns do not pile up. One that takes longer than this no longer holds up the rest.
const ATTACH_PATIENCE: Duration = Duration::from_secs(2);

type Notifier = Box<dyn Fn(Notice) + Send + Sync>;
type DetachJob = Box<dyn FnOnce() -> Detached + Send>;

/// What those threads report about a member.
pub(super) enum Report {
    Step(AttachStep),
    Attached(Box<Result<Option<FirstCensus>>>),
    Detached(Box<Detached>),
}

pub(super) struct Workers {
    attach_queue: Sender<(AttachJob, Notifier)>,
    report_sender: Sender<(MemberId, Report)>,
    pub(super) reports: Receiver<(MemberId, Report)>,
}

impl Workers {
    pub(super) fn start(hooks: Hooks) -> Result<Self> {
        let (attach_queue, jobs) = mpsc::channel();
        let (report_sender, reports) = mpsc::channel();
        let sender = report_sender.clone();
        let attach = move |(job, notify)| run_attach(job, &hooks, notify, &sender);
        let work = move || take_turns(jobs, ATTACH_PATIENCE, attach);
        std::thread::Builder::new().name("attach".into()).spawn(work)?;
        Ok(Self { attach_queue, report_sender, reports })
    }

    pub(super) fn attach(&self, job: AttachJob, notify: Notifier) {
        let _ = self.attach_queue.send((job, notify));
    }

    /// Each detach gets a thread of its own. If none can be started, the caller's does the work.
    pub(super) fn detach(&self, id: MemberId, job: DetachJob) {
        let reports = self.report_sender.clone();
        let run = move |job: DetachJob| _ = reports.send((id, Report::Detached(Box::new(job()))));
        let (job_sender, jobs) = mpsc::channel();
        let run_there = run.clone();
        match std::thread::Builder::new().name("detach".into()).spawn(move || jobs.recv().map(run_there)) {
            Ok(_) => _ = job_sender.send(job),
            Err(_) => run(job),
        }
    }
}

fn run_attach(mut job: AttachJob, hooks: &Hooks, notify: Notifier, reports: &Sender<(MemberId, Report)>) {
    let id = job.id;
    let report_step = |step| {
        // The fleet's thread takes a runtime's facts at every poll, and need not be told to.
        matches!(step, AttachStep::AwaitingRuntime) || reports.send((id, Report::Step(step))).is_ok()
    };
    let attach = || {
        let outcome = job.start().and_then(|()| job.finish(hooks, notify, report_step));
        job.check_outcome(outcome)
    };
    // What one process holds must not keep all later ones from their turn.
    let outcome =
        catch_unwind(AssertUnwindSafe(attach)).unwrap_or_else(|_| bail!("memsampler failed; please report this"));
    if outcome.is_err() {
        job.attachment.remove_hooks();
    }
    let _ = reports.send((id, Report::Attached(Box::new(outcome))));
}
