//! Attaches and detaches the probes on a process's own allocators, as its budget allows.

mod file;
mod survivors;

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use libbpf_rs::Link;
use memsampler_allocators::probes::{AllocatorFile, CustomFunction};
use memsampler_facts::SECOND;
use memsampler_process::{Mapping, is_disabled, now};

use crate::aim::{Aim, Effort};
use crate::budget::Budget;
use crate::control_thread::{Command, Round};
use crate::notice::{Coverage, Hook, Notice, Notify, Warnings};
use crate::probes;
use crate::sites::{self, Site};
use crate::target_entry::TargetEntry;
use crate::wire::Target;
use file::ProbedFile;

/// The least time between two sweeps for inherited breakpoints, since each visits every process that maps the C
/// library.
const SWEEP_PERIOD: u64 = SECOND;
const MAX_FILES: usize = 64;
/// While a burst is aimed at some sizes, the others are sampled this many bytes apart.
const UNAIMED_INTERVAL: u64 = 64 << 10;
/// The pause of probes that have no budget, whose thread nothing wakes.
const TICK: Duration = Duration::from_millis(100);
/// A pause that lasts until the budget's thread wakes this one.
const ASLEEP: Duration = Duration::from_secs(3600);

pub(crate) struct AllocatorProbes {
    entry: Arc<TargetEntry>,
    target: Target,
    notify: Notify,
    custom: &'static [CustomFunction],
    files: Vec<ProbedFile>,
    warnings: Warnings,
    coverage: Coverage,
    /// When the latest burst began.
    watched_since: u64,
    /// Whether the slow path has cost too much at the present effort.
    is_slow_path_busy: bool,
    /// The threads that are closing links.
    closing: Vec<JoinHandle<()>>,
    /// The time of the last sweep for inherited breakpoints, and the process's count of forks then.
    swept_at: u64,
    swept_forks: u64,
}

impl AllocatorProbes {
    /// Attaches the probes. If that cannot be done, it is an error only where they were insisted on: with no budget, or
    /// with functions that the user named.
    pub(crate) fn start(
        entry: Arc<TargetEntry>,
        target: Target,
        notify: Notify,
        custom: &'static [CustomFunction],
        has_budget: bool,
    ) -> Result<Self> {
        let mut probes = Self {
            entry,
            target,
            notify,
            custom,
            files: Vec::new(),
            warnings: Warnings::default(),
            coverage: Coverage::None,
            watched_since: 0,
            is_slow_path_busy: false,
            closing: Vec::new(),
            swept_at: 0,
            swept_forks: 0,
        };
        match probes.relocate().and_then(|()| probes.set_coverage(Coverage::Full)) {
            Err(error) if !custom.is_empty() => bail!("--alloc-fn: {error:#}"),
            Err(error) if !has_budget && !probes.files.is_empty() => bail!("{error:#}; or use another --malloc mode"),
            outcome => probes.warn_if_failed(outcome),
        }
        if target.track_frees != 0
            && !custom.is_empty()
            && !custom.iter().any(|function| function.signature().releases())
        {
            let remedy = "add one such as 'pool_put(_, block)'";
            probes.warn(format!(
                "no --alloc-fn takes a block, so these blocks stay live unless free() gets them; {remedy}"
            ));
        }
        Ok(probes)
    }

    pub(crate) fn run(mut self, has_budget: bool, commands: &Receiver<Command>) {
        let capture = self.entry.capture.clone();
        let pid = self.entry.process.pid();
        let mut budget = has_budget.then(|| Budget::among(now(), capture.overhead.process_count()));
        let mut round = Round::default();
        let mut has_overrun = false;
        let mut cost = 0u64;
        let mut pause = Duration::ZERO;
        while round.wait(commands, pause) {
            if round.must_relocate {
                let outcome = self.relocate();
                self.warn_if_failed(outcome);
            }
            let meter = self.entry.meter();
            let spent = meter.probe_cost.saturating_sub(cost);
            cost = meter.probe_cost;
            let allowed = budget.as_mut().map_or(Coverage::Full, |budget| {
                budget.update(now(), spent, capture.overhead.allowance(pid, budget.wants_more()), round.aim.effort)
            });
            if allowed != Coverage::Full && !has_overrun {
                has_overrun = true;
                (self.notify)(Notice::Overrun(Hook::Malloc));
            }
            self.set_sampling(budget.as_ref(), &round.aim);
            let outcome = self.set_coverage(if round.is_paused { Coverage::None } else { allowed });
            self.warn_if_failed(outcome);
            self.set_slow_path(budget.as_ref().filter(|_| !round.is_paused), &round.aim);
            self.sweep_children(meter.forks);
            if round.is_paused {
                self.finish_closing();
            }
            pause = self.pause(budget.as_ref(), meter.forks);
        }
        self.set_slow_path(None, &Aim::default());
        let _ = self.set_coverage(Coverage::None);
        self.finish_closing();
    }

