//! The thread that attaches and detaches a process's allocator probes. It never waits for the rest of memsampler.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use libbpf_rs::Link;
use memsampler_allocators::Signature;
use memsampler_facts::{MILLISECOND, SECOND};
use memsampler_process::{fd_path, now};

use crate::budget::Budget;
pub use crate::budget::Coverage;
use crate::calibrate::TrapCosts;
use crate::follow::{MallocMode, Slot};
use crate::sites::{self, Located, Site};
use crate::wire::Target;
use crate::{probes, seccomp};

/// Copying a stack and unwinding it, in nanoseconds.
const SAMPLE_COST: u32 = 8000;
/// The kernel counts CPU time in ticks, so a shorter period would be mostly rounding.
const CPU_PERIOD: u64 = 500 * MILLISECOND;
/// Each sweep visits every process that maps the C library.
const SWEEP_PERIOD: u64 = SECOND;

/// News from the allocator probes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    /// From this time on, this much is seen.
    Coverage(u64, Coverage),
    /// The probes have cost more than their budget for the first time.
    Overrun,
    /// One line for the user.
    Warning(String),
}

enum Order {
    Relocate,
    Pause(bool, Sender<()>),
    Stop,
}

pub(crate) struct Governor {
    orders: Sender<Order>,
    thread: Option<JoinHandle<()>>,
}

impl Governor {
    /// Attaches the probes. If that cannot be done, it is an error only where probes were insisted on.
    pub(crate) fn start(
        slot: Arc<Slot>,
        target: Target,
        mode: MallocMode,
        notify: Box<dyn Fn(Notice) + Send>,
    ) -> Result<Option<Self>> {
        let share = match mode {
            MallocMode::Off => return Ok(None),
            MallocMode::Probe => None,
            MallocMode::Auto(share) => Some(share),
        };
        let mut probes = Probes::new(slot, target, notify);
        match probes.relocate().and_then(|()| probes.cover(Coverage::Full)) {
            Err(error) if share.is_none() && probes.allocator.is_some() => bail!("{error:#}; use --malloc off"),
            outcome => probes.warn_if_failed(outcome),
        }
        let (orders, inbox) = mpsc::channel();
        let thread =
            std::thread::Builder::new().name("governor".into()).spawn(move || govern(probes, share, &inbox))?;
        Ok(Some(Self { orders, thread: Some(thread) }))
    }

    pub(crate) fn relocate(&self) {
        let _ = self.orders.send(Order::Relocate);
    }

    pub(crate) fn set_paused(&self, paused: bool) {
        let (done, wait) = mpsc::channel();
        let _ = self.orders.send(Order::Pause(paused, done));
        let _ = wait.recv_timeout(Duration::from_secs(5));
    }
}

