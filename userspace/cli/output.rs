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
    /// Fails if there is anything at `path`. The file is private, since it tells much about the target, and belongs to
    /// whoever called sudo.
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).write(true).mode(0o600).create_new(true).open(path)?;
        let id = |name| std::env::var(name).ok().and_then(|id| id.parse().ok());
        // Only root may, and for anyone else the file is already theirs.
        let _ = std::os::unix::fs::fchown(&file, id("SUDO_UID"), id("SUDO_GID"));
        Ok(Self { path: path.to_owned(), file, is_new: true, is_started: false })
    }

    /// The same, or the file that is there.
    pub fn open(path: &Path) -> Result<Self> {
        let old = |file| Self { path: path.to_owned(), file, is_new: false, is_started: false };
        let opened = match Self::create(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                OpenOptions::new().read(true).write(true).open(path).map(old)
            }
            created => created,
        };
        opened.map_err(|error| write_error(path, &error))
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
