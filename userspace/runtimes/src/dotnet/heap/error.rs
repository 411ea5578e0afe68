//! Why a live runtime gives no snapshot or dump.

use std::io;
use std::time::Duration;

use memsampler_process::Process;

use crate::api::heap;
use crate::dotnet::ipc;

/// Why there is no snapshot or dump. Each message gives a cause and its remedy.
#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    /// The runtime cannot safely be asked yet.
    #[error("its runtime has not finished starting; try again")]
    Starting,
    /// The runtime cannot be reached.
    #[error("its runtime has no diagnostics socket; restart it with diagnostics enabled and a short, writable TMPDIR")]
    NoSocket,
    /// The process is stopped. Commands sent to it would pile up, and all run when it continues.
    #[error("it is stopped; continue it with `kill -CONT`, and try again")]
    Stopped,
    /// [`heap::Control`] closed the connections.
    #[error("memsampler was interrupted")]
    Cancelled,
    /// What went wrong with a command.
    #[error("its diagnostics socket {0}; try again when no other tool is using it")]
    Socket(String),
    /// No event of a walk came.
    #[error("its runtime did not walk the heap, which NativeAOT and a no-GC region prevent; take a dump instead")]
    NoWalk,
    /// The runtime's code for the failure.
    #[error(
        "its runtime's createdump failed with error {0:#x}, and gives the reason in the process's own output; it needs \
         a folder that the process can write to, and the right to ptrace"
    )]
    DumpFailed(u32),
}

impl From<Error> for heap::Error {
    fn from(error: Error) -> Self {
        Self::Runtime(Box::new(error))
    }
}

impl From<ipc::Error> for Error {
    fn from(error: ipc::Error) -> Self {
        match error {
            ipc::Error::Closed => Self::Cancelled,
            ipc::Error::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => Self::Socket("was closed".into()),
            error => Self::Socket(error.to_string()),
        }
    }
}

/// Reports the process's exit in place of `error` if the process exits shortly. An exiting process closes its sockets a
/// moment before its exit can be seen.
pub(super) fn explain(process: &Process, error: Error) -> heap::Error {
    let grace = Duration::from_millis(if matches!(error, Error::Socket(_) | Error::NoWalk) { 1000 } else { 0 });
    if process.wait_for_exit(grace) { heap::Error::Exited } else { error.into() }
}

pub(super) fn ensure_running(process: &Process) -> Result<(), Error> {
    if process.status().is_ok_and(|status| status.stopped) { Err(Error::Stopped) } else { Ok(()) }
}
