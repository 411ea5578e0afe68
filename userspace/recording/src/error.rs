//! The errors of reading a recording.

use std::io;

use crate::chunk::FORMAT_VERSION;

/// Why a recording cannot be opened at all.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// It is some other file.
    #[error("it is not a memsampler recording; make one with `sudo memsampler --pid PID -o FILE.msrec`")]
    NotARecording,
    /// It is from a later memsampler.
    #[error("it has format version {0}, and this memsampler reads up to version {FORMAT_VERSION}; upgrade memsampler")]
    TooNew(u32),
    /// Not even its first chunk is whole.
    #[error("it is damaged from the start ({0}); copy it again, in binary mode")]
    Damaged(String),
    /// It would take too much memory or time.
    #[error("it holds far more than a recording of its size can: {0}; record it again")]
    TooLarge(String),
    /// Reading failed.
    #[error("{0}")]
    Io(#[from] io::Error),
}

/// Makes the error that says why the rest of a file cannot be read.
pub(crate) fn damage(cause: impl ToString) -> ReadError {
    io::Error::other(cause.to_string()).into()
}
