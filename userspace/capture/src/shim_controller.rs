//! Keeps the shim in a process armed, and its three sites probed.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use libbpf_rs::Link;
use memsampler_allocators::probes::{AllocatorFile, Returns, Signature, find_files};
use memsampler_facts::SECOND;
use memsampler_process::{Process, fd_path, now};
use memsampler_shim::{Interval, RuntimeLoad, Sampling, Shim};

use crate::control_thread::{Command, Round};
use crate::inherited::Breakpoint;
use crate::notice::{Coverage, Notice, Notify, Warnings};
use crate::overhead::Load;
use crate::probes;
use crate::shim_budget::{ShimBudget, Totals};
use crate::sites::Site;
use crate::target_entry::TargetEntry;
use crate::wire::{self, Target};

const TICK: Duration = Duration::from_millis(100);
/// The time between two updates of the sampling interval.
const REFRESH_PERIOD: Duration = Duration::from_millis(250);
/// How long to keep trying to load the shim after an exec. There is no allocator to wrap until the linker has finished.
const RELOAD_TIMEOUT: u64 = 3 * SECOND;

/// Asks a process's runtime to load the library at a path inside it, and says whether there was one to ask.
pub type LibraryLoader = fn(&Process, &str) -> bool;

pub(crate) fn load(process: &Arc<Process>, loader: LibraryLoader) -> Result<Shim> {
    let ask = |path: &str| if loader(process, path) { RuntimeLoad::Asked } else { RuntimeLoad::NoRuntime };
    Shim::load(process.clone(), &ask)
}

/// The files whose calls to an allocator go through no import, and so past the shim.
fn linked_in(process: &Process) -> Vec<AllocatorFile> {
    let mappings = process.maps().unwrap_or_default();
    let files = find_files(process, &mappings, &[], Returns::default()).unwrap_or_default();
    files.into_iter().filter(AllocatorFile::has_linked_in).collect()
}

fn describe(file: &AllocatorFile) -> String {
    let names = file.contents.allocators.join(" and ");
    format!(
        "{} has {names} linked in, where the shim cannot wrap it; use --malloc auto or --malloc probe",
        file.display_name()
    )
}

/// Fails if the program defines malloc itself. The shim would see what its libraries allocate, and miss the program's
/// own frees, which looks like a leak.
pub(crate) fn check_wrappable(process: &Process) -> Result<()> {
    match linked_in(process).iter().find(|file| file.is_program && file.contents.defines_malloc) {
        Some(program) => bail!(describe(program)),
        None => Ok(()),
    }
}

pub(crate) struct ShimController {
    entry: Arc<TargetEntry>,
    target: Target,
    notify: Notify,
    loader: LibraryLoader,
    shim: Option<Shim>,
    links: Vec<Link>,
    /// When to look once more for imports that were bound during the load.
    recheck_imports_at: Option<u64>,
    /// The deadline for loading a new shim, after an exec has removed the old one.
    reload_until: Option<u64>,
    budget: ShimBudget,
    load: Load,
    warnings: Warnings,
}

impl ShimController {
    /// Probes and arms `shim`.
    pub(crate) fn start(
        entry: Arc<TargetEntry>,
        target: Target,
        notify: Notify,
        shim: Shim,
        loader: LibraryLoader,
    ) -> Result<Self> {
        let mut controller = Self {
            entry,
            target,
            notify,
            loader,
            shim: Some(shim),
            links: Vec::new(),
            recheck_imports_at: Some(now() + SECOND),
            reload_until: None,
            budget: ShimBudget::new(now()),
            load: Load::default(),
            warnings: Warnings::default(),
        };
        controller.arm()?;
        controller.warn_of_linked_in();
        Ok(controller)
    }

    fn warn_of_linked_in(&mut self) {
        for warning in linked_in(&self.entry.process).iter().map(describe) {
            self.warnings.send_once(&self.notify, warning);
        }
    }

