//! Folders that memsampler keeps its files in.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::destination::{Destination, give_to_invoker};
use crate::fd::fd_path;

/// Reaches it by no link that another user has planted. New folders, also those above it, are private to sudo's caller.
pub fn open_or_create_folder(path: &Path) -> io::Result<File> {
    let place = Destination::find(path).or_else(|error| match path.parent() {
        Some(parent) if error.kind() == ErrorKind::NotFound => {
            open_or_create_folder(parent).and_then(|_| Destination::find(path))
        }
        _ => Err(error),
    })?;
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    if let Some(existing) = place.existing {
        return Ok(rustix::fs::open(fd_path(&existing), flags, Mode::empty())?.into());
    }
    // Another agent may have been quicker.
    let made = rustix::fs::mkdirat(&place.folder, &place.name, Mode::RWXU);
    let is_new = made.map(|()| true).or_else(|error| if error == Errno::EXIST { Ok(false) } else { Err(error) })?;
    let folder = rustix::fs::openat(&place.folder, &place.name, flags | OFlags::NOFOLLOW, Mode::empty())?;
    if is_new {
        give_to_invoker(&folder);
    }
    Ok(folder.into())
}
