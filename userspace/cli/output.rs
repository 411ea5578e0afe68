//! Files that memsampler writes.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow};
use memsampler_process::{Destination, fd_path, give_to_invoker};
use memsampler_views::Format;
use rustix::fs::{AtFlags, Mode, OFlags};

use crate::args::UsageError;

/// A file that is known to be writable, and whose old contents stay until there are new ones.
pub struct OutputFile {
    pub path: PathBuf,
    pub file: File,
    /// Where it is, if it is new.
    created: Option<Destination>,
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

pub fn is_a_reports_name(path: &Path) -> bool {
    Format::of_file(&path.to_string_lossy()).is_some()
}

/// Fails if the `-o` of a command that records asks for a report. `advice` says how to get that.
pub fn check_recording_name(path: Option<&Path>, advice: &str) -> Result<(), UsageError> {
    let Some(path) = path.filter(|path| is_a_reports_name(path)) else { return Ok(()) };
    Err(UsageError(format!("-o names the recording, which ends in .msrec; for {}, {advice}", path.display())))
}

impl OutputFile {
    /// Fails if there is anything at `path`. The file is private, since it tells much about the target, and belongs to
    /// whoever called sudo.
    pub fn create(path: &Path) -> io::Result<Self> {
        Self::create_at(path, Destination::find(path)?)
    }

    fn create_at(path: &Path, place: Destination) -> io::Result<Self> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::openat(&place.folder, &place.name, flags, Mode::RUSR | Mode::WUSR)?);
        give_to_invoker(&file);
        Ok(Self { path: path.to_owned(), file, created: Some(place), is_started: false })
    }

    /// The same, or the file that is there, unless another user has put it there.
    pub fn open(path: &Path) -> Result<Self> {
        let old = |file| Self { path: path.to_owned(), file, created: None, is_started: false };
        let opened = Destination::find(path).and_then(|place| match &place.existing {
            Some(existing) => File::options().read(true).write(true).open(fd_path(existing)).map(old),
            None => Self::create_at(path, place),
        });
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
        if let Some(place) = self.created.as_ref().filter(|_| !self.is_started) {
            let _ = rustix::fs::unlinkat(&place.folder, &place.name, AtFlags::empty());
        }
    }
}
