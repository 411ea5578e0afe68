//! Keeps the shim in a process armed, and its three sites probed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use libbpf_rs::Link;
use memsampler_allocators::{Home, Returns, Signature};
use memsampler_facts::SECOND;
use memsampler_process::{Process, fd_path, now};
use memsampler_shim::{Interval, RuntimeLoad, Sampling, Shim};

use crate::governor::{Coverage, Notice, Notify, Order, Turn};
use crate::inherited::Breakpoint;
use crate::probes;
use crate::sites::{self, Site};
use crate::slot::Slot;
use crate::wire::{self, Target};

const TICK: Duration = Duration::from_millis(100);
/// After an exec there is no allocator to wrap until the linker has done its work.
const LINKING: u64 = 3 * SECOND;
const MAX_WARNINGS: usize = 32;

/// Asks a process's runtime to load the library at a path inside it, and says whether there was one to ask.
pub type LibraryLoader = fn(&Process, &str) -> bool;

pub(crate) fn load(process: &Arc<Process>, loader: LibraryLoader) -> Result<Shim> {
    let ask = |path: &str| if loader(process, path) { RuntimeLoad::Asked } else { RuntimeLoad::NoRuntime };
    Shim::load(process.clone(), &ask)
}

/// The files whose calls to an allocator go through no import, and so past the shim.
fn linked_in(process: &Process) -> Vec<Home> {
    let mappings = process.maps().unwrap_or_default();
    let homes = memsampler_allocators::find(process, &mappings, &[], Returns::default()).unwrap_or_default();
    homes.into_iter().filter(Home::has_linked_in).collect()
}

fn describe(home: &Home) -> String {
    let names = home.contents.allocators.join(" and ");
    format!(
        "{} has {names} linked in, where the shim cannot wrap it; use --malloc auto or --malloc probe",
        sites::shown(home)
    )
}

/// The shim would see what the program's libraries allocate, and not the program free it, which looks like a leak.
pub(crate) fn check_wrappable(process: &Process) -> Result<()> {
    match linked_in(process).iter().find(|home| home.is_program && home.contents.defines_malloc) {
        Some(program) => bail!(describe(program)),
        None => Ok(()),
    }
}

pub(crate) struct ShimKeeper {
    slot: Arc<Slot>,
    target: Target,
    notify: Notify,
    loader: LibraryLoader,
    shim: Option<Shim>,
    links: Vec<Link>,
    /// When to look once more for imports that were bound during the load.
    cover_at: Option<u64>,
    /// Until when to try for a new shim.
    reload_until: Option<u64>,
    warned: BTreeSet<String>,
}

impl ShimKeeper {
    /// Probes and arms `shim`.
    pub(crate) fn start(
        slot: Arc<Slot>,
        target: Target,
        notify: Notify,
        shim: Shim,
        loader: LibraryLoader,
    ) -> Result<Self> {
        let (links, reload_until, warned) = Default::default();
        let cover_at = Some(now() + SECOND);
        let mut keeper = Self { slot, target, notify, loader, shim: Some(shim), links, cover_at, reload_until, warned };
        keeper.arm()?;
        keeper.warn_of_linked_in();
        Ok(keeper)
    }

    fn warn_of_linked_in(&mut self) {
        for warning in linked_in(&self.slot.process).iter().map(describe) {
            if self.warned.len() < MAX_WARNINGS && self.warned.insert(warning.clone()) {
                (self.notify)(Notice::Warning(warning));
            }
        }
    }

    fn arm(&mut self) -> Result<()> {
        let Some(shim) = self.shim.as_mut().filter(|_| self.links.is_empty()) else { return Ok(()) };
        let costs = self.slot.capture.trap_costs()?;
        self.target.sample_cost = probes::SAMPLE_COST;
        self.slot.configure(&self.target);
        let site = |file_offset, signature| Site { file_offset, emulated: true, signature, function: 0 };
        let offsets = shim.sites();
        let sites = [
            site(offsets.freed, Signature::Free),
            site(offsets.kept, Signature::ShimKept),
            site(offsets.allocated, Signature::ShimSample),
        ];
        let mappings = self.slot.process.maps().unwrap_or_default();
        let breakpoints = Breakpoint::locate(shim.file(), &sites, &mappings);
        self.slot.capture.breakpoints.set(self.slot.process.pid(), breakpoints);
        let attached =
            probes::attach(&self.slot.capture, &costs, self.slot.process.pid(), &fd_path(shim.file()), &sites);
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

    pub(crate) fn run(mut self, orders: &Receiver<Order>) {
        let mut turn = Turn::default();
        while turn.wait(orders, if self.reload_until.is_some() { TICK / 10 } else { TICK }) {
            let outcome = if turn.is_paused {
                self.disarm();
                Ok(())
            } else {
                self.tend()
            };
            if let Err(error) = outcome
                && !self.slot.process.has_exited()
            {
                self.disarm();
                self.shim = None;
                self.reload_until = None;
                (self.notify)(Notice::Warning(format!("malloc is no longer watched: {error:#}")));
            }
            if turn.must_relocate && self.shim.is_some() {
                self.warn_of_linked_in();
            }
        }
        self.disarm();
    }

    fn tend(&mut self) -> Result<()> {
        if self.shim.as_mut().is_some_and(|shim| shim.tend(self.slot.min_interval()).is_err()) {
            if self.slot.process.wait_for_exit(TICK / 10) {
                return Ok(());
            }
            self.disarm();
            self.shim = None;
            self.reload_until = Some(now() + LINKING);
        }
        if let Some(deadline) = self.reload_until {
            check_wrappable(&self.slot.process)?;
            match load(&self.slot.process, self.loader) {
                Ok(shim) => (self.shim, self.reload_until, self.cover_at) = (Some(shim), None, Some(now() + SECOND)),
                Err(error) if now() > deadline => return Err(error),
                Err(_) => {}
            }
        }
        self.arm()?;
        if let (Some(shim), Some(_)) = (&self.shim, self.cover_at.take_if(|time| *time <= now())) {
            // What this would have mended shows as calls that bypass the shim.
            let _ = shim.cover_new_libraries();
        }
        Ok(())
    }
}
