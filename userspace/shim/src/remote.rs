//! Has a stopped thread of the target make system calls.
//!
//! The thread runs one instruction of a trampoline and none of the target's own code, so it does not matter where it
//! was stopped or which locks it holds. If memsampler dies meanwhile, the rest of the trampoline puts the thread back.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use libc::c_long;

use crate::arch;
use crate::image::NAME;
use crate::memory::{GONE, Memory};
use crate::ptrace::{self, Registers, Request, Stop};
use crate::seccomp::Filters;
use crate::tracer::{STOP_TIMEOUT, Tracee};

/// How much spare executable memory this needs: a trampoline, then [`NAME`] as a C string.
pub(crate) const SCRATCH_SIZE: usize = arch::TRAMPOLINE_SIZE + NAME.len() + 1;
/// The longest wait for one call, since an mmap can queue behind another thread's.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_SIGNALS: usize = 1000;
const MAX_PASSED_CALLS: usize = 16;
const NO_SAFE_POINT: &str =
    "no thread came to a point where the shim can be loaded safely; try again, or use --malloc auto";
/// As an argument, this stands for the address of [`NAME`].
pub(crate) const NAME_ADDRESS: u64 = u64::MAX - 1;

#[derive(Clone, Copy)]
pub(crate) struct Syscall {
    pub name: &'static str,
    pub number: c_long,
    pub arguments: [u64; 6],
}

pub(crate) struct Remote<'a> {
    tracee: &'a Tracee<'a>,
    memory: &'a Memory,
    filters: Filters,
    scratch: &'a [u64],
    /// The place in `scratch` from which a trampoline can lead back to the thread.
    pub site: u64,
}

/// What a call overwrites in the thread and at the site, and must restore.
struct Borrowed {
    registers: Registers,
    code: Vec<u8>,
}

impl<'a> Remote<'a> {
    /// Prepares the thread for calls, and may let it run on for a moment. An error leaves nothing behind, so another
    /// thread can be tried.
    pub fn new(tracee: &'a Tracee<'a>, memory: &'a Memory, scratch: &'a [u64]) -> Result<Self> {
        let mut remote = Self { tracee, memory, filters: Filters::read(&tracee.thread)?, scratch, site: 0 };
        if tracee.is_seized && arch::may_restart_unseen(&ptrace::registers(tracee.thread.id)?, memory) {
            remote.pass_a_call()?;
        }
        remote.choose_site()?;
        Ok(remote)
    }

    pub fn check_allowed(&self, call: Syscall) -> Result<()> {
        let is_allowed = self.filters.allow(call.number, self.arguments(call), self.site + arch::SYSCALL.len() as u64);
        ensure!(is_allowed, "the process's seccomp filter forbids the shim's {}; use --malloc auto", call.name);
        Ok(())
    }

    fn arguments(&self, call: Syscall) -> [u64; 6] {
        call.arguments.map(|value| if value == NAME_ADDRESS { self.site + arch::TRAMPOLINE_SIZE as u64 } else { value })
    }

    /// On arm64 a thread cannot be borrowed everywhere, and then goes on to its next system call, where it mostly can.
    fn choose_site(&mut self) -> Result<()> {
        for _ in 0..MAX_PASSED_CALLS {
            let registers = self.outside_critical_section(ptrace::registers(self.tracee.thread.id)?);
            let site = self.scratch.iter().find(|&&site| arch::trampoline(&registers, site).is_some());
            // A command is held at the entry of a function, where no vector register is in use.
            if let Some(&site) = site.filter(|_| !self.tracee.is_seized || arch::can_make_a_call(self.tracee.thread.id))
            {
                self.site = site;
                return Ok(());
            }
            ensure!(self.tracee.is_seized, NO_SAFE_POINT);
            self.pass_a_call()?;
        }
        bail!(NO_SAFE_POINT)
    }

    /// Lets the thread enter its next system call, and stops it on its way out.
    fn pass_a_call(&mut self) -> Result<()> {
        let mut stop = ptrace::stop(self.tracee.thread.id);
        for _ in 0..MAX_SIGNALS {
            let signal = if let Some(Stop::Signal(signal)) = stop { signal } else { 0 };
            stop = self.tracee.resume(Request::RunToSyscall, signal, STOP_TIMEOUT).ok();
            if !matches!(stop, Some(Stop::Signal(_))) {
                break;
            }
        }
        ensure!(stop == Some(Stop::Syscall), NO_SAFE_POINT);
        self.tracee.interrupt()?;
        self.tracee.resume(Request::Continue, 0, TIMEOUT)?;
        // The call may have added a seccomp filter.
        self.filters = Filters::read(&self.tracee.thread)?;
        Ok(())
    }

    /// Leaves the thread stopped, with its registers and the scratch memory as they were.
    pub fn call(&mut self, call: Syscall) -> Result<u64> {
        for _ in 0..MAX_SIGNALS {
            self.deliver_signal()?;
            self.choose_site()?;
            self.check_allowed(call)?;
            match self.try_call(call)? {
                Some(error @ -4095..0) => {
                    let error = io::Error::from_raw_os_error(-error as i32);
                    bail!("the shim's {} failed in the process: {error}; use --malloc auto", call.name)
                }
                Some(result) => return Ok(result as u64),
                None => {}
            }
        }
        bail!("the process gets too many signals; try again")
    }

