//! The loaded programs, with all the state that the followed processes share.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use memsampler_process::{lock, raise_priority};

use crate::calibrate;
use crate::capacity::Capacity;
use crate::decode::Event;
use crate::hooks::Hooks;
use crate::inherited::InheritedBreakpoints;
use crate::overhead::{Alarms, Overhead};
use crate::probes::TrapCosts;
use crate::process_events::{ProcessEvent, ProcessEventReader};
use crate::programs::Programs;
use crate::reader::{Reader, ReaderWaker};
use crate::watchpoint::Watchpoints;

/// The eBPF programs, loaded once for any number of followed processes.
pub struct Capture {
    pub(crate) programs: Programs,
    costs: OnceLock<TrapCosts>,
    pub(crate) hooks: Hooks,
    pub(crate) overhead: Overhead,
    pub(crate) breakpoints: InheritedBreakpoints,
    pub(crate) reader_waker: ReaderWaker,
    pub(crate) watchpoints: Watchpoints,
    has_fork_thread: Mutex<bool>,
}

impl Capture {
    /// Loads the programs, and hooks nothing yet.
    pub fn load(capacity: Capacity) -> Result<Self> {
        Ok(Self {
            programs: Programs::load(capacity)?,
            costs: OnceLock::new(),
            hooks: Hooks::default(),
            overhead: Overhead::default(),
            breakpoints: InheritedBreakpoints::default(),
            reader_waker: ReaderWaker::new()?,
            watchpoints: Watchpoints::default(),
            has_fork_thread: Mutex::new(false),
        })
    }

    /// Whether mapping calls are seen by the address space's lock, so that other system calls meet no hook.
    pub fn has_lock_hook(&self) -> bool {
        self.programs.has_lock_hook
    }

    /// What a probe costs here, measured on memsampler itself at the first call.
    pub fn trap_costs(&self) -> Result<TrapCosts> {
        if let Some(costs) = self.costs.get() {
            return Ok(*costs);
        }
        let measured = calibrate::measure(&self.programs).map_err(|error| {
            let kind = error.downcast_ref().map(libbpf_rs::Error::kind);
            error.context(match kind {
                Some(libbpf_rs::ErrorKind::PermissionDenied) => "on this kernel uprobes need CAP_SYS_ADMIN",
                _ => "this kernel cannot attach uprobes, which need CONFIG_UPROBE_EVENTS",
            })
        })?;
        Ok(*self.costs.get_or_init(|| measured))
    }

    /// The one reader of the ring, which calls `handle` for each event.
    pub fn reader<'a>(&'a self, handle: impl FnMut(Event<'_>) + 'a) -> Result<Reader<'a>> {
        Reader::open(&self.programs, &self.reader_waker, handle)
    }

    /// Stops watching for the frees of all other processes' blocks, which frees their entries in the table of blocks.
    pub fn keep_blocks_of(&self, pids: &HashSet<u32>) {
        self.programs.keep_blocks_of(pids);
    }

    /// Sets or changes the budget: a share of the followed processes' CPU time, or of one core if that is more. It
    /// leaves out those that are followed with [`crate::MallocMode::Probe`].
    pub fn set_budget(self: &Arc<Self>, share: f64) -> Result<()> {
        let is_first_budget = self.overhead.set_share(share);
        if is_first_budget {
            let capture = Arc::downgrade(self);
            let alarms = Alarms::open(&self.programs)?;
            let thread = std::thread::Builder::new().name("budget".into());
            thread.spawn(move || enforce_budget(&capture, &alarms)).context("cannot start a thread")?;
        }
        Ok(())
    }

    /// Whether mapping calls may have gone unseen lately.
    pub fn are_mappings_sampled(&self) -> bool {
        self.overhead.are_mappings_sampled()
    }

    /// Starts the thread that clears the breakpoints of every followed process's children, unless it runs already.
    pub(crate) fn clear_forked_children(self: &Arc<Self>) -> Result<()> {
        let mut has_thread = lock(&self.has_fork_thread);
        if !*has_thread {
            let events = ProcessEventReader::open(&self.programs)?;
            let capture = Arc::downgrade(self);
            let thread = std::thread::Builder::new().name("forks".into());
            thread.spawn(move || clear_each_child(&events, &capture)).context("cannot start a thread")?;
            *has_thread = true;
        }
        Ok(())
    }
}

/// The body of the budget's thread, which ends with the capture.
fn enforce_budget(capture: &Weak<Capture>, alarms: &Alarms) {
    /// Many busy processors raise alarms faster than this, and reading every meter for each would cost too much.
    const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
    raise_priority();
    while let Some(pause) = capture.upgrade().map(|capture| capture.overhead.update(&capture.programs, &capture.hooks))
    {
        std::thread::sleep(SHORTEST_PAUSE);
        alarms.wait(pause);
    }
}

/// The body of the thread that clears forked children, which ends with the capture.
fn clear_each_child(events: &ProcessEventReader, capture: &Weak<Capture>) {
    /// The time between checks of whether the capture has ended.
    const IDLE_WAIT: Duration = Duration::from_secs(2);
    raise_priority();
    loop {
        let event = events.next(IDLE_WAIT);
        let Some(capture) = capture.upgrade() else { return };
        if let Some(ProcessEvent { pid, parent: Some(parent) }) = event {
            capture.breakpoints.clear(parent, pid);
        }
    }
}
