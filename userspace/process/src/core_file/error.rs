//! Why a core file cannot be read.

use std::io;

/// Why a core file cannot be read, with the remedy.
#[derive(Debug, thiserror::Error)]
pub enum CoreError {
    /// The file cannot be opened or read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is a pipe, a device or a folder.
    #[error("it is not a regular file; save the core to a file first")]
    NotRegular,
    /// It is compressed by this program.
    #[error("it is compressed; unpack it with `{0} -d`, or with `coredumpctl dump -o FILE` if it is systemd's")]
    Compressed(&'static str),
    /// It is a report of Ubuntu's crash handler.
    #[error("it is an Apport report; `apport-unpack` takes the core out of it")]
    Apport,
    /// It is something else.
    #[error("it is not an ELF core file; make one with `gcore PID`, or for .NET with `createdump --full PID`")]
    NotACore,
    /// It is the core of a process that memsampler could not read while it ran either.
    #[error("it is not the core of a 64-bit process on x86-64 or arm64")]
    OtherMachine,
    /// Too little is left of it.
    #[error("it is truncated before any memory; check `ulimit -c` and the free disk space, and take another")]
    Empty,
    /// Its headers contradict each other, or pass a limit.
    #[error("it is damaged: {0}; take another")]
    Damaged(&'static str),
    /// The sysroot is no folder.
    #[error("cannot open the folder of --sysroot: {0}")]
    Sysroot(io::Error),
}
