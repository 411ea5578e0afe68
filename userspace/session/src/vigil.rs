//! Notices the changes in a process after which it cannot be followed as before.

use anyhow::{Error, Result, anyhow, ensure};
use memsampler_facts::Change;
use memsampler_process::{AddressSpace, Process};

use crate::inbox::Delivery;
use crate::member::Member;
use crate::{MallocMode, Options, Sink};

/// The kernel ties a process's probes to its main thread.
const NO_MAIN_THREAD: &str = "the main thread of the process has exited, and the kernel cannot probe it without one";

/// An exec that came before the hooks were on has sent no event, so all that was learnt of the process is stale.
#[derive(Debug)]
pub(crate) struct Replaced;

impl std::fmt::Display for Replaced {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("the process started another program during the attach; try again")
    }
}

impl std::error::Error for Replaced {}

/// An exit or an exec can make any step of an attach fail, for a reason that would mislead, or succeed in vain.
pub(crate) fn judge_attach<T>(outcome: Result<T>, process: &Process, before: &AddressSpace) -> Result<T> {
    match (outcome, process.is_ending()) {
        (_, false) if before.is_gone() => Err(Error::new(Replaced)),
        // A kernel thread never had any memory.
        (Err(_), true) if before.was_there() || process.has_exited() => {
            Err(anyhow!("process {} exited during the attach; to follow a short run, give -- COMMAND", process.pid()))
        }
        (outcome, _) => outcome,
    }
}

/// What of `options` can be had of this process, and a warning if that is less.
pub(crate) fn feasible(options: &Options, process: &Process) -> Result<(Options, Option<String>)> {
    let mut options = options.clone();
    if options.follow.malloc == MallocMode::Off || !process.has_lost_main_thread() {
        return Ok((options, None));
    }
    ensure!(options.follow.malloc == MallocMode::Auto, "{NO_MAIN_THREAD}; use --malloc off");
    options.follow.malloc = MallocMode::Off;
    Ok((options, Some(format!("malloc is not watched, because {NO_MAIN_THREAD}"))))
}

pub(crate) struct Vigil {
    has_executed: bool,
    is_malloc_watched: bool,
    /// Between looks at the main thread.
    period: u64,
    looked: u64,
    lacked_main_thread: bool,
}

impl Vigil {
    pub(crate) fn new(options: &Options, period: u64) -> Self {
        let is_malloc_watched = options.follow.malloc != MallocMode::Off;
        Self { has_executed: false, is_malloc_watched, period, looked: 0, lacked_main_thread: false }
    }

    pub(crate) fn hear(&mut self, delivery: &Delivery) {
        if let Delivery::Batch(batch) = delivery {
            self.has_executed |= batch.changes.iter().any(|(_, change, _)| *change == Change::Executed);
        }
    }

    /// Says whether the recording can go on.
    pub(crate) fn check(&mut self, member: &mut Member, time: u64, sink: &mut impl Sink) -> bool {
        if std::mem::take(&mut self.has_executed) && member.process.is_64_bit().is_ok_and(|is_64_bit| !is_64_bit) {
            let message =
                "the process has started a 32-bit program, which cannot be followed, so the recording ends there";
            member.pipeline.journal.warn(message.into(), sink);
            return false;
        }
        if self.is_malloc_watched && time >= self.looked + self.period {
            self.looked = time;
            // In an ordinary exit the main thread may go first, so it takes two looks.
            let lacks = member.process.has_lost_main_thread();
            if std::mem::replace(&mut self.lacked_main_thread, lacks) && lacks {
                self.is_malloc_watched = false;
                member.hold.0.give_up_malloc();
                member.pipeline.journal.warn(format!("malloc is no longer watched, because {NO_MAIN_THREAD}"), sink);
            }
        }
        true
    }
}