    /// The kernel builds the handler's frame from the thread's own registers, and stops it again before the handler.
    fn deliver_signal(&self) -> Result<()> {
        if let (true, Some(Stop::Signal(signal))) = (self.tracee.is_seized, ptrace::stop(self.tracee.thread.id)) {
            self.tracee.interrupt()?;
            self.tracee.resume(Request::Continue, signal, TIMEOUT)?;
        }
        Ok(())
    }

    /// `None` if a signal came first. An error leaves the trampoline in place, since the thread may still be in it.
    fn try_call(&self, call: Syscall) -> Result<Option<i64>> {
        let thread = self.tracee.thread.id;
        if self.tracee.is_seized && matches!(ptrace::stop(thread), Some(Stop::Signal(_))) {
            return Ok(None);
        }
        let borrowed = self.divert(call)?;
        let has_run = self.run_to_syscall()? && self.run_to_syscall()?;
        let result = arch::syscall_result(&ptrace::registers(thread)?);
        arch::restore_registers(thread, &borrowed.registers)?;
        self.memory.write(self.site, &borrowed.code)?;
        Ok(has_run.then_some(result))
    }

    /// Points the thread at a trampoline, and returns what to put back.
    fn divert(&self, call: Syscall) -> Result<Borrowed> {
        let thread = self.tracee.thread.id;
        let saved = self.outside_critical_section(ptrace::registers(thread)?);
        let is_in = |&site: &u64| arch::instruction_pointer(&saved).wrapping_sub(site) < SCRATCH_SIZE as u64;
        ensure!(!self.scratch.iter().any(is_in), "the process is still recovering from another memsampler; try again");
        let code = self.memory.read_array(self.site, SCRATCH_SIZE).context(GONE)?;
        let trampoline = arch::trampoline(&saved, self.site).context(NO_SAFE_POINT)?;
        self.memory.write(self.site, &[&trampoline, NAME.as_bytes(), &[0]].concat()).context(GONE)?;
        ptrace::set_registers(thread, &arch::calling(&saved, self.site, call.number, self.arguments(call)))?;
        Ok(Borrowed { registers: saved, code })
    }

    fn run_to_syscall(&self) -> Result<bool> {
        let mut signal = 0;
        for _ in 0..MAX_SIGNALS {
            signal = match self.tracee.resume(Request::RunToSyscall, signal, TIMEOUT)? {
                Stop::Syscall => return Ok(true),
                // A command that is being launched has no handlers yet, so it can take its signals anywhere.
                Stop::Signal(signal) if !self.tracee.is_seized => signal,
                _ => break,
            };
        }
        Ok(false)
    }

    /// The kernel aborts a restartable sequence when the thread resumes in it. It would miss a thread that resumes in
    /// the trampoline.
    fn outside_critical_section(&self, registers: Registers) -> Registers {
        const SECTION_OFFSET: u64 = 8;
        let abort_address = || {
            let section =
                self.memory.read(ptrace::rseq_area(self.tracee.thread.id)?.wrapping_add(SECTION_OFFSET)).ok()?;
            let [_version, start, length, abort]: [u64; 4] = self.memory.read(section).ok()?;
            (arch::instruction_pointer(&registers).wrapping_sub(start) < length).then_some(abort)
        };
        abort_address().map_or(registers, |address| arch::jumping_to(&registers, address))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};
    use std::time::Instant;

    use memsampler_process::Process;

    use super::*;
    use crate::linker::Linker;
    use crate::{inject, tracer};

    #[test]
    fn a_thread_recovers_by_itself_when_its_tracer_dies() {
        if !rustix::process::geteuid().is_root() {
            return println!("SKIPPED: needs root");
        }
        for stops in 0..3 {
            let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let mut input = cat.stdin.take().unwrap();
            let mut output = cat.stdout.take().unwrap();
            let mut echo = |byte: u8| {
                let mut answer = [0];
                input.write_all(&[byte]).and_then(|()| output.read_exact(&mut answer)).unwrap();
                assert_eq!(answer, [byte]);
            };
            echo(1);
            let process = Process::open(cat.id()).unwrap();
            let memory = Memory::open(&process).unwrap();
            let linker = Linker::find(&process, &memory).unwrap();
            let scratch = inject::find_scratch(linker.up_to_libc(&linker.modules(&memory).unwrap())).unwrap();
            let abandon = || {
                let tracee = Tracee::seize(&process, cat.id())?.unwrap();
                tracee.wait(Instant::now() + TIMEOUT)?;
                let remote = Remote::new(&tracee, &memory, &scratch)?;
                remote.divert(Syscall { name: "getpid", number: libc::SYS_getpid, arguments: [7; 6] })?;
                for _ in 0..stops {
                    assert!(remote.run_to_syscall().unwrap());
                }
                std::mem::forget(tracee);
                Ok(())
            };
            tracer::tracing(&process, abandon).unwrap();
            echo(2);
            drop(input);
            assert!(cat.wait().unwrap().success());
        }
    }
}
