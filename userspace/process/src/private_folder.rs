//! Folders that memsampler keeps its files in.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::destination::{Destination, chown_to_sudo_user};
use crate::fd::fd_path;

/// Opens the folder without following any link that another user has made. Missing folders on the way are created,
/// private to the user who called sudo.
pub fn open_or_create_folder(path: &Path) -> io::Result<File> {
    let destination = Destination::find(path).or_else(|error| match path.parent() {
        Some(parent) if error.kind() == ErrorKind::NotFound => {
            open_or_create_folder(parent).and_then(|_| Destination::find(path))
        }
        _ => Err(error),
    })?;
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    if let Some(existing) = destination.existing {
        return Ok(rustix::fs::open(fd_path(&existing), flags, Mode::empty())?.into());
    }
    // Another agent may have created the folder in the meantime.
    let is_new = match rustix::fs::mkdirat(&destination.folder, &destination.name, Mode::RWXU) {
        Ok(()) => true,
        Err(Errno::EXIST) => false,
        Err(error) => return Err(error.into()),
    };
    let folder = rustix::fs::openat(&destination.folder, &destination.name, flags | OFlags::NOFOLLOW, Mode::empty())?;
    if is_new {
        chown_to_sudo_user(&folder);
    }
    Ok(folder.into())
}
