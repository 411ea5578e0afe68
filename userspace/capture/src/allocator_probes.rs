//! Attaches and detaches the probes on a process's own allocator, as its budget allows.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use libbpf_rs::Link;
use memsampler_allocators::Signature;
use memsampler_facts::SECOND;
use memsampler_process::{fd_path, now};

use crate::allowance::Allowance;
use crate::budget::Budget;
use crate::calibrate::TrapCosts;
use crate::follow::Slot;
use crate::governor::{Coverage, Notice, Notify, Order, Turn};
use crate::sites::{self, Located, Site};
use crate::wire::Target;
use crate::{probes, seccomp};

/// Each sweep visits every process that maps the C library.
const SWEEP_PERIOD: u64 = SECOND;
/// Until the host's budget wakes the thread.
const ASLEEP: Duration = Duration::from_secs(3600);

pub(crate) struct AllocatorProbes {
    slot: Arc<Slot>,
    target: Target,
    notify: Notify,
    allocator: Option<Located>,
    coverage: Coverage,
    acquiring: Vec<Link>,
    releasing: Vec<Link>,
    closing: Vec<JoinHandle<()>>,
    swept_at: u64,
    swept_forks: u64,
}

impl AllocatorProbes {
    /// Attaches the probes. If that cannot be done, it is an error only where they were insisted on, with no budget.
    pub(crate) fn start(slot: Arc<Slot>, target: Target, notify: Notify, has_budget: bool) -> Result<Self> {
        let mut probes = Self::new(slot, target, notify);
        match probes.relocate().and_then(|()| probes.cover(Coverage::Full)) {
            Err(error) if !has_budget && probes.allocator.is_some() => bail!("{error:#}; or use another --malloc mode"),
            outcome => probes.warn_if_failed(outcome),
        }
        Ok(probes)
    }

    /// `share` is the budget, if there is one.
    pub(crate) fn run(mut self, share: Option<f64>, orders: &Receiver<Order>) {
        let mut budget = share.map(|share| (Budget::new(now()), Allowance::new(share)));
        let (mut turn, mut overran, mut cost) = (Turn::default(), false, 0u64);
        let mut pause = Duration::ZERO;
        while turn.wait(orders, pause) {
            if turn.must_relocate {
                let outcome = self.relocate();
                self.warn_if_failed(outcome);
            }
            let (capture, pid) = (self.slot.capture.clone(), self.slot.process.pid());
            let (host, has_slept) = (capture.host_budget.get(), pause == ASLEEP);
            if let Some((time, settled)) = host.filter(|_| has_slept).map(|host| host.settled(pid)) {
                budget.iter_mut().for_each(|(budget, _)| budget.skip_to(time));
                cost = settled.max(cost);
            }
            let meter = self.slot.meter();
            let spent = meter.probe_cost.saturating_sub(std::mem::replace(&mut cost, meter.probe_cost));
            let allowed = budget.as_mut().map_or(Coverage::Full, |(budget, allowance)| {
                budget.update(now(), spent, allowance.cores(&self.slot, cost, budget.is_bursting()))
            });
            let budget = budget.as_ref().map(|(budget, _)| budget);
            if allowed != Coverage::Full && !std::mem::replace(&mut overran, true) {
                (self.notify)(Notice::Overrun);
            }
            self.set_sampling(budget);
            let outcome = self.cover(if turn.is_paused { Coverage::None } else { allowed });
            self.warn_if_failed(outcome);
            self.sweep_children(meter.forks);
            if turn.is_paused {
                self.finish_closing();
            }
            let may_sleep = host.is_some() && meter.forks == self.swept_forks;
            pause = match budget.filter(|_| self.coverage != Coverage::None) {
                _ if may_sleep && !has_slept && budget.is_none_or(Budget::is_at_ease) => ASLEEP,
                None => Duration::from_millis(100),
                Some(_) => Duration::from_millis(if spent > 0 { 10 } else { 25 }),
            };
            host.filter(|_| pause == ASLEEP).map(|host| host.allowance(pid, None));
        }
        let _ = self.cover(Coverage::None);
        self.finish_closing();
    }

    /// Samples count against a budget, so there are few of them. In a short burst the traps have been paid for anyway,
    /// and a rare leak is found soonest by taking nearly all.
    fn set_sampling(&mut self, budget: Option<&Budget>) {
        let pace = budget.map_or(9, |budget| if budget.has_short_bursts() { 11 } else { 7 });
        let wanted = (pace, self.slot.min_interval());
        if (self.target.pace, self.target.min_interval) != wanted {
            (self.target.pace, self.target.min_interval) = wanted;
            self.slot.configure(&self.target);
        }
    }

    fn new(slot: Arc<Slot>, target: Target, notify: Notify) -> Self {
        let (acquiring, releasing, closing) = Default::default();
        let (allocator, coverage, swept_at, swept_forks) = (None, Coverage::None, 0, 0);
        Self { slot, target, notify, allocator, coverage, acquiring, releasing, closing, swept_at, swept_forks }
    }

    fn warn_if_failed(&mut self, outcome: Result<()>) {
        let Err(error) = outcome else { return };
        self.allocator = None;
        let _ = self.cover(Coverage::None);
        if !self.slot.process.has_exited() {
            (self.notify)(Notice::Warning(format!("malloc is not watched, because {error:#}")));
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
        (self.target.return_cost, self.target.sample_cost) = (costs.emulated, probes::SAMPLE_COST);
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
        if self.allocator.is_none() {
            self.swept_forks = forks;
        }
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
