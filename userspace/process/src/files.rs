//! Opens a process's files without leaving its root, and without opening anything that could block or have a side
//! effect.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};

use crate::fd::{PROC_MAGIC, cached_identity, fd_path};
use crate::handle::Process;
use crate::isolation::{self, Suspect};
use crate::local_copy;
use crate::maps::Mapping;

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// The magic numbers of proc, sysfs, debugfs, tracefs and securityfs. Their files look like regular ones, but a read
/// may never end, or may consume what it returns, as a read of `/proc/kmsg` does.
const KERNEL_FILE_SYSTEMS: [u32; 5] = [PROC_MAGIC, 0x6265_6572, 0x6462_6720, 0x7472_6163, 0x7363_6673];

impl Process {
    /// Resolves `path` as the process would, but never out of its root. The result is an `O_PATH` descriptor.
    pub fn resolve(&self, path: &Path) -> io::Result<OwnedFd> {
        let path = path.to_owned();
        self.isolated(Suspect::Process(self.pid()), move |process| {
            resolve_in(process.open_entry("root", PATH_ONLY)?, &path)
        })
    }

    /// Returns the path under which the process sees a mapping's file. The mapping's name includes the folder of a
    /// chroot, which is removed.
    pub fn path_of(&self, mapping: &Mapping) -> PathBuf {
        let path = Path::new(mapping.name.strip_suffix(" (deleted)").unwrap_or(&mapping.name));
        let root = std::fs::read_link(self.proc_path("root")).unwrap_or_default();
        Path::new("/").join(path.strip_prefix(root).unwrap_or(path))
    }

    /// Opens a regular file inside its root for reading.
    pub fn open_file(&self, path: &Path) -> io::Result<File> {
        let path = path.to_owned();
        self.open_found(Suspect::Process(self.pid()), move |process| process.resolve(&path))
    }

    /// Opens the regular file that `find` gives. A thread that serves many targets gets a copy of a remote one.
    fn open_found(
        &self,
        suspect: Suspect,
        find: impl FnOnce(&Self) -> io::Result<OwnedFd> + Send + 'static,
    ) -> io::Result<File> {
        let needs_local = isolation::is_on_shared_thread();
        self.isolated(suspect, move |process| {
            let file = reopen_regular(find(process)?)?;
            if needs_local { local_copy::local(file) } else { Ok(file) }
        })
    }

    /// Like [`Self::open_file`], but it also works after the process has exited, if that had memsampler's own root.
    pub fn open_file_after_exit(&self, path: &Path) -> io::Result<File> {
        let path = path.to_owned();
        self.open_found(Suspect::Process(self.pid()), move |process| {
            let root = process.open_entry("root", PATH_ONLY).or_else(|error| match process.had_our_root {
                true => Ok(rustix::fs::open("/", PATH_ONLY, Mode::empty())?),
                false => Err(error),
            })?;
            resolve_in(root, &path)
        })
    }

    /// Opens for reading a regular file that the process has open, even if it was deleted.
    pub fn open_descriptor(&self, number: u32) -> io::Result<File> {
        reopen_regular(self.open_entry(&format!("fd/{number}"), PATH_ONLY)?)
    }

    /// Opens the file behind a mapping, even if it was deleted or replaced, or lies in another mount namespace.
    pub fn open_mapped(&self, mapping: &Mapping) -> io::Result<File> {
        let mapping = mapping.clone();
        self.open_found(Suspect::Device(mapping.file.device), move |process| process.find_mapped(&mapping))
    }

    fn find_mapped(&self, mapping: &Mapping) -> io::Result<OwnedFd> {
        let mapped = self.open_entry(&format!("map_files/{:x}-{:x}", mapping.start, mapping.end), PATH_ONLY).ok();
        let has_inode = |fd: &OwnedFd| rustix::fs::fstat(fd).is_ok_and(|stat| stat.st_ino == mapping.file.inode);
        // Some layered file systems report another inode than the mapping's, so there the name decides.
        let has_name =
            |fd: &OwnedFd| std::fs::read_link(fd_path(fd)).is_ok_and(|path| path == Path::new(&mapping.name));
        // The mapping may have been split or replaced since it was seen, and the process may be gone.
        let by_path = || self.resolve(&self.path_of(mapping)).ok().filter(has_inode);
        // A process with a root of its own can give a file the path and the inode number of one of ours.
        let in_our_root = || {
            let found = rustix::fs::openat2(CWD, &mapping.name, PATH_ONLY, Mode::empty(), ResolveFlags::NO_SYMLINKS);
            found.ok().filter(|fd| has_inode(fd) && (self.had_our_root || device_of(fd) == Some(mapping.file.device)))
        };
        let found = mapped.filter(|fd| has_inode(fd) || has_name(fd)).or_else(by_path).or_else(in_our_root);
        Ok(found.ok_or(io::ErrorKind::NotFound)?)
    }

