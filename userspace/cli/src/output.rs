//! What `-o` names: a regular file, a pipe, a device or standard output.

mod backup;
mod lock;
mod pipe;
mod regular;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};
use memsampler_process::{Destination, fd_path};
use memsampler_render::Format;
use rustix::fs::FileType;

use crate::usage::UsageError;
use lock::lock;
use regular::RegularFile;

/// An output that is known to be writable. What was there stays until there are new contents.
pub struct OutputFile {
    pub path: PathBuf,
    kind: Kind,
}

enum Kind {
    Regular(RegularFile),
    /// Standard output, or a file that the caller has opened. Whether it starts empty was the caller's choice.
    Inherited(File),
    Device(File),
    Pipe(pipe::Pipe),
}

/// One line that names the file, the cause and the remedy.
pub fn write_error(path: &Path, error: &io::Error) -> Error {
    let remedy = match error.kind() {
        io::ErrorKind::NotFound => "create its folder, or give -o another path",
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space, or give -o another path",
        io::ErrorKind::BrokenPipe => "its reader has left",
        io::ErrorKind::WouldBlock => "wait for that to end, or give -o another path",
        _ => "give -o another path",
    };
    let name = if path == Path::new("-") { Path::new("to stdout") } else { path };
    anyhow!("cannot write {}: {error}; {remedy}", name.display())
}

pub fn is_report_name(path: &Path) -> bool {
    Format::of_file(&path.to_string_lossy()).is_some()
}

/// Fails if the `-o` of a command that records asks for a report. `advice` says how to get that.
pub fn check_recording_name(path: Option<&Path>, advice: &str) -> Result<(), UsageError> {
    let Some(path) = path.filter(|path| is_report_name(path)) else { return Ok(()) };
    Err(UsageError(format!("-o names the recording, which ends in .msrec; for {}, {advice}", path.display())))
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some() && identity(one) == identity(other)
}

/// Whether `path` is `-`, or leads to the same file or pipe as stdout. A device does not count, since sharing one such
/// as `/dev/null` does no harm.
fn is_stdout(path: &Path) -> bool {
    let is_device = path.metadata().is_ok_and(|file| file.file_type().is_char_device());
    path == Path::new("-") || (!is_device && is_same_file(path, &fd_path(&io::stdout())))
}

impl Kind {
    fn open(path: &Path, is_recording: bool) -> io::Result<Self> {
        if is_stdout(path) {
            return Ok(Self::Inherited(io::stdout().as_fd().try_clone_to_owned()?.into()));
        }
        let destination = Destination::find(path)?;
        let Some(existing) = &destination.existing else { return RegularFile::create(destination).map(Self::Regular) };
        match FileType::from_raw_mode(rustix::fs::fstat(existing)?.st_mode) {
            FileType::RegularFile if destination.is_in_proc() => Self::inherit(existing),
            FileType::RegularFile => {
                let file = File::options().read(true).write(true).open(fd_path(existing))?;
                RegularFile::replace(path, destination, file, is_recording).map(Self::Regular)
            }
            FileType::Fifo => pipe::Pipe::open(existing).map(Self::Pipe),
            _ => File::options().write(true).open(fd_path(existing)).map(Self::Device),
        }
    }

    fn inherit(existing: &OwnedFd) -> io::Result<Self> {
        let file = File::options().append(true).open(fd_path(existing))?;
        lock(&file)?;
        Ok(Self::Inherited(file))
    }
}

impl OutputFile {
    /// Creates a new file. It fails if there is anything at `path`.
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = RegularFile::create(Destination::find(path)?)?;
        Ok(Self { path: path.to_owned(), kind: Kind::Regular(file) })
    }

    /// Opens the output of `report` or `diff`. It fails if another user has put something there, or if it is being
    /// written.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_as(path, path.extension().is_some_and(|ending| ending == "msrec"))
    }

    fn open_as(path: &Path, is_recording: bool) -> Result<Self> {
        let kind = Kind::open(path, is_recording).map_err(|error| write_error(path, &error))?;
        if let Kind::Inherited(file) | Kind::Device(file) = &kind {
            let message = "a recording is binary; give -o a file, or redirect stdout";
            ensure!(!(is_recording && file.is_terminal()), UsageError(message.into()));
        }
        Ok(Self { path: path.to_owned(), kind })
    }

    /// Opens the output for the recording of a live run, whose report has `format` if the user chose one.
    ///
    /// If the recording takes stdout, whatever else is written there goes to stderr from now on. That includes the
    /// output of a command, so call this before starting one.
    pub fn for_recording(path: Option<&Path>, format: Option<Format>) -> Result<Option<Self>> {
        let Some(path) = path else { return Ok(None) };
        let takes_stdout = is_stdout(path);
        let message = "the recording and the report cannot both go to stdout; leave out --format, or give -o a file";
        ensure!(!takes_stdout || format.is_none_or(|format| format == Format::Text), UsageError(message.into()));
        let output = Self::open_as(path, true)?;
        if takes_stdout {
            rustix::stdio::dup2_stdout(io::stderr()).context("cannot send the report to stderr")?;
        }
        Ok(Some(output))
    }

    /// The path, if the user can open what was written by that name.
    pub fn saved_path(&self) -> Option<PathBuf> {
        (!matches!(self.kind, Kind::Inherited(_))).then(|| self.path.clone())
    }

    /// The file, if what was written can be read back from it.
    pub fn readable(&self) -> Option<&File> {
        match &self.kind {
            Kind::Regular(regular) => Some(regular.file()),
            _ => None,
        }
    }

    /// Adds the next part. The first part to be written without an error takes the place of the old contents.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_with(|file| file.write_all(bytes))
    }

    /// Like [`Self::append`], for a part that `write` produces. A report is one part, so the old report stays if
    /// `write` fails.
    pub fn write_with(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        match &mut self.kind {
            Kind::Regular(regular) => regular.write_with(write),
            Kind::Inherited(file) | Kind::Device(file) => write(file),
            Kind::Pipe(pipe) => write(pipe),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use memsampler_process::fd_path;
    use rustix::fs::Mode;

    use super::*;

    fn fifo() -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("fifo");
        rustix::fs::mknodat(rustix::fs::CWD, &path, FileType::Fifo, Mode::RWXU, 0).unwrap();
        (folder, path)
    }

    fn flood(mut output: OutputFile) -> io::ErrorKind {
        output.append(&vec![0; 8 << 20]).unwrap_err().kind()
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
        output.append(b"early").unwrap();
        let closing = std::thread::spawn(|| drop(output));
        let mut text = String::new();
        File::open(&path).unwrap().read_to_string(&mut text).unwrap();
        closing.join().unwrap();
        assert_eq!(text, "early");
    }
}
