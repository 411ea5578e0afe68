//! Files that memsampler writes.

use std::fs::{File, OpenOptions};
use std::io::{self, Seek};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow};

/// A file that is known to be writable, and whose old contents stay until there are new ones.
pub struct OutputFile {
    pub path: PathBuf,
    pub file: File,
    is_new: bool,
    is_started: bool,
}

/// One line that names the file, the cause and the remedy.
pub fn write_error(path: &Path, error: &io::Error) -> Error {
    let remedy = match error.kind() {
        io::ErrorKind::NotFound => "create its folder, or give -o another path",
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space, or give -o another path",
        _ => "give -o another path",
    };
    anyhow!("cannot write {}: {error}; {remedy}", path.display())
}

impl OutputFile {
    /// A new file is private, since it tells much about the target, and belongs to whoever called sudo.
    pub fn open(path: &Path) -> Result<Self> {
        let options = || OpenOptions::new().read(true).write(true).mode(0o600).to_owned();
        let (opened, is_new) = match options().create_new(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => (options().open(path), false),
            created => (created, true),
        };
        let file = opened.map_err(|error| write_error(path, &error))?;
        let id = |name| std::env::var(name).ok().and_then(|id| id.parse().ok());
        if is_new {
            // Only root may, and for anyone else the file is already theirs.
            let _ = std::os::unix::fs::fchown(&file, id("SUDO_UID"), id("SUDO_GID"));
        }
        Ok(Self { path: path.to_owned(), file, is_new, is_started: false })
    }

    /// Whether what was written can be read back.
    pub fn is_regular(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.is_file())
    }

    /// The file, emptied at the first call.
    pub fn started(&mut self) -> io::Result<&File> {
        if !std::mem::replace(&mut self.is_started, true) && self.is_regular() {
            self.file.set_len(0)?;
            self.file.rewind()?;
            // Some file systems have no modes.
            let _ = self.file.set_permissions(std::fs::Permissions::from_mode(0o600));
        }
        Ok(&self.file)
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if self.is_new && !self.is_started {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
