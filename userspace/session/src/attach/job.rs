//! The steps of an attach, which are the same for a recording, `top` and the agent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use memsampler_capture::{Capture, MallocMode, Notice};
use memsampler_census::{Census, Reading};
use memsampler_process::isolation::{Suspect, unless_stuck};
use memsampler_process::{AddressSpace, Process, now};

use super::attachment::{Attachment, RUNDOWN_WAIT};
use crate::ingest::finalizer::FinalizerSampler;
use crate::ingest::ring_reader::RingReader;
use crate::options::Options;
use crate::pace::Pace;
use crate::sink::MemberId;

/// The kernel ties a process's probes to its main thread.
pub(crate) const NO_MAIN_THREAD: &str =
    "the main thread of the process has exited, and the kernel cannot probe it without one";

/// An exec that came before the hooks were on has sent no event, so all that was learnt of the process is stale.
#[derive(Debug, thiserror::Error)]
#[error("the process started another program during the attach; try again")]
pub(crate) struct Replaced;

/// How far an attach has got.
pub(crate) enum AttachStep {
    /// The runtime is listing its code. What it has sent must be taken, or its queue fills.
    AwaitingRuntime,
    /// The recording begins at this time, and the hooks come next.
    Began { time: u64, lacks_main_thread: bool },
}

/// The census that follows the hooks, so that nothing falls between the two.
pub(crate) struct FirstCensus {
    pub(crate) census: Census,
    pub(crate) reading: Reading,
}

/// What all attaches of one fleet share.
#[derive(Clone)]
pub(crate) struct Hooks {
    pub(crate) capture: Arc<Capture>,
    pub(crate) ring_reader: RingReader,
}

/// An attach that is still to be done.
pub(crate) struct AttachJob {
    pub(crate) id: MemberId,
    pub(crate) attachment: Arc<Attachment>,
    /// The process's address space when its recording was described.
    pub(crate) address_space: AddressSpace,
    pub(crate) options: Options,
    pub(crate) pace: Pace,
    pub(crate) is_cancelled: Arc<AtomicBool>,
    pub(crate) lacks_main_thread: bool,
}

impl AttachJob {
    /// The first half, which needs no eBPF programs: it checks the process, and has its runtime begin to list its code.
    pub(crate) fn start(&mut self) -> Result<()> {
        let process = &self.attachment.process;
        ensure!(self.is_wanted(), "process {} left before its turn", process.pid());
        memsampler_capture::check_target(process)?;
        let malloc = &mut self.options.follow.malloc;
        if *malloc != MallocMode::Off && process.has_lost_main_thread() {
            ensure!(*malloc == MallocMode::Auto, "{NO_MAIN_THREAD}; use --malloc off");
            *malloc = MallocMode::Off;
            self.lacks_main_thread = true;
        }
        self.attachment.start_watcher(self.options.for_runtime(self.pace));
        Ok(())
    }

    /// The second half. `report` says whether to go on waiting for the runtime. There is no census if lifetimes are not
    /// followed, or if the process is exiting.
    pub(crate) fn finish(
        &self,
        hooks: &Hooks,
        notify: impl Fn(Notice) + Send + Sync + 'static,
        mut report: impl FnMut(AttachStep) -> bool,
    ) -> Result<Option<FirstCensus>> {
        let process = &self.attachment.process;
        let follow = self.options.for_hooks();
        // The probes come after the rundown, so that its allocations neither show as the target's nor spend the budget.
        if !self.options.is_standing_still() {
            self.attachment.wait_for_runtime(RUNDOWN_WAIT, || report(AttachStep::AwaitingRuntime) && self.is_wanted());
        }
        ensure!(self.is_wanted(), "process {} left during the attach", process.pid());

        report(AttachStep::Began { time: now(), lacks_main_thread: self.lacks_main_thread });
        let finalizer = follow.lifetimes.then(|| FinalizerSampler::new(process.clone(), self.pace.check_period));
        let capture = hooks.capture.clone();
        let pid = process.pid();
        let set_recipe = Box::new(move |recipe| capture.set_frame_recipe(pid, recipe));
        hooks.ring_reader.add(self.id, process.clone(), finalizer, set_recipe);
        let install =
            || hooks.capture.follow(process.clone(), follow, memsampler_runtimes::control::load_library, notify);
        self.attachment.install_hooks(install)?;
        if follow.lifetimes { first_census(process) } else { Ok(None) }
    }

    /// An exit or an exec can make any step fail, for a reason that would mislead, or succeed in vain.
    pub(crate) fn check_outcome<T>(&self, outcome: Result<T>) -> Result<T> {
        let process = &self.attachment.process;
        match (outcome, process.is_ending()) {
            (_, false) if self.address_space.is_gone() => Err(Error::new(Replaced)),
            // A kernel thread never had any memory.
            (Err(_), true) if self.address_space.was_there() || process.has_exited() => Err(anyhow!(
                "process {} exited during the attach; to follow a short run, give -- COMMAND",
                process.pid()
            )),
            (outcome, _) => outcome,
        }
    }

    fn is_wanted(&self) -> bool {
        !self.is_cancelled.load(Ordering::Relaxed) && !self.attachment.process.has_exited()
    }
}

fn first_census(process: &Arc<Process>) -> Result<Option<FirstCensus>> {
    let mut census = Census::new(process.clone());
    let take = move || census.take().map(|reading| FirstCensus { census, reading });
    match unless_stuck(Suspect::Process(process.pid()), take).and_then(|outcome| outcome) {
        Ok(first) => Ok(Some(first)),
        Err(_) if process.wait_for_exit(Duration::from_secs(1)) => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read the memory map of process {}", process.pid())),
    }
}
