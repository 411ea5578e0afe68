//! Reads the ring of events.

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, RingBuffer, RingBufferBuilder};
use rustix::event::{EventfdFlags, PollFd, PollFlags};

use crate::decode::{Decoder, Event};
use crate::programs::Programs;
use crate::ring_pages;

/// The ring counts as readable while a record is still being written, so to poll it then would spin.
const UNFINISHED_PAUSE: Duration = Duration::from_micros(500);

/// Ends the reader's wait, for when the few events in the ring are wanted at once.
pub(crate) struct ReaderWaker(OwnedFd);

impl ReaderWaker {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    pub(crate) fn wake(&self) {
        // It fails only if so many wakes are waiting already that the count would overflow.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

/// Reads the ring.
pub struct Reader<'a> {
    ring: RingBuffer<'a>,
    fd: BorrowedFd<'a>,
    waker: &'a ReaderWaker,
    /// Whether the ring was readable at the last wait, and has given no record since.
    has_unfinished: Cell<bool>,
}

impl<'a> Reader<'a> {
    pub(crate) fn open(
        programs: &'a Programs,
        waker: &'a ReaderWaker,
        mut handle: impl FnMut(Event<'_>) + 'a,
    ) -> Result<Self> {
        let map = &programs.skeleton.maps.ring;
        let mut decoder = Decoder::new();
        let mut builder = RingBufferBuilder::new();
        builder.add(map, move |record| {
            decoder.decode(record, &mut handle);
            0
        })?;
        let ring = builder.build().context("cannot map the event ring")?;
        ring_pages::trim(map.max_entries().into());
        Ok(Self { ring, fd: map.as_fd(), waker, has_unfinished: Cell::new(false) })
    }

    /// Handles some of the waiting events, and says whether that was all of them.
    pub fn read(&self) -> bool {
        const BATCH: i32 = 512;
        let records = self.ring.consume_raw_n(BATCH as usize);
        if records != 0 {
            self.has_unfinished.set(false);
        }
        records < BATCH
    }

    /// Waits until events have piled up, or for `timeout`. Says whether a process has just ceased to be followed, whose
    /// recording waits for its last events.
    pub fn wait(&self, timeout: Duration) -> bool {
        let (ring_events, timeout) =
            if self.has_unfinished.get() { (PollFlags::empty(), UNFINISHED_PAUSE) } else { (PollFlags::IN, timeout) };
        let mut sources = [PollFd::new(&self.fd, ring_events), PollFd::new(&self.waker.0, PollFlags::IN)];
        // A signal only ends the wait early, which is harmless.
        let _ = rustix::event::poll(&mut sources, timeout.try_into().ok().as_ref());
        self.has_unfinished.set(!sources[0].revents().is_empty());
        !sources[1].revents().is_empty() && rustix::io::read(&self.waker.0, &mut [0; 8]).is_ok()
    }
}
