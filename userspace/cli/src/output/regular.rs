//! Regular files as outputs. New contents are written beside the old ones, and then take their name.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use memsampler_process::{Destination, chown_to_sudo_user, fd_path};
use rustix::fs::{Access, AtFlags, Mode, OFlags};

use super::backup;
use super::lock::{already_locked, lock};
use crate::console;

pub struct RegularFile {
    destination: Destination,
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
        backup_folder: Option<PathBuf>,
    },
    Written,
}

impl RegularFile {
    /// The file is private, since it tells much about the target, and belongs to whoever called sudo.
    pub fn create(destination: Destination) -> io::Result<Self> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file =
            File::from(rustix::fs::openat(&destination.folder, &destination.name, flags, Mode::RUSR | Mode::WUSR)?);
        lock(&file)?;
        chown_to_sudo_user(&file);
        Ok(Self { destination, file, state: State::Created })
    }

    /// Prepares to replace `file`, which `path` led to. A recording never destroys what was there.
    pub fn replace(path: &Path, destination: Destination, file: File, is_recording: bool) -> io::Result<Self> {
        lock(&file)?;
        let mut output = Self { destination, file, state: State::Empty };
        // The last holder of the lock may have given the name to another file.
        if !output.is_at_path() {
            return Err(already_locked());
        }
        if output.file.metadata()?.len() > 0 {
            let folder = &output.destination.folder;
            rustix::fs::accessat(folder, ".", Access::WRITE_OK, AtFlags::EACCESS).map_err(|error| {
                io::Error::other(format!("it is replaced by way of a new file, and its folder takes none ({error})"))
            })?;
            let known_folder = match path.parent() {
                Some(parent) if !path.is_symlink() => parent.to_owned(),
                _ => std::fs::read_link(fd_path(folder))?,
            };
            let must_keep = is_recording || backup::is_irreplaceable(&output.file)?;
            output.state = State::Occupied { backup_folder: must_keep.then_some(known_folder) };
        }
        Ok(output)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Returns the file's path through the open folder, since the user's path could lead elsewhere by now.
    fn path(&self) -> PathBuf {
        fd_path(&self.destination.folder).join(&self.destination.name)
    }

    fn is_at_path(&self) -> bool {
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
            State::Occupied { backup_folder } => self.file = self.write_replacement(backup_folder.as_deref(), write)?,
        }
        self.state = State::Written;
        Ok(())
    }

    /// Writes a new file, which takes the name only once that has succeeded.
    fn write_replacement(
        &self,
        backup_folder: Option<&Path>,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<File> {
        let mut replacement =
            tempfile::Builder::new().prefix(".memsampler-").tempfile_in(fd_path(&self.destination.folder))?;
        lock(replacement.as_file())?;
        chown_to_sudo_user(&replacement);
        write(replacement.as_file_mut())?;
        // A network file system may tell of a full disk only now.
        replacement.as_file().sync_data()?;
        let Some(folder) = backup_folder else { return Ok(replacement.persist(self.path())?) };
        if let Some(kept) = backup::rename_to_backup(&self.path())? {
            let old = folder.join(&self.destination.name);
            console::say(&format!("kept the earlier {} as {}", old.display(), folder.join(kept).display()));
        }
        Ok(replacement.persist_noclobber(self.path())?)
    }
}

impl Drop for RegularFile {
    fn drop(&mut self) {
        if matches!(self.state, State::Created) && self.is_at_path() {
            let _ = std::fs::remove_file(self.path());
        }
    }
}
