//! The ptrace requests in use. nix's wrappers cannot pass on a real-time signal, and lack several of these.
#![expect(unsafe_code, reason = "ptrace has no safe interface that covers these requests")]

use std::io;
use std::mem::MaybeUninit;

use libc::{c_long, c_uint};

pub(crate) type Registers = libc::user_regs_struct;

const SECCOMP_GET_FILTER: c_uint = 0x420c;
const GET_RSEQ_CONFIGURATION: c_uint = 0x420f;
/// `BPF_MAXINSNS`.
const MAX_FILTER_LENGTH: usize = 4096;

/// Why a thread has stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    /// On request, or for job control.
    Paused,
    /// At the entry or the exit of a system call.
    Syscall,
    /// This signal is lost unless it is passed on.
    Signal(i32),
}

/// Requests that take a number, or nothing.
#[derive(Debug, Clone, Copy)]
#[repr(u32)]
pub(crate) enum Request {
    Seize = libc::PTRACE_SEIZE,
    SetOptions = libc::PTRACE_SETOPTIONS,
    Interrupt = libc::PTRACE_INTERRUPT,
    Continue = libc::PTRACE_CONT,
    RunToSyscall = libc::PTRACE_SYSCALL,
    Step = libc::PTRACE_SINGLESTEP,
    Detach = libc::PTRACE_DETACH,
}

/// # Safety
/// `data` must point to as much memory as the request reads or writes, if it does either.
unsafe fn raw_request(request: c_uint, thread: u32, address: usize, data: usize) -> io::Result<c_long> {
    // SAFETY: the caller vouches for `data`, and no request in use treats `address` as a pointer into this process.
    let result = unsafe { libc::ptrace(request, thread, address, data) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// # Safety
/// The request must write no more than one `T`, and all zeros must be a valid `T`.
unsafe fn fetch<T>(number: c_uint, thread: u32, address: usize) -> io::Result<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: as the caller promises.
    unsafe { raw_request(number, thread, address, value.as_mut_ptr() as usize).map(|_| value.assume_init()) }
}

/// `number` is a signal to deliver, or options.
pub(crate) fn send(request: Request, thread: u32, number: i32) -> io::Result<()> {
    // SAFETY: none of these requests touches memory.
    unsafe { raw_request(request as c_uint, thread, 0, number as usize) }.map(drop)
}

/// `None` unless the thread is stopped. Unlike a wait, this consumes nothing: a signal still arrives if memsampler dies
/// now, and the exit status of memsampler's own child is left for whoever started it.
pub(crate) fn stop(thread: u32) -> Option<Stop> {
    // SAFETY: the request writes one `siginfo_t`, which is plain data.
    match unsafe { fetch::<libc::siginfo_t>(libc::PTRACE_GETSIGINFO, thread, 0) } {
        Ok(info) if info.si_code >> 8 == libc::PTRACE_EVENT_STOP => Some(Stop::Paused),
        Ok(info) if info.si_signo == libc::SIGTRAP && info.si_code == libc::SIGTRAP | 0x80 => Some(Stop::Syscall),
        Ok(info) => Some(Stop::Signal(info.si_signo)),
        Err(error) => (error.raw_os_error() == Some(libc::EINVAL)).then_some(Stop::Paused),
    }
}

/// Fills the start of `buffer` with the set of registers that has this `NT_` number, and says how much that was.
pub(crate) fn read_set(thread: u32, set: i32, buffer: &mut [u8]) -> io::Result<usize> {
    let mut part = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: the request writes to `part`, and to no more than the bytes that it describes.
    unsafe { raw_request(libc::PTRACE_GETREGSET, thread, set as usize, &raw mut part as usize) }?;
    Ok(part.iov_len)
}

pub(crate) fn write_set<T>(thread: u32, set: i32, value: &T) -> io::Result<()> {
    let mut part = libc::iovec { iov_base: std::ptr::from_ref(value).cast_mut().cast(), iov_len: size_of::<T>() };
    // SAFETY: the request writes to `part`, and only reads the bytes that it describes.
    unsafe { raw_request(libc::PTRACE_SETREGSET, thread, set as usize, &raw mut part as usize) }.map(drop)
}

pub(crate) fn registers(thread: u32) -> io::Result<Registers> {
    let mut bytes = [0; size_of::<Registers>()];
    if read_set(thread, libc::NT_PRSTATUS, &mut bytes)? != bytes.len() {
        return Err(io::Error::other("the thread runs 32-bit code"));
    }
    // SAFETY: `user_regs_struct` is made of integers alone.
    Ok(unsafe { std::mem::transmute::<[u8; size_of::<Registers>()], Registers>(bytes) })
}

pub(crate) fn set_registers(thread: u32, registers: &Registers) -> io::Result<()> {
    write_set(thread, libc::NT_PRSTATUS, registers)
}

/// The address of the thread's `struct rseq`, if it has one.
pub(crate) fn rseq_area(thread: u32) -> Option<u64> {
    // SAFETY: the request writes at most the size given, and the address is its first word.
    let address: u64 = unsafe { fetch(GET_RSEQ_CONFIGURATION, thread, size_of::<u64>()) }.ok()?;
    (address != 0).then_some(address)
}

/// The instructions of one of the thread's seccomp filters, or `None` past the last.
pub(crate) fn seccomp_filter(thread: u32, index: usize) -> io::Result<Option<Vec<u64>>> {
    let mut filter = vec![0u64; MAX_FILTER_LENGTH];
    // SAFETY: the kernel accepts no longer filter than the buffer holds.
    match unsafe { raw_request(SECCOMP_GET_FILTER, thread, index, filter.as_mut_ptr() as usize) } {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        length => {
            filter.truncate(length? as usize);
            Ok(Some(filter))
        }
    }
}
