//! Paths that memsampler writes to as root, in folders where a target or another user may have planted something.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::fd::PROC_MAGIC;

const MAX_LINKS: u32 = 40;

fn sudo_id(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.parse().ok()
}

/// Gives a new file or folder to the user who called sudo. A failure is ignored: only root may change the owner, and
/// any other user owns the file already.
pub fn chown_to_sudo_user(file: impl AsFd) {
    let _ = std::os::unix::fs::fchown(file, sudo_id("SUDO_UID"), sudo_id("SUDO_GID"));
}

fn is_ours(file: &Stat) -> bool {
    [Some(0), Some(rustix::process::geteuid().as_raw()), sudo_id("SUDO_UID")].contains(&Some(file.st_uid))
}

fn is_proc(folder: &OwnedFd) -> bool {
    rustix::fs::fstatfs(folder).is_ok_and(|system| system.f_type as u32 == PROC_MAGIC)
}

fn permission_denied(name: &OsStr, what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, format!("{} {what}", name.display()))
}

/// The place that a path resolves to, without following any link that another user has made.
pub struct Destination {
    /// An `O_PATH` descriptor of the folder.
    pub folder: OwnedFd,
    /// The name in that folder.
    pub name: OsString,
    /// An `O_PATH` descriptor of what is there already. Unless it is a folder or a device, it is no other user's.
    pub existing: Option<OwnedFd>,
}

impl Destination {
    /// Fails if a folder on the way is missing, or if writing there could give data away or destroy another file.
    pub fn find(path: &Path) -> io::Result<Self> {
        let start = if path.is_absolute() { "/" } else { "." };
        let mut links_left = MAX_LINKS;
        Self::walk(
            rustix::fs::openat(CWD, start, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?,
            path,
            &mut links_left,
        )
    }

    /// Whether the name is the kernel's, such as that of an open file in `/proc/self/fd`, and so cannot be changed.
    pub fn is_in_proc(&self) -> bool {
        is_proc(&self.folder)
    }

    fn walk(start: OwnedFd, path: &Path, links_left: &mut u32) -> io::Result<Self> {
        let mut destination = Self { folder: start.try_clone()?, name: ".".into(), existing: Some(start) };
        for name in path {
            destination = Self::enter(destination.existing.ok_or(Errno::NOENT)?, name, links_left)?;
        }
        Ok(destination)
    }

    fn enter(folder: OwnedFd, name: &OsStr, links_left: &mut u32) -> io::Result<Self> {
        // The links in /proc are the kernel's, and only it can follow one such as /proc/self/fd/1.
        let is_in_proc = is_proc(&folder);
        let flags = OFlags::PATH | OFlags::CLOEXEC | if is_in_proc { OFlags::empty() } else { OFlags::NOFOLLOW };
        let found = match rustix::fs::openat(&folder, name, flags, Mode::empty()) {
            Err(Errno::NOENT) => return Ok(Self { folder, name: name.into(), existing: None }),
            found => found?,
        };
        let file = rustix::fs::fstat(&found)?;
        let parent = rustix::fs::fstat(&folder)?;
        let is_shared = !is_ours(&parent) || parent.st_mode & 0o022 != 0;
        match FileType::from_raw_mode(file.st_mode) {
            FileType::Directory | FileType::CharacterDevice => {}
            _ if is_in_proc => {}
            _ if !is_ours(&file) => {
                return Err(permission_denied(name, &format!("belongs to another user (uid {})", file.st_uid)));
            }
            _ if is_shared && file.st_nlink > 1 => {
                return Err(permission_denied(name, "is a hard link in a shared folder"));
            }
            FileType::Symlink => {
                *links_left = links_left.checked_sub(1).ok_or(Errno::LOOP)?;
                let target = rustix::fs::readlinkat(&found, "", Vec::new())?;
                let destination = Self::walk(folder, Path::new(OsStr::from_bytes(target.as_bytes())), links_left)?;
                // A target that runs as sudo's caller could use a dangling link to be given a new file in a place of
                // its choice.
                let is_owned_by_root = [0, rustix::process::geteuid().as_raw()].contains(&file.st_uid);
                return if destination.existing.is_some() || is_owned_by_root {
                    Ok(destination)
                } else {
                    Err(permission_denied(name, "is a link to nothing"))
                };
            }
            _ => {}
        }
        Ok(Self { folder, name: name.into(), existing: Some(found) })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn follows_our_own_links_but_not_for_ever() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        std::fs::create_dir(at("real")).unwrap();
        for (target, link) in [(at("real"), "folder"), ("folder/../real/new".into(), "file"), (at("loop"), "loop")] {
            symlink(target, at(link)).unwrap();
        }
        let found = Destination::find(&at("file")).unwrap();
        assert_eq!(std::fs::read_link(crate::fd_path(&found.folder)).unwrap().join(found.name), at("real/new"));
        assert!(found.existing.is_none());
        assert_eq!(Destination::find(&at("loop")).err().unwrap().raw_os_error(), Some(Errno::LOOP.raw_os_error()));
        assert_eq!(Destination::find(&at("none/new")).err().unwrap().kind(), io::ErrorKind::NotFound);
    }
}
