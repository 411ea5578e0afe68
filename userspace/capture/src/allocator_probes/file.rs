//! The probes on one file that holds an allocator.

use anyhow::{Context, Result};
use libbpf_rs::Link;
use memsampler_allocators::{Home, Kind, Shape};
use memsampler_process::{Mapping, fd_path};

use crate::inherited::Breakpoint;
use crate::probes;
use crate::programs::Capture;
use crate::sites::{self, Site};

pub(super) struct ProbedFile {
    pub(super) home: Home,
    sites: Vec<Site>,
    /// On whatever takes a block back. These stay while a burst drains.
    pub(super) releasing: Vec<Link>,
    pub(super) acquiring: Vec<Link>,
}

impl ProbedFile {
    pub(super) fn new((home, sites): (Home, Vec<Site>)) -> Self {
        Self { home, sites, releasing: Vec::new(), acquiring: Vec::new() }
    }

    pub(super) fn breakpoints(&self, mappings: &[Mapping]) -> Vec<Breakpoint> {
        Breakpoint::locate(&self.home.file, &self.sites, mappings)
    }

    /// A realloc that may throw releases its block at an exit, and exits are shared.
    fn needs_exits_to_release(&self) -> bool {
        self.sites.iter().map(|site| site.signature.shape()).any(|shape| shape.kind == Kind::Resize && shape.may_throw)
    }

    pub(super) fn watch_releases(&mut self, capture: &Capture, pid: u32, track_frees: bool) -> Result<()> {
        let needs_exits = self.needs_exits_to_release();
        let releases = |shape: Shape| match shape.kind {
            Kind::Free => track_frees,
            Kind::Exit => needs_exits,
            _ => shape.releases(),
        };
        if self.releasing.is_empty() {
            self.releasing = self.probe(capture, pid, releases)?;
        }
        Ok(())
    }

    pub(super) fn watch_acquisitions(&mut self, capture: &Capture, pid: u32) -> Result<()> {
        let has_exits = self.needs_exits_to_release();
        if self.acquiring.is_empty() {
            self.acquiring =
                self.probe(capture, pid, |shape| !(shape.releases() || shape.kind == Kind::Exit && has_exits))?;
        }
        Ok(())
    }

    pub(super) fn probe(&self, capture: &Capture, pid: u32, wanted: impl Fn(Shape) -> bool) -> Result<Vec<Link>> {
        let sites: Vec<Site> = self.sites.iter().filter(|site| wanted(site.signature.shape())).copied().collect();
        if sites.is_empty() {
            return Ok(Vec::new());
        }
        let attached = probes::attach(capture, &capture.trap_costs()?, pid, &fd_path(&self.home.file), &sites);
        attached.with_context(|| format!("cannot attach a uprobe to {}", sites::shown(&self.home)))
    }
}
