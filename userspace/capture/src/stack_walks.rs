//! Probes the places at which a runtime takes the stacks of its own events, so that their native frames are seen too.
//!
//! Few programs have native code amid their managed frames. So the probes start with some savings, and get a share of
//! the budget only while the recording finds such stacks.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use libbpf_rs::{Link, UprobeOpts};
use memsampler_facts::SECOND;
use memsampler_process::{Mapping, Process, fd_path, now};

use crate::control_thread::{Command, ControlThread, Round};
use crate::notice::{Hook, Notice, Notify, Warnings};
use crate::overhead::DutyCycle;
use crate::probes;
use crate::target_entry::TargetEntry;

/// If the mapping is of a runtime's code, gives the offsets in its file at which the runtime begins to take a stack. Each
/// must be a direct call or jump.
pub type FindStackWalks = fn(&Process, &Mapping) -> Option<Vec<u64>>;

/// The time between readings of the meter while the probes are on, and while they are off.
const TICK: Duration = Duration::from_millis(25);
const IDLE_TICK: Duration = Duration::from_millis(250);
/// The probes get a share of the budget for this long after a stack has needed them.
const WANTED_FOR: u64 = 10 * SECOND;

/// A handle on the thread that switches one process's probes. Dropping it takes them off.
pub(crate) struct StackWalkProbes {
    pub(crate) thread: ControlThread,
    wanted_until: Arc<AtomicU64>,
}

impl StackWalkProbes {
    /// Returns once the probes are on, if the process has loaded a runtime already.
    pub(crate) fn start(entry: Arc<TargetEntry>, find: FindStackWalks, notify: Notify) -> Result<Self> {
        let wanted_until = Arc::new(AtomicU64::new(0));
        let mut switch = Switch {
            entry,
            find,
            notify,
            wanted_until: wanted_until.clone(),
            runtime: None,
            links: Vec::new(),
            failure: None,
            warnings: Warnings::default(),
        };
        switch.relocate();
        switch.set_on(true);
        Ok(Self { thread: ControlThread::spawn(|commands| switch.run(commands))?, wanted_until })
    }

    /// Takes note that a stack has just needed its native frames.
    pub(crate) fn want(&self) {
        self.wanted_until.store(now() + WANTED_FOR, Ordering::Relaxed);
    }
}

/// The file that holds the runtime.
struct RuntimeFile {
    mapping: Mapping,
    file: File,
    offsets: Vec<u64>,
}

struct Switch {
    entry: Arc<TargetEntry>,
    find: FindStackWalks,
    notify: Notify,
    wanted_until: Arc<AtomicU64>,
    runtime: Option<RuntimeFile>,
    links: Vec<Link>,
    /// Why this runtime cannot be probed. The user is told only if a stack needs it.
    failure: Option<String>,
    warnings: Warnings,
}

impl Switch {
    fn run(mut self, commands: &Receiver<Command>) {
        let capture = self.entry.capture.clone();
        let mut round = Round::default();
        let mut cycle = DutyCycle::default();
        let mut charged_at = now();
        let mut cost = 0;
        let mut has_overrun = false;
        while round.wait(commands, if self.links.is_empty() { IDLE_TICK } else { TICK }) {
            if round.must_relocate {
                self.relocate();
            }
            let time = now();
            let elapsed = time - std::mem::replace(&mut charged_at, time);
            let total = self.entry.meter().walk_cost;
            let spent = total.saturating_sub(std::mem::replace(&mut cost, total));
            let is_wanted = time < self.wanted_until.load(Ordering::Relaxed) && self.failure.is_none();
            let demand = if is_wanted { cycle.demand() } else { 0.0 };
            if let Some(allowance) = capture.overhead.walk_allowance(self.entry.process.pid(), demand) {
                cycle.charge(elapsed, spent, if is_wanted { allowance } else { 0.0 });
            }
            if is_wanted && !cycle.is_on() && !has_overrun {
                has_overrun = true;
                (self.notify)(Notice::Overrun(Hook::StackWalks));
            }
            self.set_on(cycle.is_on() && !round.is_paused);
            self.warn_if_missed();
        }
        self.set_on(false);
    }

    /// Looks for the runtime, unless it is still where it was.
    fn relocate(&mut self) {
        let process = self.entry.process.clone();
        let mappings = process.maps().unwrap_or_default();
        if self.runtime.as_ref().is_some_and(|runtime| mappings.contains(&runtime.mapping)) {
            return;
        }
        self.set_on(false);
        self.failure = None;
        self.runtime = mappings.into_iter().find_map(|mapping| {
            let offsets = (self.find)(&process, &mapping)?;
            Some(RuntimeFile { file: process.open_mapped(&mapping).ok()?, mapping, offsets })
        });
    }

    /// The notices lie within the time for which all probes are on.
    fn set_on(&mut self, is_on: bool) {
        if !is_on && !self.links.is_empty() {
            (self.notify)(Notice::StackWalks(now(), false));
            probes::close_together(std::mem::take(&mut self.links));
        }
        let may_attach = is_on && self.links.is_empty() && self.failure.is_none();
        let Some(runtime) = self.runtime.as_ref().filter(|_| may_attach) else { return };
        match self.attach(runtime) {
            Ok(links) => {
                self.links = links;
                (self.notify)(Notice::StackWalks(now(), true));
            }
            Err(error) => self.failure = Some(format!("{error:#}")),
        }
    }

    fn attach(&self, runtime: &RuntimeFile) -> Result<Vec<Link>> {
        let name = runtime.mapping.file_name();
        ensure!(!runtime.offsets.is_empty(), "the code that takes them is not recognised in this build of {name}");
        let capture = &self.entry.capture;
        let cookie = capture.trap_costs()?.emulated.into();
        // The kernel takes a pid for a probe, and this one may be another process's by now.
        ensure!(!self.entry.process.has_exited(), "the process has exited");
        let pid = self.entry.process.pid() as i32;
        let program = &capture.programs.skeleton.progs.stack_walk;
        let attach = |&offset: &u64| {
            let options = UprobeOpts { cookie, ..UprobeOpts::default() };
            program.attach_uprobe_with_opts(pid, fd_path(&runtime.file), offset as usize, options)
        };
        let links = runtime.offsets.iter().map(attach).collect::<Result<_, _>>();
        links.with_context(|| format!("a uprobe cannot be attached to {name}"))
    }

    fn warn_if_missed(&mut self) {
        let is_missed = self.wanted_until.load(Ordering::Relaxed) > 0 && !self.entry.process.has_exited();
        if let Some(cause) = self.failure.as_ref().filter(|_| is_missed) {
            let warning = format!("the stacks of the runtime's events lack their native frames, because {cause}");
            self.warnings.send_once(&self.notify, warning);
        }
    }
}
