//! Runs a command from its exec to the moment when its libraries are loaded and no constructor has run.

use std::time::Duration;

use anyhow::{Result, bail};

use crate::arch;
use crate::linker::Linker;
use crate::memory::Memory;
use crate::ptrace::{self, Request, Stop};
use crate::tracer::Tracee;

/// The wait for each stop is long, because the libraries may come from a cold disk.
const TIMEOUT: Duration = Duration::from_secs(60);
/// The linker stops twice, and twice more for each `LD_AUDIT` library.
const MAX_STOPS: usize = 64;
const MAX_SIGNALS: usize = 1000;

pub(crate) fn run_until_linked(command: &Tracee, memory: &Memory, linker: &Linker) -> Result<()> {
    if linker.is_settled(memory) {
        return Ok(());
    }
    let original: Vec<u8> = memory.read_array(linker.breakpoint, arch::BREAKPOINT.len())?;
    for _ in 0..MAX_STOPS {
        memory.write(linker.breakpoint, &arch::BREAKPOINT)?;
        let reached = run_to_trap(command, Request::Continue);
        let restored = memory.write(linker.breakpoint, &original);
        reached.and(restored.map_err(Into::into))?;
        let registers = ptrace::registers(command.thread.id)?;
        if arch::instruction_pointer(&registers) != linker.breakpoint + arch::BREAKPOINT_ADVANCE {
            bail!("the command got SIGTRAP while it was starting; try again");
        }
        ptrace::set_registers(command.thread.id, &arch::jumping_to(&registers, linker.breakpoint))?;
        if linker.is_settled(memory) {
            return Ok(());
        }
        run_to_trap(command, Request::Step)?;
    }
    bail!("the command does not load a C library; use --malloc auto")
}

fn run_to_trap(command: &Tracee, request: Request) -> Result<()> {
    let mut signal = 0;
    for _ in 0..MAX_SIGNALS {
        signal = match command.resume(request, signal, TIMEOUT)? {
            Stop::Signal(libc::SIGTRAP) => return Ok(()),
            Stop::Signal(signal) => signal,
            Stop::Paused | Stop::Syscall => 0,
        };
    }
    bail!("the command gets too many signals; try again")
}
