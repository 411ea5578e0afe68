//! The thread that attaches to one process after another, so that no two rundowns run at once.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use memsampler_capture::{Capture, Notice};
use memsampler_census::Census;
use memsampler_process::{AddressSpace, Process, now};

use super::Step;
use super::rounds::Activity;
use crate::collector::Collector;
use crate::member::first_census;
use crate::{Hold, MemberId, Options, RUNDOWN_WAIT, vigil};

pub(super) struct Request {
    pub(super) id: MemberId,
    pub(super) process: Arc<Process>,
    /// The process's when its recording was described.
    pub(super) before: AddressSpace,
    pub(super) options: Options,
    pub(super) hold: Arc<Hold>,
    pub(super) activity: Arc<Activity>,
    pub(super) notify: Box<dyn Fn(Notice) + Send + Sync>,
}

pub(super) struct Attacher(Sender<Request>);

impl Attacher {
    pub(super) fn start(capture: Arc<Capture>, collector: Collector, steps: Sender<(MemberId, Step)>) -> Result<Self> {
        let (sender, requests) = mpsc::channel::<Request>();
        std::thread::Builder::new().name("attach".into()).spawn(move || {
            for request in requests {
                let id = request.id;
                let hold = request.hold.clone();
                let report = |step| drop(steps.send((id, step)));
                // What one process holds must not keep all later ones from their turn.
                let outcome = catch_unwind(AssertUnwindSafe(|| attach(request, &capture, &collector, report)));
                report(outcome.unwrap_or_else(|_| bail!("memsampler failed; please report this")).unwrap_or_else(
                    |error| {
                        hold.unfollow();
                        Step::Failed(error)
                    },
                ));
            }
        })?;
        Ok(Self(sender))
    }

    pub(super) fn queue(&self, request: Request) {
        let _ = self.0.send(request);
    }
}

fn attach(request: Request, capture: &Arc<Capture>, collector: &Collector, report: impl Fn(Step)) -> Result<Step> {
    let Request { id, process, before, options, hold, activity, notify } = request;
    let hook = || {
        let (options, warning) = vigil::feasible(&options, &process)?;
        let is_wanted = || !activity.is_called_off() && !process.has_exited();
        ensure!(is_wanted(), "process {} left before its turn", process.pid());
        memsampler_capture::check_target(&process)?;
        hold.start_watcher(&process, memsampler_runtimes::Options { is_one_of_many: true, ..options.of_runtime() });
        let start = Instant::now();
        let is_ready = || options.is_held || hold.watcher(|watcher| watcher.is_ready());
        while !is_ready() && start.elapsed() < RUNDOWN_WAIT && is_wanted() {
            std::thread::sleep(Duration::from_millis(2));
        }
        ensure!(is_wanted(), "process {} left during the attach", process.pid());
        report(Step::Began(now(), warning));
        collector.add(id, process.clone());
        hold.follow(|| capture.follow(process.clone(), options.follow, memsampler_runtimes::load_library, notify))?;
        let mut census = Census::new(process.clone());
        let first = first_census(&mut census, &process)?;
        Ok(Step::Attached(first.map(Box::new), Box::new(census)))
    };
    vigil::judge_attach(hook(), &process, &before)
}
