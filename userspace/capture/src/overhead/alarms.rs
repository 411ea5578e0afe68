//! The ring by which the kernel side says that a hook has spent something.

use std::time::Duration;

use anyhow::{Context, Result};
use libbpf_rs::{RingBuffer, RingBufferBuilder};

use crate::programs::Programs;

pub(crate) struct Alarms(RingBuffer<'static>);

impl Alarms {
    pub(crate) fn open(programs: &Programs) -> Result<Self> {
        let mut builder = RingBufferBuilder::new();
        builder.add(&programs.skeleton.maps.alarms, |_| 0)?;
        Ok(Self(builder.build().context("cannot map the ring of alarms")?))
    }

    /// Waits for an alarm, or for `timeout`.
    pub(crate) fn wait(&self, timeout: Duration) {
        // A signal only ends the wait early, which is harmless.
        let _ = self.0.poll(timeout);
    }
}
