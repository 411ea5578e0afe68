//! Open descriptors as `/proc` shows them.

use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, StatxFlags};

use crate::maps::FileId;

/// The magic number by which `statfs` identifies procfs.
pub(crate) const PROC_MAGIC: u32 = 0x9fa0;

/// A path to whatever `fd` has open, for interfaces that take no descriptor.
pub fn fd_path(fd: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// The device and the inode of `path` as the kernel last knew them. Unlike `stat`, it asks no file server.
pub(crate) fn cached_identity(path: &Path) -> std::io::Result<FileId> {
    let found = rustix::fs::statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::INO)?;
    Ok(FileId { device: found.stx_dev_major << 20 | found.stx_dev_minor, inode: found.stx_ino })
}
