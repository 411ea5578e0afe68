//! Has a stopped thread of the target make system calls.
//!
//! The thread runs one instruction of a trampoline and none of the target's own code, so it does not matter where it
//! was stopped or which locks it holds. If memsampler dies meanwhile, the rest of the trampoline puts the thread back.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use libc::c_long;

use crate::arch::{self, Registers};
use crate::image::NAME;
use crate::memory::{GONE, Memory};
use crate::ptrace::{self, Order, Stop};
use crate::seccomp::Filters;
use crate::tracer::Tracee;

/// How much spare executable memory this needs: a trampoline, then [`NAME`] as a C string.
pub(crate) const SCRATCH_SIZE: usize = arch::TRAMPOLINE_SIZE + NAME.len() + 1;
/// An mmap can queue behind another thread's.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_SIGNALS: usize = 1000;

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
    scratch: u64,
    original: [u8; SCRATCH_SIZE],
}

impl<'a> Remote<'a> {
    pub fn new(tracee: &'a Tracee<'a>, memory: &'a Memory, scratch: u64) -> Result<Self> {
        let original = memory.read_array(scratch, SCRATCH_SIZE)?.as_slice().try_into()?;
        Ok(Self { tracee, memory, filters: Filters::read(tracee)?, scratch, original })
    }

    /// Where the target finds [`NAME`] during a call.
    pub fn name_address(&self) -> u64 {
        self.scratch + arch::TRAMPOLINE_SIZE as u64
    }

    pub fn check_allowed(&self, call: Syscall) -> Result<()> {
        let is_allowed = self.filters.allow(call.number, call.arguments, self.scratch + arch::SYSCALL.len() as u64);
        ensure!(is_allowed, "the process's seccomp filter forbids the shim's {}; use --malloc auto", call.name);
        Ok(())
    }

    /// Leaves the thread stopped, with its registers and the scratch memory as they were.
    pub fn call(&self, call: Syscall) -> Result<u64> {
        self.check_allowed(call)?;
        for _ in 0..MAX_SIGNALS {
            self.deliver_signal()?;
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
        if let (true, Some(Stop::Signal(signal))) = (self.tracee.is_seized, ptrace::stop(self.tracee.id)) {
            ptrace::order(Order::Interrupt, self.tracee.id, 0)?;
            self.tracee.resume(Order::Continue, signal, PATIENCE)?;
        }
        Ok(())
    }

    /// `None` if a signal came first. An error leaves the trampoline in place, since the thread may still be in it.
    fn try_call(&self, call: Syscall) -> Result<Option<i64>> {
        let thread = self.tracee.id;
        if self.tracee.is_seized && matches!(ptrace::stop(thread), Some(Stop::Signal(_))) {
            return Ok(None);
        }
        let saved = self.divert(call)?;
        let has_run = self.run_to_syscall()? && self.run_to_syscall()?;
        let result = arch::syscall_result(&ptrace::registers(thread)?);
        ptrace::set_registers(thread, &saved)?;
        self.memory.write(self.scratch, &self.original)?;
        Ok(has_run.then_some(result))
    }

    /// Points the thread at a trampoline, and returns the registers to put back.
    fn divert(&self, call: Syscall) -> Result<Registers> {
        let thread = self.tracee.id;
        let saved = self.outside_critical_section(ptrace::registers(thread)?);
        let is_in_scratch = arch::instruction_pointer(&saved).wrapping_sub(self.scratch) < SCRATCH_SIZE as u64;
        ensure!(!is_in_scratch, "the process is still recovering from another memsampler; try again");
        let code = [&arch::trampoline(&saved), NAME.as_bytes(), &[0]].concat();
        self.memory.write(self.scratch, &code).context(GONE)?;
        ptrace::set_registers(thread, &arch::calling(&saved, self.scratch, call.number, call.arguments))?;
        Ok(saved)
    }

    fn run_to_syscall(&self) -> Result<bool> {
        let mut signal = 0;
        for _ in 0..MAX_SIGNALS {
            signal = match self.tracee.resume(Order::RunToSyscall, signal, PATIENCE)? {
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
            let section = self.memory.read(ptrace::rseq_area(self.tracee.id)?.wrapping_add(SECTION_OFFSET)).ok()?;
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
            let (mut input, mut output) = (cat.stdin.take().unwrap(), cat.stdout.take().unwrap());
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
                tracee.wait(Instant::now() + PATIENCE)?;
                let remote = Remote::new(&tracee, &memory, scratch)?;
                remote.divert(Syscall { name: "getpid", number: libc::SYS_getpid, arguments: [7; 6] })?;
                (0..stops).for_each(|_| assert!(remote.run_to_syscall().unwrap()));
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