    /// Whether the process has memsampler's root and mount namespace, so that every path leads to the same file for
    /// both.
    pub(crate) fn has_our_root(&self) -> bool {
        let identity = |path: &Path| cached_identity(path).ok();
        ["root", "ns/mnt"].into_iter().all(|name| {
            identity(&self.proc_path(name))
                .is_some_and(|its| identity(&Path::new("/proc/self").join(name)) == Some(its))
        })
    }
}

/// Returns the file's device number, encoded as in [`crate::FileId`].
fn device_of(fd: &OwnedFd) -> Option<u32> {
    let device = rustix::fs::fstat(fd).ok()?.st_dev;
    Some(rustix::fs::major(device) << 20 | rustix::fs::minor(device))
}

pub(crate) fn resolve_in(root: OwnedFd, path: &Path) -> io::Result<OwnedFd> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    // The kernel asks for a retry when a rename or a mount raced with `..`.
    let attempts = std::iter::repeat_with(|| rustix::fs::openat2(&root, path, PATH_ONLY, Mode::empty(), resolve));
    let settled = attempts.take(8).find(|result| !matches!(result, Err(rustix::io::Errno::AGAIN)));
    Ok(settled.unwrap_or(Err(rustix::io::Errno::AGAIN))?)
}

/// Opens an `O_PATH` descriptor for reading. Opening a FIFO would block and opening a device may have a side effect, so
/// the type is checked first.
pub(crate) fn reopen_regular(path: OwnedFd) -> io::Result<File> {
    let system = rustix::fs::fstatfs(&path).map_or(0, |system| system.f_type as u32);
    // A `status` file is safe to read, and the shim's loader needs it to take a lock on.
    let is_status =
        || system == PROC_MAGIC && std::fs::read_link(fd_path(&path)).is_ok_and(|file| file.ends_with("status"));
    if FileType::from_raw_mode(rustix::fs::fstat(&path)?.st_mode) != FileType::RegularFile
        || (KERNEL_FILE_SYSTEMS.contains(&system) && !is_status())
    {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
    }
    // Without `O_NONBLOCK`, the open would wait for the holder of a lease on the file.
    Ok(rustix::fs::open(fd_path(&path), OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;
    use crate::FileId;

    fn myself() -> Process {
        Process::open(std::process::id()).unwrap()
    }

    #[test]
    fn refuses_what_could_block_or_never_end() {
        let dir = tempfile::tempdir().unwrap();
        let fifo = dir.path().join("perf-1.map");
        rustix::fs::mknodat(CWD, &fifo, FileType::Fifo, Mode::RUSR, 0).unwrap();
        for path in [&fifo, dir.path(), Path::new("/dev/zero"), Path::new("/proc/self/pagemap")] {
            assert_eq!(myself().open_file(path).unwrap_err().kind(), io::ErrorKind::InvalidInput, "{path:?}");
        }
        assert!(myself().open_file(Path::new("/proc/self/status")).is_ok());
    }

    #[test]
    fn refuses_magic_links() {
        assert!(myself().open_file(Path::new("/proc/self/exe")).is_err());
    }

    #[test]
    fn after_an_exit_our_files_stand_in_only_for_themselves() {
        let mut child = std::process::Command::new("sleep").arg("600").spawn().unwrap();
        let mut process = Process::open(child.id()).unwrap();
        child.kill().and_then(|()| child.wait()).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        let name = file.path().to_str().unwrap().to_owned();
        let inode = file.path().metadata().unwrap().ino();
        let on = |device| Mapping { name: name.clone(), file: FileId { device, inode }, ..Mapping::default() };
        assert!(process.open_mapped(&on(0)).is_ok() && process.open_file_after_exit(file.path()).is_ok());
        process.had_our_root = false;
        assert!(process.open_mapped(&on(0)).is_err() && process.open_file_after_exit(file.path()).is_err());
        let device = device_of(&file.reopen().unwrap().into()).unwrap();
        assert!(process.open_mapped(&on(device)).is_ok());
    }
}
