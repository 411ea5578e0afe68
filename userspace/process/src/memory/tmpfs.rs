//! Which pages of a tmpfs file are in RAM. Shared anonymous memory and memfds are such files.
//!
//! `pagemap` shows their swapped pages as merely absent. Reading one from the file would bring it back, and the kernel
//! would charge it to the cgroup that had it before.
#![expect(unsafe_code, reason = "mincore needs a mapping, and has no safe wrapper")]

use std::fs::File;
use std::os::fd::AsRawFd;

use crate::host::page_size;

const TMPFS_MAGIC: u32 = 0x0102_1994;

/// Whether `file` is on a tmpfs.
pub(super) fn contains(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type as u32 == TMPFS_MAGIC)
}

/// How many of the `length` bytes at `offset` come before the first page that is a hole or in swap.
pub(super) fn bytes_in_ram(file: &File, offset: u64, length: usize) -> usize {
    let page_size = page_size() as usize;
    let lead = offset as usize % page_size;
    let Ok(start) = libc::off_t::try_from(offset - lead as u64) else { return 0 };
    let size = lead + length;
    // SAFETY: a new mapping at an address of the kernel's choice replaces nothing, and it is never accessed.
    let view =
        unsafe { libc::mmap(std::ptr::null_mut(), size, libc::PROT_NONE, libc::MAP_SHARED, file.as_raw_fd(), start) };
    if view == libc::MAP_FAILED {
        return 0;
    }
    let mut states = vec![0; size.div_ceil(page_size)];
    // SAFETY: `states` has a byte for each page of the mapping. A failure leaves zeros, which mean "not in RAM".
    unsafe { libc::mincore(view, size, states.as_mut_ptr()) };
    // SAFETY: the mapping is this function's own, and nothing refers to it.
    unsafe { libc::munmap(view, size) };
    let pages = states.iter().take_while(|&&state| state & 1 != 0).count();
    length.min((pages * page_size).saturating_sub(lead))
}
