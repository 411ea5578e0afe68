//! Loads the library by ptrace: four system calls in one thread, with no `dlopen` and no file.

use std::fs::File;
use std::io::Write;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use memsampler_process::{Process, fd_path, page_size};
use rustix::fs::{Mode, OFlags, SealFlags};

use crate::image::{LIBRARY, NAME};
use crate::layout;
use crate::memory::Memory;
use crate::module::Module;
use crate::remote::{NAME_ADDRESS, Remote, SCRATCH_SIZE, Syscall};
use crate::tracer::{self, STOP_TIMEOUT, Tracee};

/// How many threads to try before deciding that none will stop.
const MAX_CANDIDATES: usize = 8;

/// The places that have room for a trampoline in `modules`, which must never be unloaded.
pub(crate) fn find_scratch(modules: &[Module]) -> Result<Vec<u64>> {
    let found: Vec<u64> = modules.iter().rev().filter_map(|module| module.spare_code(SCRATCH_SIZE as u64)).collect();
    ensure!(!found.is_empty(), "the C library has no spare room for a trampoline; use --malloc auto");
    Ok(found)
}

/// Borrows the oldest thread that stops where it can be borrowed.
pub(crate) fn into_running(process: &Process, memory: &Memory, scratch: &[u64]) -> Result<()> {
    let mut last_error = anyhow!("the process has ended");
    for thread in process.threads()?.into_iter().take(MAX_CANDIDATES) {
        let outcome = tracer::tracing(process, || {
            let tracee = Tracee::seize(process, thread)?.context("the process has ended")?;
            tracee.wait(Instant::now() + STOP_TIMEOUT)?.context("the process has ended")?;
            Ok(load(process, &tracee, Remote::new(&tracee, memory, scratch)?))
        });
        match outcome {
            Ok(loaded) => return loaded,
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

pub(crate) fn through(process: &Process, tracee: &Tracee, memory: &Memory, scratch: &[u64]) -> Result<()> {
    load(process, tracee, Remote::new(tracee, memory, scratch)?)
}

/// The code is mapped last, so a load that is cut short never looks complete.
fn load(process: &Process, tracee: &Tracee, mut remote: Remote) -> Result<()> {
    let create = memfd_create(NAME_ADDRESS);
    let some_fd = 3;
    let some_address = remote.site & !(page_size() - 1);
    for call in [create, map_data(), map_code(some_address, some_fd), close(some_fd)] {
        remote.check_allowed(call)?;
    }
    let fd = remote.call(create)?;
    let mapped = fill(process, tracee.thread.id, fd).and_then(|()| map_library(&mut remote, fd));
    let closed = remote.call(close(fd));
    mapped?;
    closed?;
    Ok(())
}

fn map_library(remote: &mut Remote, fd: u64) -> Result<()> {
    let base = remote.call(map_data())?;
    if let Err(error) = remote.call(map_code(base, fd)) {
        // The first error is the one to report, and a failure here only leaves unused memory behind.
        let _ = remote.call(unmap(base));
        return Err(error);
    }
    Ok(())
}

/// Writes the library into the target's new memfd, and seals it.
fn fill(process: &Process, thread: u32, fd: u64) -> Result<()> {
    let link = process.proc_path(&format!("task/{thread}/fd/{fd}"));
    let path = rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    // Other threads still run, and one could have put something else under that number.
    let is_named = std::fs::read_link(fd_path(&path))?.as_os_str() == format!("/memfd:{NAME} (deleted)").as_str();
    ensure!(is_named && rustix::fs::fstat(&path)?.st_nlink == 0, "the process closed the shim's file; try again");
    let mut file = File::options().write(true).open(fd_path(&path))?;
    file.write_all(LIBRARY)?;
    Ok(rustix::fs::fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?)
}

fn memfd_create(name: u64) -> Syscall {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    Syscall { name: "memfd_create", number: libc::SYS_memfd_create, arguments: [name, flags.into(), 0, 0, 0, 0] }
}

fn map_data() -> Syscall {
    mmap(0, layout::SIZE, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_ANONYMOUS, u64::MAX)
}

fn map_code(base: u64, fd: u64) -> Syscall {
    mmap(base, layout::CODE_SIZE, libc::PROT_READ | libc::PROT_EXEC, libc::MAP_FIXED, fd)
}

fn mmap(address: u64, size: u64, protection: i32, flags: i32, fd: u64) -> Syscall {
    let arguments = [address, size, protection as u64, (libc::MAP_PRIVATE | flags) as u64, fd, 0];
    Syscall { name: "mmap", number: libc::SYS_mmap, arguments }
}

fn unmap(base: u64) -> Syscall {
    Syscall { name: "munmap", number: libc::SYS_munmap, arguments: [base, layout::SIZE, 0, 0, 0, 0] }
}

fn close(fd: u64) -> Syscall {
    Syscall { name: "close", number: libc::SYS_close, arguments: [fd, 0, 0, 0, 0, 0] }
}