    fn arm(&mut self) -> Result<()> {
        let Some(shim) = self.shim.as_mut().filter(|_| self.links.is_empty()) else { return Ok(()) };
        let costs = self.entry.capture.trap_costs()?;
        let site = |file_offset, signature| Site { file_offset, emulated: true, signature, function: 0 };
        let offsets = shim.sites();
        let sites = [
            site(offsets.freed, Signature::FREE),
            site(offsets.kept, Signature::SHIM_KEPT),
            site(offsets.allocated, Signature::SHIM_SAMPLE),
        ];
        let mappings = self.entry.process.maps().unwrap_or_default();
        let breakpoints = Breakpoint::locate(shim.file(), &sites, &mappings);
        self.entry.capture.breakpoints.set(self.entry.process.pid(), breakpoints);
        let attached = probes::attach(
            &self.entry.capture.programs,
            &costs,
            self.entry.process.pid(),
            &fd_path(shim.file()),
            &sites,
        );
        self.links = attached.context("cannot attach a uprobe to the shim")?;
        let interval = if self.target.interval == wire::ADAPTIVE {
            Interval::Adaptive
        } else {
            Interval::Fixed(self.target.interval)
        };
        (self.notify)(Notice::Coverage(now(), Coverage::Full));
        shim.arm(Sampling { interval, min_size: self.target.min_size })
    }

    fn disarm(&mut self) {
        if !self.links.is_empty() {
            // It fails only if the shim has gone with its program.
            let _ = self.shim.as_mut().map(Shim::disarm);
            (self.notify)(Notice::Coverage(now(), Coverage::None));
            probes::close_together(std::mem::take(&mut self.links));
        }
    }

    pub(crate) fn run(mut self, commands: &Receiver<Command>) {
        let mut round = Round::default();
        while round.wait(commands, if self.reload_until.is_some() { TICK / 10 } else { REFRESH_PERIOD }) {
            let outcome = if round.is_paused {
                self.disarm();
                Ok(())
            } else {
                self.refresh()
            };
            if let Err(error) = outcome
                && !self.entry.process.has_exited()
            {
                self.disarm();
                self.shim = None;
                self.reload_until = None;
                (self.notify)(Notice::Warning(format!("malloc is no longer watched: {error:#}")));
            }
            if round.must_relocate && self.shim.is_some() {
                self.warn_of_linked_in();
            }
        }
        self.disarm();
    }

    /// The least adaptive interval at which the samples keep to the budget.
    fn affordable_interval(&mut self) -> u64 {
        let share = self.entry.capture.overhead.share();
        let Some(counters) = self.shim.as_ref().filter(|_| share > 0.0).and_then(|shim| shim.counters().ok()) else {
            return 0;
        };
        let cores = self.load.cores(1.0, || self.entry.process.cpu_time().unwrap_or_default().as_nanos() as u64);
        let totals = Totals { cost: self.entry.meter().probe_cost, samples: counters.samples, bytes: counters.weight };
        self.budget.update(now(), totals, share, cores)
    }

    fn refresh(&mut self) -> Result<()> {
        let floor = self.affordable_interval().max(self.entry.min_interval());
        if self.shim.as_mut().is_some_and(|shim| shim.refresh(floor).is_err()) {
            if self.entry.process.wait_for_exit(TICK / 10) {
                return Ok(());
            }
            self.disarm();
            self.shim = None;
            self.reload_until = Some(now() + RELOAD_TIMEOUT);
        }
        if let Some(deadline) = self.reload_until {
            check_wrappable(&self.entry.process)?;
            match load(&self.entry.process, self.loader) {
                Ok(shim) => {
                    self.shim = Some(shim);
                    self.reload_until = None;
                    self.recheck_imports_at = Some(now() + SECOND);
                }
                Err(error) if now() > deadline => return Err(error),
                Err(_) => {}
            }
        }
        self.arm()?;
        let is_recheck_due = self.recheck_imports_at.take_if(|time| *time <= now()).is_some();
        if is_recheck_due && let Some(shim) = &self.shim {
            // If this fails, the calls that bypass the shim show up as growth without stacks.
            let _ = shim.redirect_remaining_imports();
        }
        Ok(())
    }
}
