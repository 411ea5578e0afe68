//! The ring that tells of forks and execs as they happen.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Context, Result};
use libbpf_rs::{RingBuffer, RingBufferBuilder};

use crate::programs::Programs;
use crate::wire;

/// A new process, or a new program in one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProcessEvent {
    /// The process.
    pub pid: u32,
    /// The process that forked it, or `None` for an exec.
    pub parent: Option<u32>,
}

/// The one reader of the ring of forks and execs.
pub struct ProcessEventReader {
    ring: RingBuffer<'static>,
    decoded: Receiver<ProcessEvent>,
}

impl ProcessEventReader {
    pub(crate) fn open(programs: &Programs) -> Result<Self> {
        let (sender, decoded) = mpsc::channel();
        let mut builder = RingBufferBuilder::new();
        builder.add(&programs.skeleton.maps.process_events, move |record| {
            if let Some((&wire::ProcessEvent { pid, parent }, _)) = wire::split(record) {
                // The receiver lives as long as the ring.
                let _ = sender.send(ProcessEvent { pid, parent: Some(parent).filter(|&parent| parent != 0) });
            }
            0
        })?;
        Ok(Self { ring: builder.build().context("cannot map the ring of forks")?, decoded })
    }

    /// The next fork or exec, if there is one within `timeout`.
    pub fn next(&self, timeout: Duration) -> Option<ProcessEvent> {
        self.decoded.try_recv().ok().or_else(|| {
            // A signal only ends the wait early, which is harmless.
            let _ = self.ring.poll(timeout);
            self.decoded.try_recv().ok()
        })
    }
}
