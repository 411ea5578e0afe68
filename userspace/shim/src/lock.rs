//! Keeps a second memsampler away from a shim that is in use.

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail};
use memsampler_process::Process;

/// Locks on the target's `/proc/PID/status`. They leave no file, and end with memsampler however it ends.
pub(crate) struct ShimLock(Vec<File>);

impl ShimLock {
    /// Locks the file in memsampler's `/proc` and in the target's. Each mount has its own inodes, and the target's is
    /// the one that memsamplers in all containers share.
    pub fn acquire(process: &Process) -> Result<Self> {
        let identity = |file: &File| file.metadata().ok().map(|file| (file.dev(), file.ino()));
        let ours = process.open_proc("status")?;
        let theirs = process.open_file(Path::new(&format!("/proc/{}/status", process.status()?.own_pid))).ok();
        let theirs = theirs.filter(|theirs| identity(theirs) != identity(&ours));
        let mut lock = Self(Vec::new());
        for file in [ours].into_iter().chain(theirs) {
            match file.try_lock() {
                Ok(()) => lock.0.push(file),
                Err(TryLockError::WouldBlock) => {
                    bail!("another memsampler is using the shim in this process; stop it first, or use --malloc auto")
                }
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        Ok(lock)
    }
}

impl Drop for ShimLock {
    /// Closing is not enough while a child between fork and exec shares the descriptor.
    fn drop(&mut self) {
        for file in &self.0 {
            let _ = file.unlock();
        }
    }
}
