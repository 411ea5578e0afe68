//! Pauses a runtime that memsampler launches until memsampler's sessions are open.
//!
//! The runtime chooses its allocation routines once at start-up, depending on whether a session is already listening
//! for every object. An environment variable makes it wait for a tool first. Child processes would inherit the variable
//! and wait for ever, so it is overwritten once the runtime has read it.

use std::io::{self, Read};

use memsampler_process::Process;

use super::commands::counted_string;
use super::ipc::{Client, Command};

/// The variable to start the program with, and its value.
pub(super) const WAIT_VARIABLE: (&str, &str) = ("DOTNET_DefaultDiagnosticPortSuspend", "1");

const RESUME: Command = Command(4, 1);
const SET_VARIABLE: Command = Command(4, 3);
/// How much of the executable is searched. In a single-file host, the runtime comes before the application's files.
const MAX_HOST_BYTES: u64 = 32 << 20;

/// Whether the program hosts .NET itself. A script could start .NET in a child process, which nobody would resume.
pub(super) fn is_host(process: &Process) -> bool {
    let mut program = Vec::new();
    let _ = process.open_proc("exe").and_then(|file| file.take(MAX_HOST_BYTES).read_to_end(&mut program));
    program.windows(12).any(|text| text == b"hostfxr_main")
}

/// Overwrites the wait variable in the process's memory. This keeps its children from waiting, and its own runtime too
/// if that is not waiting yet.
pub(super) fn clear_wait_variable(process: &Process) -> io::Result<()> {
    let mut environment = Vec::new();
    process.open_proc("environ")?.read_to_end(&mut environment)?;
    let entry = format!("{}={}\0", WAIT_VARIABLE.0, WAIT_VARIABLE.1);
    let Some(start) = environment.windows(entry.len()).position(|text| text == entry.as_bytes()) else { return Ok(()) };
    let environment_start = process.stat()?.env_start.ok_or(std::io::ErrorKind::InvalidData)?;
    let value = environment_start + (start + WAIT_VARIABLE.0.len() + 1) as u64;
    process.memory_writer()?.write(value, b"0")
}

/// Resumes a runtime that is waiting for a tool. This has no effect on one that is not.
pub(super) fn resume(process: &Process, client: &Client) {
    // The runtime has its own copy of the environment, which is the one that `Process.Start` passes on.
    let cleared = [counted_string(WAIT_VARIABLE.0), counted_string("0")].concat();
    // These fail only when the process is gone or stopped, and then the link is tried again.
    let _ = clear_wait_variable(process);
    let _ = client.request(SET_VARIABLE, &cleared);
    let _ = client.request(RESUME, &[]);
}
