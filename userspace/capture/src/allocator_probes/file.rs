//! The probes on one file that holds an allocator.

use anyhow::{Context, Result};
use libbpf_rs::Link;
use memsampler_allocators::probes::{AllocatorFile, Kind, Signature};
use memsampler_process::{Mapping, fd_path};

use crate::capture::Capture;
use crate::inherited::Breakpoint;
use crate::probes;
use crate::sites::Site;

pub(super) struct ProbedFile {
    pub(super) source: AllocatorFile,
    sites: Vec<Site>,
    /// The probes on the functions that release a block. They stay for a moment after a burst, to see its blocks freed.
    pub(super) releasing: Vec<Link>,
    pub(super) acquiring: Vec<Link>,
    /// The probe on the allocator's slow path, which may stay on between bursts.
    pub(super) slow_path: Vec<Link>,
}

impl ProbedFile {
    pub(super) fn new(source: AllocatorFile, sites: Vec<Site>) -> Self {
        Self { source, sites, releasing: Vec::new(), acquiring: Vec::new(), slow_path: Vec::new() }
    }

    pub(super) fn breakpoints(&self, mappings: &[Mapping]) -> Vec<Breakpoint> {
        Breakpoint::locate(&self.source.file, &self.sites, mappings)
    }

    /// Whether the exits count among the releasing probes. A realloc that may throw releases its block at an exit, and
    /// functions share their exits.
    fn needs_exits_to_release(&self) -> bool {
        self.sites
            .iter()
            .map(|site| site.signature)
            .any(|signature| signature.kind == Kind::Resize && signature.may_throw)
    }

    pub(super) fn watch_releases(&mut self, capture: &Capture, pid: u32, track_frees: bool) -> Result<()> {
        let needs_exits = self.needs_exits_to_release();
        let releases = |signature: Signature| match signature.kind {
            Kind::Free => track_frees,
            Kind::Exit => needs_exits,
            _ => signature.releases(),
        };
        if self.releasing.is_empty() {
            self.releasing = self.probe(capture, pid, releases)?;
        }
        Ok(())
    }

    pub(super) fn watch_acquisitions(&mut self, capture: &Capture, pid: u32) -> Result<()> {
        let has_exits = self.needs_exits_to_release();
        if self.acquiring.is_empty() {
            self.acquiring = self.probe(capture, pid, |signature| {
                !(signature.releases() || signature.is_slow_path || signature.kind == Kind::Exit && has_exits)
            })?;
        }
        Ok(())
    }

    /// The size from which every block passes the allocator's slow path, if that has been found.
    pub(super) fn smallest_in_slow_path(&self) -> Option<u64> {
        self.sites.iter().find(|site| site.signature.is_slow_path).map(|site| site.signature.fixed_size.into())
    }

    pub(super) fn watch_slow_path(&mut self, capture: &Capture, pid: u32) -> Result<()> {
        if self.slow_path.is_empty() {
            self.slow_path = self.probe(capture, pid, |signature| signature.is_slow_path)?;
        }
        Ok(())
    }

    pub(super) fn probe(&self, capture: &Capture, pid: u32, wanted: impl Fn(Signature) -> bool) -> Result<Vec<Link>> {
        let sites: Vec<Site> = self.sites.iter().filter(|site| wanted(site.signature)).copied().collect();
        if sites.is_empty() {
            return Ok(Vec::new());
        }
        let attached =
            probes::attach(&capture.programs, &capture.trap_costs()?, pid, &fd_path(&self.source.file), &sites);
        attached.with_context(|| format!("cannot attach a uprobe to {}", self.source.display_name()))
    }
}
