//! Perf events on each processor. An event on a thread would be paid for at each of its context switches.
#![expect(unsafe_code, reason = "perf_event_open has no safe wrapper that can attach a program")]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use anyhow::{Result, anyhow};
use perf_event_open_sys::bindings::{self, perf_event_attr};
use perf_event_open_sys::ioctls;

/// A prime number of samples a second, so that timers in the target do not alias with it.
const CPU_HERTZ: u64 = 97;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Source {
    PageFaults,
    CpuClock,
    /// The writes to the four bytes at this address. The events begin switched off.
    Writes(u64),
}

impl Source {
    /// Events, or nanoseconds, between runs of the program.
    pub(crate) const fn period(self) -> u64 {
        match self {
            Self::PageFaults | Self::Writes(_) => 1,
            Self::CpuClock => 1_000_000_000 / CPU_HERTZ,
        }
    }
}

/// The events of one source. Dropping them ends them.
pub(crate) struct PerfEvents(Vec<OwnedFd>);

impl PerfEvents {
    /// Runs `program` for `source` on every processor that is online.
    pub(crate) fn open(source: Source, program: BorrowedFd<'_>) -> Result<Self> {
        let mut events = Vec::new();
        for processor in 0..libbpf_rs::num_possible_cpus()? {
            match open(processor, source, program) {
                Ok(event) => events.push(event),
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {}
                Err(error) => {
                    let remedy =
                        "allow perf_event_open, and grant CAP_SYS_ADMIN if kernel.perf_event_paranoid is above 2";
                    return Err(anyhow!("cannot open a perf event ({error}); {remedy}"));
                }
            }
        }
        Ok(Self(events))
    }

    pub(crate) fn set_enabled(&self, is_enabled: bool) {
        let request = if is_enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        for event in &self.0 {
            // SAFETY: the descriptor is open, and neither request takes a pointer.
            unsafe { request(event.as_raw_fd(), 0) };
        }
    }

    /// Switches each event on for this many runs of the program. The kernel itself then switches it off.
    pub(crate) fn enable_for(&self, runs: i32) {
        for event in &self.0 {
            // SAFETY: the descriptor is open, and the request takes no pointer.
            unsafe { ioctls::REFRESH(event.as_raw_fd(), runs) };
        }
    }
}

fn open(processor: usize, source: Source, program: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let mut attributes = perf_event_attr {
        size: size_of::<perf_event_attr>() as u32,
        type_: bindings::PERF_TYPE_SOFTWARE,
        ..perf_event_attr::default()
    };
    match source {
        Source::PageFaults => attributes.config = bindings::PERF_COUNT_SW_PAGE_FAULTS.into(),
        Source::CpuClock => attributes.config = bindings::PERF_COUNT_SW_CPU_CLOCK.into(),
        Source::Writes(address) => {
            attributes.type_ = bindings::PERF_TYPE_BREAKPOINT;
            attributes.bp_type = bindings::HW_BREAKPOINT_W;
            attributes.__bindgen_anon_3.bp_addr = address;
            attributes.__bindgen_anon_4.bp_len = bindings::HW_BREAKPOINT_LEN_4.into();
            attributes.set_disabled(1);
            attributes.set_exclude_kernel(1);
        }
    }
    attributes.__bindgen_anon_1.sample_period = source.period();
    let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attributes` is initialized, and states its own size.
    let fd = unsafe { perf_event_open_sys::perf_event_open(&raw mut attributes, -1, processor as i32, -1, flags) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let event = unsafe { OwnedFd::from_raw_fd(fd) };
    // SAFETY: both descriptors are open, and the request takes no pointer.
    if unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(event)
}
