//! The ring that tells of forks and execs as they happen, and the kernel side's table of a command's descendants.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags, RingBuffer, RingBufferBuilder};

use crate::programs::Capture;
use crate::wire;

/// A new process, or a new program in one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Birth {
    /// The process.
    pub pid: u32,
    /// The process that forked it, or `None` for an exec.
    pub parent: Option<u32>,
}

/// The one reader of a [`Capture`]'s births.
pub struct Births {
    ring: RingBuffer<'static>,
    decoded: Receiver<Birth>,
}

impl Births {
    pub(crate) fn open(capture: &Capture) -> Result<Self> {
        let (sender, decoded) = mpsc::channel();
        let mut builder = RingBufferBuilder::new();
        builder.add(&capture.skeleton.maps.births, move |record| {
            if let Some((&wire::Birth { pid, parent }, _)) = wire::split(record) {
                // The receiver lives as long as the ring.
                let _ = sender.send(Birth { pid, parent: Some(parent).filter(|&parent| parent != 0) });
            }
            0
        })?;
        Ok(Self { ring: builder.build().context("cannot map the ring of forks")?, decoded })
    }

    /// The next birth, if there is one within `timeout`.
    pub fn next(&self, timeout: Duration) -> Option<Birth> {
        self.decoded.try_recv().ok().or_else(|| {
            // An interrupted wait is only a short one.
            let _ = self.ring.poll(timeout);
            self.decoded.try_recv().ok()
        })
    }
}

/// What a command's descendants did while their allocators were not watched.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Unwatched {
    /// The most bytes that one of them mapped meanwhile.
    pub bytes: u64,
    /// Which one that was.
    pub pid: u32,
    /// How many the kernel side could not keep track of.
    pub lost_processes: u64,
}

impl Capture {
    /// Reports each fork and exec of `command` and its descendants. It needs [`crate::Capacity::Descendants`].
    pub fn track_descendants(&self, command: u32) -> Result<Births> {
        self.hook()?;
        let births = Births::open(self)?;
        self.skeleton.maps.descendants.update(&command.to_ne_bytes(), &wire::WATCHED.to_ne_bytes(), MapFlags::ANY)?;
        Ok(births)
    }

    /// Says that a descendant's allocator is watched, until its next exec.
    pub fn mark_watched(&self, pid: u32) {
        // The entry is gone if the process has exited.
        let _ =
            self.skeleton.maps.descendants.update(&pid.to_ne_bytes(), &wire::WATCHED.to_ne_bytes(), MapFlags::EXIST);
    }

    /// The descendants that have not exited, and the command itself unless it has.
    pub fn living_descendants(&self) -> Vec<u32> {
        let keys = self.skeleton.maps.descendants.keys();
        keys.filter_map(|pid| bytemuck::try_pod_read_unaligned(&pid).ok()).collect()
    }

    /// What has been missed so far.
    pub fn unwatched_descendants(&self) -> Unwatched {
        let state = self.shared_state();
        Unwatched {
            bytes: state.unwatched_bytes,
            pid: state.unwatched_pid as u32,
            lost_processes: state.lost_descendants,
        }
    }
}
