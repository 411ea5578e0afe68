//! Starts a command, and stops it before its first instruction.
#![expect(unsafe_code, reason = "only ptrace can stop a child right after its exec")]

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode};
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use memsampler_process::Process;
use rustix::process::{Pid, WaitOptions};

use crate::console;
use crate::signals::Interruption;

/// A command that memsampler started.
pub struct Launched {
    child: Child,
    pub process: Arc<Process>,
    is_stopped: bool,
}

fn ptrace(request: libc::c_uint, pid: libc::pid_t) -> io::Result<()> {
    // SAFETY: the requests in use, PTRACE_TRACEME and PTRACE_DETACH, read and write no memory.
    let result = unsafe { libc::ptrace(request as _, pid, null_mut::<libc::c_void>(), null_mut::<libc::c_void>()) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl Launched {
    /// Starts the command and leaves it stopped. The same thread must call [`Self::resume`], because it is the tracer.
    pub fn start(
        program: &OsString,
        arguments: &[OsString],
        variables: impl Iterator<Item = (&'static str, &'static str)>,
    ) -> Result<Self> {
        let mut command = Command::new(program);
        // The span library then waits for its ring to be found, so that the first spans count too.
        command.envs(variables).env("MEMSAMPLER_LAUNCHER", std::process::id().to_string());
        // SAFETY: the closure makes one system call, and so is async-signal-safe.
        unsafe { command.args(arguments).pre_exec(|| ptrace(libc::PTRACE_TRACEME as _, 0)) };
        let name = program.display();
        let child =
            command.spawn().map_err(|error| anyhow!("cannot run {name}: {error}; check its path, and sudo's PATH"))?;
        let stop = rustix::process::waitpid(Some(Pid::from_child(&child)), WaitOptions::empty())?;
        ensure!(stop.is_some_and(|(_, status)| status.stopped()), "{name} ended before its first instruction");
        let process = Arc::new(Process::open(child.id()).with_context(|| format!("cannot inspect {name}"))?);
        Ok(Self { child, process, is_stopped: true })
    }

    /// Detaches from the command, which lets it run.
    pub fn resume(&mut self) -> Result<()> {
        ptrace(libc::PTRACE_DETACH as _, self.child.id() as libc::pid_t).context("cannot let the command run")?;
        self.is_stopped = false;
        Ok(())
    }

    /// Waits for the command, passing on a request to finish, and gives its status as a shell would.
    pub fn wait(mut self, interruption: &Interruption) -> Result<ExitCode> {
        if !self.process.wait_for_exit(Duration::from_millis(200)) && !interruption.is_requested() {
            console::say("the recording has ended; waiting for the command to exit");
        }
        let mut is_forwarded = false;
        while !self.process.wait_for_exit(Duration::from_millis(50)) {
            if let Some(signal) = interruption.signal_to_forward().filter(|_| !is_forwarded) {
                is_forwarded = self.process.signal(signal).is_ok();
            }
        }
        let status = self.child.wait()?;
        Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        // The attach failed, and the command has not run at all.
        if self.is_stopped {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