    /// While the probes cost little the thread sleeps, so that an idle process costs nothing.
    fn pause(&self, budget: Option<&Budget>, forks: u64) -> Duration {
        let Some(budget) = budget else { return TICK };
        if !budget.is_bursting() {
            // The budget's thread must not go on believing that these probes want more.
            self.entry.capture.overhead.allowance(self.entry.process.pid(), false);
        }
        let until_sweep = if forks == self.swept_forks { ASLEEP } else { Duration::from_nanos(SWEEP_PERIOD / 2) };
        budget.next_update().unwrap_or(ASLEEP).min(until_sweep)
    }

    /// Sets what is sampled. Samples count against a budget, so with one there are fewer of them. In a short burst the
    /// traps have been paid for anyway, so it samples nearly every call, or else every call that it is aimed at.
    fn set_sampling(&mut self, budget: Option<&Budget>, aim: &Aim) {
        let is_aimed = budget.is_some_and(Budget::is_bursting) && !aim.sizes.is_empty();
        let min_interval = self.entry.min_interval();
        let target = Target {
            pressure_shift: budget.map_or(9, |budget| if budget.has_short_bursts() { 11 } else { 7 }),
            min_interval,
            aimed: if is_aimed { aim.ranges() } else { Aim::default().ranges() },
            unaimed_interval: if is_aimed { min_interval.max(UNAIMED_INTERVAL) } else { min_interval },
            ..self.target
        };
        if bytemuck::bytes_of(&target) != bytemuck::bytes_of(&self.target) {
            self.target = target;
            self.entry.configure(&self.target);
        }
    }

    /// Large blocks are rare, so bursts would catch few of them. But each passes the allocator's slow path, which most
    /// other calls do not, so that can usually be watched all the time.
    fn set_slow_path(&mut self, budget: Option<&Budget>, aim: &Aim) {
        let is_on = self.files.iter().any(|file| !file.slow_path.is_empty());
        self.is_slow_path_busy |= is_on && budget.is_some_and(Budget::is_overdrawn);
        self.is_slow_path_busy &= aim.effort == Effort::Full;
        let is_allowed = budget.is_some_and(Budget::is_bursting) && !self.is_slow_path_busy;
        let mut unwanted = Vec::new();
        for file in &mut self.files {
            if !is_allowed || !file.smallest_in_slow_path().is_some_and(|size| aim.seeks_from(size)) {
                unwanted.append(&mut file.slow_path);
            } else if !self.entry.process.has_exited() {
                // If this fails, the bursts go on alone.
                self.is_slow_path_busy |= file.watch_slow_path(&self.entry.capture, self.entry.process.pid()).is_err();
            }
        }
        self.close(unwanted);
    }

    fn warn(&mut self, warning: String) {
        if !self.entry.process.has_exited() {
            self.warnings.send_once(&self.notify, warning);
        }
    }

    fn warn_if_failed(&mut self, outcome: Result<()>) {
        let Err(error) = outcome else { return };
        let _ = self.set_coverage(Coverage::None);
        self.files.clear();
        self.warn(format!("malloc is not watched, because {error:#}"));
    }

    /// Searches the process for allocators again. The files that stay keep their probes, so a new library leaves no
    /// gap.
    fn relocate(&mut self) -> Result<()> {
        let process = self.entry.process.clone();
        let address_space = process.address_space();
        let is_in_exec = process.is_in_exec();
        let mappings = process.maps().unwrap_or_default();
        let found = sites::locate(&process, &mappings, self.custom);
        if is_in_exec || address_space.is_gone() {
            // A program that is only partly mapped seems to have no allocator. The exec's own event brings another
            // search.
            return Ok(());
        }
        if process.open_proc("exe").is_err() || mappings.is_empty() {
            // The process is exiting, and its last frees are still wanted.
            return Ok(());
        }
        let found = match found {
            // A later program, or a later library, need not have the user's functions.
            Err(error) if !self.custom.is_empty() && self.target.epoch > 0 => {
                self.warn(format!("--alloc-fn: {error:#}"));
                sites::locate(&process, &mappings, &[])?
            }
            found => found?,
        };
        for warning in found.warnings {
            self.warn(warning);
        }
        let was_rewritten = self.remove_stale_files(&found.files, &mappings);
        let known = self.files.len();
        self.add_new_files(found.files);
        let breakpoints = self.files.iter().flat_map(|file| file.breakpoints(&mappings)).collect();
        self.entry.capture.breakpoints.set(process.pid(), breakpoints);
        if self.coverage != Coverage::Full || self.files.len() == known {
            return Ok(());
        }
        if was_rewritten {
            self.finish_closing();
        }
        self.probe_files()
    }

