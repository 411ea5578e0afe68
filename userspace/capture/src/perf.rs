//! Software perf events on each processor. An event on a thread would be paid for at each of its context switches.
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
}

impl Source {
    /// Faults, or nanoseconds, between runs of the program.
    pub(crate) const fn period(self) -> u64 {
        match self {
            Self::PageFaults => 1,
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
}

fn open(processor: usize, source: Source, program: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let mut attributes = perf_event_attr {
        size: size_of::<perf_event_attr>() as u32,
        type_: bindings::PERF_TYPE_SOFTWARE,
        config: match source {
            Source::PageFaults => bindings::PERF_COUNT_SW_PAGE_FAULTS.into(),
            Source::CpuClock => bindings::PERF_COUNT_SW_CPU_CLOCK.into(),
        },
        ..perf_event_attr::default()
    };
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
