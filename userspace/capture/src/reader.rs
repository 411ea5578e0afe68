//! Reads the ring of events.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, RingBuffer, RingBufferBuilder};
use rustix::event::{PollFd, PollFlags};

use crate::decode::{Decoder, Event};
use crate::programs::Programs;
use crate::ring_pages;

/// Reads the ring.
pub struct Reader<'a> {
    ring: RingBuffer<'a>,
    fd: BorrowedFd<'a>,
}

impl<'a> Reader<'a> {
    pub(crate) fn open(programs: &'a Programs, mut handle: impl FnMut(Event<'_>) + 'a) -> Result<Self> {
        let map = &programs.skeleton.maps.ring;
        let mut decoder = Decoder::new();
        let mut builder = RingBufferBuilder::new();
        builder.add(map, move |record| {
            decoder.decode(record, &mut handle);
            0
        })?;
        let ring = builder.build().context("cannot map the event ring")?;
        ring_pages::trim(map.max_entries().into());
        Ok(Self { ring, fd: map.as_fd() })
    }

    /// Handles some of the waiting events, and says whether that was all of them.
    pub fn read(&self) -> bool {
        const BATCH: i32 = 512;
        self.ring.consume_raw_n(BATCH as usize) < BATCH
    }

    /// Waits until events have piled up, or for `timeout`.
    pub fn wait(&self, timeout: Duration) {
        // A signal only ends the wait early, which is harmless.
        let _ = rustix::event::poll(&mut [PollFd::new(&self.fd, PollFlags::IN)], timeout.try_into().ok().as_ref());
    }
}
