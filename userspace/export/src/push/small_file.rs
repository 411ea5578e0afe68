//! Reads the files that hold a token or certificates.

use std::io;
use std::path::Path;

/// Reads a regular file of at most `limit` bytes. A pipe or a device is refused, since it may never end.
pub(super) fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    match std::fs::metadata(path)? {
        file if !file.is_file() => Err(io::Error::other("it is not a regular file")),
        file if file.len() > limit => Err(io::Error::other("it is too large")),
        _ => std::fs::read(path),
    }
}
