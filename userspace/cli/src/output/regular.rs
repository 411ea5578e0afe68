//! Regular files as outputs. New contents are written beside the old ones, and then take their name.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use memsampler_process::{Destination, fd_path, give_to_invoker};
use rustix::fs::{Access, AtFlags, Mode, OFlags};

use super::earlier;
use super::lock::{lock, second_writer};
use crate::console;

pub struct RegularFile {
    place: Destination,
    /// The file that has the name now. It is locked.
    file: File,
    state: State,
}

enum State {
    /// The file is new, and is removed again unless something is written.
    Created,
    /// The file was there, but empty. It is written in place, which also works where it is a mount point.
    Empty,
    /// The file has old contents. If they must be kept, this is their folder as the user knows it.
    Occupied {
        keep_in: Option<PathBuf>,
    },
    Written,
}

impl RegularFile {
    /// The file is private, since it tells much about the target, and belongs to whoever called sudo.
    pub fn create(place: Destination) -> io::Result<Self> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::openat(&place.folder, &place.name, flags, Mode::RUSR | Mode::WUSR)?);
        lock(&file)?;
        give_to_invoker(&file);
        Ok(Self { place, file, state: State::Created })
    }

    /// Prepares to replace `file`, which `path` led to. A recording never destroys what was there.
    pub fn replace(path: &Path, place: Destination, file: File, is_recording: bool) -> io::Result<Self> {
        lock(&file)?;
        let mut output = Self { place, file, state: State::Empty };
        // The last holder of the lock may have given the name to another file.
        if !output.has_its_name() {
            return Err(second_writer());
        }
        if output.file.metadata()?.len() > 0 {
            let folder = &output.place.folder;
            rustix::fs::accessat(folder, ".", Access::WRITE_OK, AtFlags::EACCESS).map_err(|error| {
                io::Error::other(format!("it is replaced by way of a new file, and its folder takes none ({error})"))
            })?;
            let known_folder = match path.parent() {
                Some(parent) if !path.is_symlink() => parent.to_owned(),
                _ => std::fs::read_link(fd_path(folder))?,
            };
            let must_keep = is_recording || earlier::is_irreplaceable(&output.file)?;
            output.state = State::Occupied { keep_in: must_keep.then_some(known_folder) };
        }
        Ok(output)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// By the open folder, since the user's path could lead elsewhere by now.
    fn path(&self) -> PathBuf {
        fd_path(&self.place.folder).join(&self.place.name)
    }

    fn has_its_name(&self) -> bool {
        let identity = |file: std::fs::Metadata| (file.dev(), file.ino());
        let named = self.path().symlink_metadata().map(identity);
        named.is_ok_and(|named| self.file.metadata().map(identity).is_ok_and(|open| open == named))
    }

    pub fn write_with(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        match &self.state {
            State::Written | State::Created => write(&mut self.file)?,
            State::Empty => {
                // Some file systems have no modes.
                let _ = self.file.set_permissions(Permissions::from_mode(0o600));
                write(&mut self.file).inspect_err(|_| _ = self.file.set_len(0))?;
            }
            State::Occupied { keep_in } => self.file = self.write_successor(keep_in.as_deref(), write)?,
        }
        self.state = State::Written;
        Ok(())
    }

    /// Writes a new file, which takes the name only once that has succeeded.
    fn write_successor(
        &self,
        keep_in: Option<&Path>,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<File> {
        let mut successor = tempfile::Builder::new().prefix(".memsampler-").tempfile_in(fd_path(&self.place.folder))?;
        lock(successor.as_file())?;
        give_to_invoker(&successor);
        write(successor.as_file_mut())?;
        // A network file system may tell of a full disk only now.
        successor.as_file().sync_data()?;
        let Some(folder) = keep_in else { return Ok(successor.persist(self.path())?) };
        if let Some(kept) = earlier::set_aside(&self.path())? {
            let old = folder.join(&self.place.name);
            console::say(&format!("kept the earlier {} as {}", old.display(), folder.join(kept).display()));
        }
        Ok(successor.persist_noclobber(self.path())?)
    }
}

impl Drop for RegularFile {
    fn drop(&mut self) {
        if matches!(self.state, State::Created) && self.has_its_name() {
            let _ = std::fs::remove_file(self.path());
        }
    }
}
