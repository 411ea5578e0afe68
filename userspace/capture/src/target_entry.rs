//! A process's entries in the programs' maps.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use libbpf_rs::{MapCore, MapFlags};
use memsampler_process::Process;

use crate::capture::Capture;
use crate::wire::{Meter, Target};

pub(crate) struct TargetEntry {
    pub(crate) capture: Arc<Capture>,
    pub(crate) process: Arc<Process>,
    pub(crate) live_samples: AtomicU64,
    /// When following began, which tells these entries from those of a later process with the same pid.
    since: u64,
}

impl TargetEntry {
    pub(crate) fn open(capture: Arc<Capture>, process: Arc<Process>, target: &Target) -> Result<Self> {
        let entry = Self { capture, process, live_samples: AtomicU64::new(0), since: target.since };
        let maps = &entry.capture.programs.skeleton.maps;
        maps.meters
            .update(&entry.key(), bytemuck::bytes_of(&Meter::zeroed()), MapFlags::ANY)
            .and_then(|()| maps.targets.update(&entry.key(), bytemuck::bytes_of(target), MapFlags::NO_EXIST))
            .with_context(|| format!("cannot follow more than {} processes at once", maps.targets.max_entries()))?;
        entry.capture.breakpoints.set(entry.process.pid(), Vec::new());
        // From here on the kernel side removes the entry at the exit. An earlier exit may have left the pid to another.
        anyhow::ensure!(!entry.process.has_exited(), "the process has exited");
        Ok(entry)
    }

    fn key(&self) -> [u8; 4] {
        self.process.pid().to_ne_bytes()
    }

    /// Changes an entry only while it exists, because the kernel side removes it when the process exits.
    pub(crate) fn configure(&self, target: &Target) {
        let _ = self.capture.programs.skeleton.maps.targets.update(
            &self.key(),
            bytemuck::bytes_of(target),
            MapFlags::EXIST,
        );
    }

    /// The least sampling interval. It doubles with every 8,192 live samples, since more of them add little to what is
    /// known. It stops at 16 KiB, so that a process which has leaked for days still shows what it does now.
    pub(crate) fn min_interval(&self) -> u64 {
        64 << (self.live_samples.load(Ordering::Relaxed) >> 13).min(8)
    }

    pub(crate) fn meter(&self) -> Meter {
        let mut meter = Meter::zeroed();
        let meters = &self.capture.programs.skeleton.maps.meters;
        let _ = meters.lookup_into(&self.key(), bytemuck::bytes_of_mut(&mut meter), MapFlags::ANY);
        meter
    }
}

impl Drop for TargetEntry {
    fn drop(&mut self) {
        self.capture.reader_waker.wake();
        let maps = &self.capture.programs.skeleton.maps;
        let mut target = Target::zeroed();
        let found = maps.targets.lookup_into(&self.key(), bytemuck::bytes_of_mut(&mut target), MapFlags::ANY);
        if found.unwrap_or(false) && target.since != self.since {
            return;
        }
        let _ = maps.targets.delete(&self.key());
        let _ = maps.meters.delete(&self.key());
        self.capture.overhead.remove_process(self.process.pid());
        self.capture.breakpoints.remove(self.process.pid());
    }
}
