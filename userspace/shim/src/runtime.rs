//! Loads the library by asking the target's own runtime, which needs a file that the target can map.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use memsampler_process::Process;
use rustix::fs::{AtFlags, Mode, OFlags, StatVfsMountFlags};

use crate::control::random;
use crate::image::{LIBRARY, NAME};

const DIRECTORIES: [&str; 4] = ["/tmp", "/dev/shm", "/var/tmp", "/run"];

/// What became of a request to the target's runtime.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RuntimeLoad {
    /// It was asked to load the library. Only its mappings can tell whether it did.
    Asked,
    /// The process has no runtime that can be asked.
    NoRuntime,
}

/// Writes the library to a file in the target, and calls `request` with its path. The file is removed afterwards.
pub(crate) fn ask(process: &Process, request: &dyn Fn(&str) -> RuntimeLoad) -> RuntimeLoad {
    let name = format!("{NAME}-{:016x}.so", random());
    let staged = DIRECTORIES.iter().find_map(|path| Some((path, Staged::new(process, path, &name).ok()?)));
    staged.map_or(RuntimeLoad::NoRuntime, |(path, _file)| request(&format!("{path}/{name}")))
}

struct Staged<'name> {
    directory: OwnedFd,
    name: &'name str,
}

impl<'name> Staged<'name> {
    fn new(process: &Process, path: &str, name: &'name str) -> io::Result<Self> {
        let directory = process.resolve(Path::new(path))?;
        if rustix::fs::fstatvfs(&directory)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(&directory, name, flags, Mode::empty())?);
        let staged = Self { directory, name };
        file.write_all(LIBRARY)?;
        file.set_permissions(Permissions::from_mode(0o444))?;
        Ok(staged)
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        let _ = rustix::fs::unlinkat(&self.directory, self.name, AtFlags::empty());
    }
}
