//! The kernel side's table of a process's descendants.

use anyhow::Result;
use libbpf_rs::{MapCore, MapFlags};

use crate::capture::Capture;
use crate::process_events::ProcessEventReader;
use crate::wire;

/// What a command's descendants did while their allocators were not watched.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Unwatched {
    /// The most bytes that one of them mapped meanwhile.
    pub bytes: u64,
    /// The process that mapped those bytes.
    pub pid: u32,
    /// The number of descendants that did not fit in the kernel side's table.
    pub lost_processes: u64,
}

impl Capture {
    /// Reports each fork and exec of `command` and its descendants. It needs [`crate::Capacity::Descendants`].
    pub fn report_descendants(&self, command: u32) -> Result<ProcessEventReader> {
        let events = ProcessEventReader::open(&self.programs)?;
        self.track_descendants(command)?;
        Ok(events)
    }

    /// Enters a process in the table. The kernel side adds all that it starts from now on, and removes each at its exit.
    pub fn track_descendants(&self, pid: u32) -> Result<()> {
        self.hooks.attach_once(&self.programs)?;
        let table = &self.programs.skeleton.maps.descendants;
        Ok(table.update(&pid.to_ne_bytes(), &wire::WATCHED.to_ne_bytes(), MapFlags::ANY)?)
    }

    /// Takes out a process that had exited before it was entered, since its pid may go to a stranger.
    pub fn untrack(&self, pid: u32) {
        let _ = self.programs.skeleton.maps.descendants.delete(&pid.to_ne_bytes());
    }

    /// Says that a descendant's allocator is watched, until its next exec.
    pub fn mark_watched(&self, pid: u32) {
        // The entry is gone if the process has exited.
        let _ = self.programs.skeleton.maps.descendants.update(
            &pid.to_ne_bytes(),
            &wire::WATCHED.to_ne_bytes(),
            MapFlags::EXIST,
        );
    }

    /// The processes in the table. It is read in batches, since a walk by keys starts over whenever its key has gone.
    pub fn living_descendants(&self) -> Vec<u32> {
        let table = &self.programs.skeleton.maps.descendants;
        let entries = table.lookup_batch(1 << 10, MapFlags::ANY, MapFlags::ANY).into_iter().flatten();
        entries.filter_map(|(pid, _)| bytemuck::try_pod_read_unaligned(&pid).ok()).collect()
    }

    /// What has been missed so far.
    pub fn unwatched_descendants(&self) -> Unwatched {
        let state = self.programs.shared_state();
        Unwatched {
            bytes: state.unwatched_bytes,
            pid: state.unwatched_pid as u32,
            lost_processes: state.lost_descendants,
        }
    }
}