impl Drop for Governor {
    fn drop(&mut self) {
        let _ = self.orders.send(Order::Stop);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn govern(mut probes: Probes, share: Option<f64>, inbox: &Receiver<Order>) {
    memsampler_process::raise_priority();
    let mut budget = share.map(|share| Budget::new(share, now()));
    let mut load = Load::default();
    let (mut paused, mut overran, mut cost) = (false, false, 0);
    loop {
        let is_spending = budget.is_some() && probes.coverage != Coverage::None;
        let mut acknowledge = None;
        match inbox.recv_timeout(Duration::from_millis(if is_spending { 10 } else { 100 })) {
            Ok(Order::Stop) | Err(RecvTimeoutError::Disconnected) => break,
            Ok(Order::Pause(pause, done)) => (paused, acknowledge) = (pause, Some(done)),
            Ok(Order::Relocate) => {
                let outcome = probes.relocate();
                probes.warn_if_failed(outcome);
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
        let meter = probes.slot.meter();
        let spent = meter.probe_cost.saturating_sub(std::mem::replace(&mut cost, meter.probe_cost));
        let allowed = match &mut budget {
            Some(budget) => budget.update(now(), spent, load.cores(&probes.slot, cost)),
            None => Coverage::Full,
        };
        if allowed != Coverage::Full && !std::mem::replace(&mut overran, true) {
            (probes.notify)(Notice::Overrun);
        }
        let outcome = probes.cover(if paused { Coverage::None } else { allowed });
        probes.warn_if_failed(outcome);
        probes.sweep_children(meter.forks);
        if let Some(done) = acknowledge {
            probes.finish_closing();
            let _ = done.send(());
        }
    }
    let _ = probes.cover(Coverage::None);
    probes.finish_closing();
}

/// How many cores the target keeps busy, the probes aside.
#[derive(Default)]
struct Load {
    measured: u64,
    own_time: u64,
    cores: f64,
}

impl Load {
    fn cores(&mut self, slot: &Slot, probe_cost: u64) -> f64 {
        let elapsed = now() - self.measured;
        if elapsed >= CPU_PERIOD {
            let own_time = (slot.process.cpu_time().unwrap_or_default().as_nanos() as u64).saturating_sub(probe_cost);
            let used = if self.measured == 0 { 0 } else { own_time.saturating_sub(self.own_time) };
            *self = Self { measured: now(), own_time, cores: used as f64 / elapsed as f64 };
        }
        self.cores
    }
}

struct Probes {
    slot: Arc<Slot>,
    target: Target,
    notify: Box<dyn Fn(Notice) + Send>,
    allocator: Option<Located>,
    coverage: Coverage,
    acquiring: Vec<Link>,
    releasing: Vec<Link>,
    closing: Vec<JoinHandle<()>>,
    swept_at: u64,
    swept_forks: u64,
}

impl Probes {
    fn new(slot: Arc<Slot>, target: Target, notify: Box<dyn Fn(Notice) + Send>) -> Self {
        let (acquiring, releasing, closing) = Default::default();
        let (allocator, coverage, swept_at, swept_forks) = (None, Coverage::None, 0, 0);
        Self { slot, target, notify, allocator, coverage, acquiring, releasing, closing, swept_at, swept_forks }
    }

    fn warn_if_failed(&mut self, outcome: Result<()>) {
        let Err(error) = outcome else { return };
        self.allocator = None;
        let _ = self.cover(Coverage::None);
        if !self.slot.process.has_exited() {
            (self.notify)(Notice::Warning(format!("malloc is not watched: {error:#}; mappings and page faults are")));
        }
    }

    fn relocate(&mut self) -> Result<()> {
        let process = &self.slot.process;
        let mappings = process.maps().unwrap_or_default();
        if mappings.is_empty() {
            // The process is exiting, and its last frees are still wanted.
            return Ok(());
        }
        let found = sites::locate(process, &mappings)?;
        let identity = |located: &Located| located.file.metadata().ok().map(|file| (file.dev(), file.ino()));
        if self.allocator.as_ref().and_then(identity) != identity(&found) {
            self.cover(Coverage::None)?;
            self.allocator = Some(found);
        }
        Ok(())
    }

    /// Frees are attached first and detached last, so a sampled block's free is missed only in a recorded gap.
    fn cover(&mut self, wanted: Coverage) -> Result<()> {
        let has_nothing_to_drain = wanted == Coverage::FreesOnly && self.coverage == Coverage::None;
        let wanted = if self.allocator.is_none() || has_nothing_to_drain { Coverage::None } else { wanted };
        if wanted == Coverage::Full && self.coverage != wanted {
            self.attach()?;
        }
        if wanted != self.coverage {
            self.coverage = wanted;
            self.target.sample_allocations = (wanted == Coverage::Full).into();
            (self.notify)(Notice::Coverage(now(), wanted));
            self.slot.configure(&self.target);
        }
        let mut unwanted = Vec::new();
        if wanted != Coverage::Full {
            unwanted.append(&mut self.acquiring);
        }
        if wanted == Coverage::None {
            unwanted.append(&mut self.releasing);
        }
        if !unwanted.is_empty() {
            self.closing.extend(probes::close_in_background(unwanted));
        }
        Ok(())
    }

    fn attach(&mut self) -> Result<()> {
        seccomp::check(&self.slot.process)?;
        let costs = self.slot.capture.trap_costs()?;
        // A probe that is still closing would run the program a second time.
        self.finish_closing();
        self.target.epoch += 1;
        (self.target.return_cost, self.target.sample_cost) = (costs.emulated, SAMPLE_COST);
        self.slot.configure(&self.target);
        let (pid, track_frees) = (self.slot.process.pid(), self.target.track_frees != 0);
        let releases = |signature| signature == Signature::Realloc || (signature == Signature::Free && track_frees);
        if self.releasing.is_empty() {
            self.releasing = self.probe(&costs, pid, releases)?;
        }
        self.acquiring = self.probe(&costs, pid, |found| !matches!(found, Signature::Free | Signature::Realloc))?;
        Ok(())
    }

    fn probe(&self, costs: &TrapCosts, pid: u32, wanted: impl Fn(Signature) -> bool) -> Result<Vec<Link>> {
        let Some(Located { file, sites }) = &self.allocator else { return Ok(Vec::new()) };
        let sites: Vec<Site> = sites.iter().filter(|site| wanted(site.signature)).copied().collect();
        probes::attach(&self.slot.capture, costs, pid, &fd_path(file), &sites).context("cannot attach a uprobe")
    }

    /// A forked child inherits the breakpoints, and with sessions it would trap on them for nothing until the end.
    /// Removing any probe from the same sites makes the kernel clear them from every process that nobody follows.
    fn sweep_children(&mut self, forks: u64) {
        if forks == self.swept_forks || self.coverage != Coverage::Full || now() - self.swept_at < SWEEP_PERIOD {
            return;
        }
        (self.swept_forks, self.swept_at) = (forks, now());
        self.closing.retain(|thread| !thread.is_finished());
        let costs = self.slot.capture.trap_costs().ok().filter(|costs| costs.sessions);
        if let Some(links) = costs.and_then(|costs| self.probe(&costs, std::process::id(), |_| true).ok()) {
            self.closing.extend(probes::close_in_background(links));
        }
    }

    fn finish_closing(&mut self) {
        self.closing.drain(..).for_each(|thread| drop(thread.join()));
    }
}