    /// Closes the probes of the files that were unloaded or rewritten, and says whether any was rewritten.
    fn remove_stale_files(&mut self, found: &[(AllocatorFile, Vec<Site>)], mappings: &[Mapping]) -> bool {
        let found_again =
            |file: &ProbedFile| found.iter().map(|(new, _)| new).find(|new| new.is_same_file(&file.source));
        let is_stale = |file: &mut ProbedFile| match found_again(file) {
            Some(new) => !new.has_same_probes(&file.source),
            None => !file.source.is_among(mappings),
        };
        let stale: Vec<ProbedFile> = self.files.extract_if(.., is_stale).collect();
        let was_rewritten = stale.iter().any(|file| found_again(file).is_some());
        self.close(
            stale.into_iter().flat_map(|file| [file.acquiring, file.releasing, file.slow_path]).flatten().collect(),
        );
        was_rewritten
    }

    fn add_new_files(&mut self, found: Vec<(AllocatorFile, Vec<Site>)>) {
        let limit = if is_disabled("large-tables") { 4 } else { MAX_FILES };
        for (file, sites) in found {
            if self.files.iter().any(|known| known.source.is_same_file(&file)) {
                continue;
            }
            if self.files.len() < limit {
                self.files.push(ProbedFile::new(file, sites));
            } else {
                self.warn(format!("{limit} files are probed already, so further allocators are not"));
            }
        }
    }

    /// Frees are attached first and detached last, so a sampled block's free is missed only in a recorded gap.
    fn set_coverage(&mut self, wanted: Coverage) -> Result<()> {
        let has_nothing_to_drain = wanted == Coverage::FreesOnly && self.coverage == Coverage::None;
        let wanted = if self.files.is_empty() || has_nothing_to_drain { Coverage::None } else { wanted };
        if wanted == Coverage::Full && self.coverage != wanted {
            self.attach()?;
        }
        if wanted != self.coverage {
            let ends_burst = self.coverage == Coverage::FreesOnly && wanted == Coverage::None;
            let survivors = ends_burst.then(|| survivors::fingerprints(&self.entry, self.watched_since));
            self.coverage = wanted;
            self.target.sample_allocations = (wanted == Coverage::Full).into();
            let time = now();
            if wanted == Coverage::Full {
                self.watched_since = time;
            }
            (self.notify)(Notice::Coverage(time, wanted));
            survivors.into_iter().for_each(|survivors| (self.notify)(Notice::Survivors(time + 1, survivors)));
            self.entry.configure(&self.target);
        }
        let mut unwanted = Vec::new();
        for file in &mut self.files {
            if wanted != Coverage::Full {
                unwanted.append(&mut file.acquiring);
            }
            if wanted == Coverage::None {
                unwanted.append(&mut file.releasing);
            }
        }
        self.close(unwanted);
        Ok(())
    }

    fn close(&mut self, links: Vec<Link>) {
        self.closing.retain(|thread| !thread.is_finished());
        if !links.is_empty() {
            self.closing.extend(probes::close_in_background(links));
        }
    }

    fn attach(&mut self) -> Result<()> {
        let costs = self.entry.capture.trap_costs()?;
        // A probe that is still closing would run the program a second time.
        self.finish_closing();
        self.target.epoch += 1;
        self.target.return_cost = costs.emulated;
        self.entry.configure(&self.target);
        self.probe_files()
    }

    /// Attaches whatever is not attached yet. All files' frees come first, since one file may free what another
    /// allocates.
    fn probe_files(&mut self) -> Result<()> {
        // The kernel takes a pid for a probe, and this one may be another process's by now.
        ensure!(!self.entry.process.has_exited(), "the process has exited");
        let capture = &self.entry.capture;
        let pid = self.entry.process.pid();
        let track_frees = self.target.track_frees != 0;
        self.files.iter_mut().try_for_each(|file| file.watch_releases(capture, pid, track_frees))?;
        self.files.iter_mut().try_for_each(|file| file.watch_acquisitions(capture, pid))
    }

    /// Catches the inherited breakpoints that were not cleared at the fork, as in a child that at once forked again.
    /// Removing any probe from the same sites makes the kernel clear them from every process that nobody follows.
    fn sweep_children(&mut self, forks: u64) {
        // Taking the probes off has the same effect as a sweep.
        let is_probed = self.files.iter().any(|file| !file.acquiring.is_empty() || !file.slow_path.is_empty());
        if !is_probed {
            self.swept_forks = forks;
        }
        if forks == self.swept_forks || now() - self.swept_at < SWEEP_PERIOD {
            return;
        }
        self.swept_forks = forks;
        self.swept_at = now();
        if self.entry.capture.trap_costs().is_ok_and(|costs| costs.sessions) {
            let links =
                self.files.iter().flat_map(|file| file.probe(&self.entry.capture, std::process::id(), |_| true));
            self.close(links.flatten().collect());
        }
    }

    fn finish_closing(&mut self) {
        for thread in self.closing.drain(..) {
            let _ = thread.join();
        }
    }
}
