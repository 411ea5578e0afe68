//! The advisory lock that keeps two memsamplers from writing to one output.

use std::fs::File;
use std::io;

/// Keeps other memsamplers from writing to the file for as long as it is open. Some file systems have no locks.
pub fn lock(file: &File) -> io::Result<()> {
    match file.try_lock() {
        Err(std::fs::TryLockError::WouldBlock) => Err(already_locked()),
        _ => Ok(()),
    }
}

pub fn already_locked() -> io::Error {
    io::Error::new(io::ErrorKind::WouldBlock, "another memsampler is writing it")
}
