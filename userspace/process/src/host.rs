//! The machine that memsampler runs on, and its scheduler.

use std::io;

use procfs_core::{FromRead, Meminfo};

/// The machine's RAM in bytes.
pub fn machine_memory() -> u64 {
    let system = rustix::system::sysinfo();
    (system.totalram as u64).saturating_mul(system.mem_unit.into())
}

/// Reads `/proc/meminfo`. The sizes in the result are bytes.
pub fn meminfo() -> io::Result<Meminfo> {
    Meminfo::from_file("/proc/meminfo").map_err(io::Error::other)
}

/// The size of a base page in bytes.
pub fn page_size() -> u64 {
    rustix::param::page_size() as u64
}

/// Raises the calling thread's priority, so that it runs ahead of a target that keeps every processor busy. Without the
/// privilege for that, nothing changes.
pub fn raise_priority() {
    let thread = Some(rustix::thread::gettid());
    let _ = rustix::process::getpriority_process(thread)
        .and_then(|nice| rustix::process::setpriority_process(thread, nice - 10));
}
