//! A safe handle on an untrusted process.
//!
//! memsampler is root, and the target controls its own files, environment and memory. Every other crate reaches the
//! target through [`Process`], which survives pid reuse, keeps paths inside the target's root and bounds each read.

mod binary;
mod cgroup;
mod files;
mod find;
mod handle;
mod headroom;
mod maps;
mod memory;
mod oom;
mod own_files;
mod own_folder;
mod program;
mod sockets;

use rustix::time::ClockId;

pub use binary::Binary;
pub use cgroup::{Cgroup, keyed_number, machine_memory};
pub use files::fd_path;
pub use find::{FindError, find};
pub use handle::{Process, Status};
pub use headroom::{Headroom, Limit};
pub use maps::{FileId, Mapping, MappingUsage};
pub use memory::{FakeMemory, LiveMemory, Page, TargetMemory};
pub use oom::OomWatch;
pub use own_files::{Destination, give_to_invoker};
pub use own_folder::open_or_create_folder;
pub use program::AddressSpace;

/// Nanoseconds on `CLOCK_MONOTONIC`, the clock of every fact.
pub fn now() -> u64 {
    read_clock(ClockId::Monotonic)
}

fn read_clock(clock: ClockId) -> u64 {
    let time = rustix::time::clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The size of a base page in bytes.
pub fn page_size() -> u64 {
    rustix::param::page_size() as u64
}

/// Lets the calling thread run ahead of a target that keeps every processor busy. Without the right to, it stays as it is.
pub fn raise_priority() {
    let thread = Some(rustix::thread::gettid());
    let _ = rustix::process::getpriority_process(thread)
        .and_then(|nice| rustix::process::setpriority_process(thread, nice - 10));
}

/// Locks even after a panic on another thread, since what is in the target must come out again.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The CPU time that memsampler has used on the calling thread.
pub fn thread_cpu_time() -> u64 {
    read_clock(ClockId::ThreadCPUTime)
}

/// The CPU time that memsampler has used on all its threads.
pub fn own_cpu_time() -> u64 {
    read_clock(ClockId::ProcessCPUTime)
}

/// Whether `MEMSAMPLER_DISABLE` names this feature, so that its fallback is used.
pub fn is_disabled(feature: &str) -> bool {
    std::env::var("MEMSAMPLER_DISABLE").is_ok_and(|features| features.split(',').any(|named| named == feature))
}
