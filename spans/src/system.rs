//! The few things that the C library does for this crate. The numbers are those of x86-64 and arm64 Linux.
#![allow(unsafe_code, reason = "the crate has no dependencies, so it calls the C library itself")]

use std::ffi::{c_char, c_int, c_long, c_uint, c_void};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};

use crate::format::{FILE_NAME, Ring};

unsafe extern "C" {
    fn clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int;
    fn getrlimit(resource: c_int, limits: &mut [u64; 2]) -> c_int;
    fn memfd_create(name: *const c_char, flags: c_uint) -> c_int;
    fn fcntl(file: c_int, command: c_int, ...) -> c_int;
    fn mmap(at: *mut c_void, size: usize, protection: c_int, flags: c_int, file: c_int, offset: i64) -> *mut c_void;
    fn mremap(old: *mut c_void, old_size: usize, size: usize, flags: c_int, ...) -> *mut c_void;
    fn syscall(number: c_long, ...) -> c_long;
    fn pthread_atfork(before: Option<Handler>, parent: Option<Handler>, child: Option<Handler>) -> c_int;
}

type Handler = extern "C" fn();

const SIZE: usize = size_of::<Ring>();

#[inline]
pub(crate) fn read_clock() -> u64 {
    const CLOCK_MONOTONIC: c_int = 1;
    let mut time = [0; 2];
    // SAFETY: `time` has the layout of a `timespec`.
    unsafe { clock_gettime(CLOCK_MONOTONIC, &mut time) };
    time[0] as u64 * 1_000_000_000 + time[1] as u64
}

/// The processor's own counter of time.
#[cfg(target_arch = "x86_64")]
#[inline]
pub(crate) fn read_counter() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it has no effects.
    unsafe { std::arch::x86_64::_rdtsc() }
}

pub(crate) fn thread_id() -> u32 {
    const SYS_GETTID: c_long = if cfg!(target_arch = "x86_64") { 186 } else { 178 };
    // SAFETY: gettid has no arguments and no effects.
    unsafe { syscall(SYS_GETTID) as u32 }
}

pub(crate) fn on_fork(before: Handler, in_child: Handler) -> bool {
    // SAFETY: the C library only keeps the two functions, and forgets them if this code is unloaded.
    unsafe { pthread_atfork(Some(before), None, Some(in_child)) == 0 }
}

/// An empty ring, which is never unmapped. The seals assure the reader that no page of it can vanish.
pub(crate) fn map_ring() -> Option<&'static Ring> {
    const RLIMIT_FSIZE: c_int = 1;
    const CLOEXEC_AND_SEALING: c_uint = 3;
    const F_ADD_SEALS: c_int = 1033;
    const SEAL_SHRINK_AND_GROW: c_int = 7;
    const READ_AND_WRITE: c_int = 3;
    const MAP_SHARED: c_int = 1;
    let mut limits = [0; 2];
    // SAFETY: `limits` has the layout of an `rlimit`, the descriptor is new and owned by `file` alone, and the mapping
    // is a new one of a ring's size, for which zeroes are a valid value.
    unsafe {
        // Growing a file past `RLIMIT_FSIZE` would raise SIGXFSZ.
        if getrlimit(RLIMIT_FSIZE, &mut limits) != 0 || limits[0] < SIZE as u64 {
            return None;
        }
        let descriptor = memfd_create(FILE_NAME.as_ptr(), CLOEXEC_AND_SEALING);
        let file = (descriptor >= 0).then(|| File::from_raw_fd(descriptor))?;
        file.set_len(SIZE as u64).ok()?;
        if fcntl(file.as_raw_fd(), F_ADD_SEALS, SEAL_SHRINK_AND_GROW) != 0 {
            return None;
        }
        let memory = mmap(std::ptr::null_mut(), SIZE, READ_AND_WRITE, MAP_SHARED, file.as_raw_fd(), 0);
        (memory as isize != -1).then(|| &*memory.cast())
    }
}

/// Puts a new ring at the address of `old`, once `fill` has prepared it.
pub(crate) fn replace_ring(old: &'static Ring, fill: impl FnOnce(&Ring)) -> bool {
    const MAY_MOVE_AND_FIXED: c_int = 3;
    let Some(fresh) = map_ring().inspect(|fresh| fill(fresh)) else { return false };
    let [old, fresh] = [old, fresh].map(|ring| std::ptr::from_ref(ring).cast_mut().cast::<c_void>());
    // SAFETY: nothing refers to `fresh` any more. To those who refer to `old`, only the values of atomics change.
    unsafe { mremap(fresh, SIZE, SIZE, MAY_MOVE_AND_FIXED, old) == old }
}
