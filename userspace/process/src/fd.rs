//! Open descriptors as `/proc` shows them.

use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

/// The magic number by which `statfs` identifies procfs.
pub(crate) const PROC_MAGIC: u32 = 0x9fa0;

/// A path to whatever `fd` has open, for interfaces that take no descriptor.
pub fn fd_path(fd: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}
