//! Software perf events on each thread of a process. Later threads inherit them, and other processes pay nothing.
#![expect(unsafe_code, reason = "perf_event_open has no safe wrapper that can attach a program")]

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Mutex;

use memsampler_process::{Process, lock};
use perf_event_open_sys::bindings::{self, perf_event_attr};
use perf_event_open_sys::ioctls;

/// A prime number of samples a second, so that timers in the target do not alias with it.
const CPU_HERTZ: u64 = 97;
/// A thread that starts during one pass over the threads may have had a parent without an event, so there are several.
const MAX_PASSES: usize = 8;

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

/// The events of one source on one process. Dropping them ends them.
#[derive(Default)]
pub(crate) struct PerfEvents(Mutex<Vec<OwnedFd>>);

impl PerfEvents {
    /// Runs `program` for `source` on every thread. Any earlier events stay.
    pub(crate) fn attach(&self, process: &Process, source: Source, program: BorrowedFd<'_>) -> io::Result<()> {
        let events = open_on_each_thread(process, source, program)?;
        lock(&self.0).extend(events);
        Ok(())
    }

    /// Switches the events on or off, together with the copies that later threads have inherited.
    pub(crate) fn set_enabled(&self, is_enabled: bool) {
        let request = if is_enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        for event in lock(&self.0).iter() {
            // SAFETY: the descriptor is open, and neither request takes a pointer.
            unsafe { request(event.as_raw_fd(), 0) };
        }
    }
}

fn open_on_each_thread(process: &Process, source: Source, program: BorrowedFd<'_>) -> io::Result<Vec<OwnedFd>> {
    let mut events = Vec::new();
    let mut seen = HashSet::new();
    for _ in 0..MAX_PASSES {
        let before = seen.len();
        for tid in process.threads().unwrap_or_default().into_iter().filter(|&tid| seen.insert(tid)) {
            match open(tid, source, program) {
                Ok(event) => events.push(event),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) => return Err(error),
            }
        }
        if seen.len() == before {
            break;
        }
    }
    Ok(events)
}

fn open(tid: u32, source: Source, program: BorrowedFd<'_>) -> io::Result<OwnedFd> {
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
    attributes.set_inherit(1);
    attributes.set_inherit_thread(1);
    let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attributes` is initialized, and states its own size.
    let fd = unsafe { perf_event_open_sys::perf_event_open(&raw mut attributes, tid as i32, -1, -1, flags) };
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
