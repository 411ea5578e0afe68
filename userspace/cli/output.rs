//! Files that memsampler writes.

mod pipe;

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow};
use memsampler_process::{Destination, fd_path, give_to_invoker};
use memsampler_views::Format;
use rustix::fs::{AtFlags, FileType, Mode, OFlags};

use crate::args::UsageError;

/// A file that is known to be writable, and whose old contents stay until there are new ones.
pub struct OutputFile {
    pub path: PathBuf,
    pub file: File,
    /// After `file`, so that it is dropped later.
    relay: Option<pipe::Relay>,
    /// Where it is, if it is new.
    created: Option<Destination>,
    is_started: bool,
}

/// One line that names the file, the cause and the remedy.
pub fn write_error(path: &Path, error: &io::Error) -> Error {
    let remedy = match error.kind() {
        io::ErrorKind::NotFound => "create its folder, or give -o another path",
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space, or give -o another path",
        io::ErrorKind::BrokenPipe => "its reader has left",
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

/// Only a regular file is read back.
fn reopen(existing: &OwnedFd) -> io::Result<(File, Option<pipe::Relay>)> {
    match FileType::from_raw_mode(rustix::fs::fstat(existing)?.st_mode) {
        FileType::Fifo => pipe::open(existing),
        kind => Ok((File::options().read(kind == FileType::RegularFile).write(true).open(fd_path(existing))?, None)),
    }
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
        Ok(Self { path: path.to_owned(), file, relay: None, created: Some(place), is_started: false })
    }

    /// The same, or the file that is there, unless another user has put it there.
    pub fn open(path: &Path) -> Result<Self> {
        let old = |(file, relay)| Self { path: path.to_owned(), file, relay, created: None, is_started: false };
        let opened = Destination::find(path).and_then(|place| match &place.existing {
            Some(existing) => reopen(existing).map(old),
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
        self.relay.iter_mut().filter(|_| !self.is_started).for_each(pipe::Relay::abandon);
        if let Some(place) = self.created.as_ref().filter(|_| !self.is_started) {
            let _ = rustix::fs::unlinkat(&place.folder, &place.name, AtFlags::empty());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    fn fifo() -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("fifo");
        rustix::fs::mknodat(rustix::fs::CWD, &path, FileType::Fifo, Mode::RWXU, 0).unwrap();
        (folder, path)
    }

    fn flood(mut output: OutputFile) -> io::ErrorKind {
        output.started().unwrap().write_all(&vec![0; 8 << 20]).unwrap_err().kind()
    }

    #[test]
    fn a_write_fails_once_the_reader_has_left() {
        let (reader, writer) = io::pipe().unwrap();
        let output = OutputFile::open(&fd_path(&writer)).unwrap();
        drop(reader);
        assert_eq!(flood(output), io::ErrorKind::BrokenPipe);

        let (_folder, path) = fifo();
        let output = OutputFile::open(&path).unwrap();
        drop(File::open(&path).unwrap());
        assert_eq!(flood(output), io::ErrorKind::BrokenPipe);
    }

    #[test]
    fn the_reader_of_a_fifo_may_come_later() {
        let (_unread, path) = fifo();
        drop(OutputFile::open(&path).unwrap());

        let (_folder, path) = fifo();
        let mut output = OutputFile::open(&path).unwrap();
        output.started().unwrap().write_all(b"early").unwrap();
        let (closing, mut text) = (std::thread::spawn(|| drop(output)), String::new());
        File::open(&path).unwrap().read_to_string(&mut text).unwrap();
        closing.join().unwrap();
        assert_eq!(text, "early");
    }
}
