//! The JVM's attach mechanism, as `jcmd` uses it. Nothing here waits.
//!
//! The JVM opens its socket when it gets SIGQUIT and finds a certain file. Without the file it prints a thread dump, and
//! without its handler it dies, so the signal is sent only if everything says that it will be understood.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use crate::jvm::hotspot::Vm;
use memsampler_facts::text::printable;
use memsampler_process::{Process, Status};
use rustix::fs::{AtFlags, Gid, Mode, OFlags, Uid};
use rustix::net::SendFlags;
use rustix::process::Signal;

use crate::api::socket;

const MAX_REPLY: u64 = 4096;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("{0}; raise the limit, or use --rundown on")]
    NoHeadroom(String),
    /// It is starting, stopped or busy.
    #[error("the JVM is not ready to be asked")]
    NotReady,
    #[error("the JVM's attach mechanism is off; start it without -XX:+DisableAttachMechanism")]
    Disabled,
    #[error("the JVM's attach socket has been deleted, or belongs to another process; only a restart brings it back")]
    NoSocket,
    #[error(
        "SIGQUIT, which opens the JVM's attach socket, may not reach the JVM; start it with -XX:+StartAttachListener"
    )]
    NoHandler,
    #[error("{0} exists already; if nothing uses it, delete it")]
    FileExists(String),
    #[error("cannot create a file in the JVM's /tmp: {0}; give it a /tmp that can be written to")]
    Folder(io::Error),
    #[error("the JVM refused: {0}")]
    Refused(String),
    #[error("cannot speak to the JVM: {0}")]
    Io(#[from] io::Error),
}

/// A new file in the JVM's `/tmp` that belongs to its user. Dropping it deletes it.
pub(super) struct TempFile {
    folder: OwnedFd,
    name: String,
    pub file: File,
}

impl TempFile {
    pub fn create(process: &Process, status: &Status, name: String) -> Result<Self, Error> {
        Self::create_in(process.resolve("/tmp".as_ref()).map_err(Error::Folder)?, status, name)
    }

    fn create_in(folder: OwnedFd, status: &Status, name: String) -> Result<Self, Error> {
        // With mounts of its own, the process can put any folder of the host there.
        let about = rustix::fs::fstat(&folder).map_err(|error| Error::Folder(error.into()))?;
        if about.st_mode & 0o002 == 0 && about.st_uid != status.uid {
            return Err(Error::Folder(io::ErrorKind::PermissionDenied.into()));
        }
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDONLY | OFlags::CLOEXEC;
        let file = match rustix::fs::openat(&folder, &name, flags, Mode::RUSR | Mode::WUSR) {
            Err(rustix::io::Errno::EXIST) => return Err(Error::FileExists(format!("/tmp/{name}"))),
            created => created.map_err(|error| Error::Folder(error.into()))?.into(),
        };
        let new = Self { folder, name, file };
        std::os::unix::fs::fchown(&new.file, Some(status.uid), Some(status.gid)).map_err(Error::Folder)?;
        Ok(new)
    }

    pub fn path(&self) -> String {
        format!("/tmp/{}", self.name)
    }

    /// Leaves it where it is.
    pub fn keep(mut self) {
        self.name.clear();
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        let found = rustix::fs::statat(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW);
        if found.is_ok_and(|found| self.file.metadata().is_ok_and(|own| own.ino() == found.st_ino)) {
            let _ = rustix::fs::unlinkat(&self.folder, &self.name, AtFlags::empty());
        }
    }
}

/// Whether the JVM has acted on a signal from us or from anyone.
pub(super) fn has_listener(process: &Process) -> bool {
    let is_listener = |&thread: &u32| process.is_thread_named(thread, "Attach Listener");
    process.threads().unwrap_or_default().iter().rev().any(is_listener)
}

/// Has the JVM open its socket. The file must stay until [`has_listener`].
pub(super) fn start_listener(process: &Process, status: &Status, vm: &Vm) -> Result<TempFile, Error> {
    if vm.switch("DisableAttachMechanism") != Some(false) {
        return Err(Error::Disabled);
    }
    // The JVM starts this thread after it has set up its signals, and its listener if that needs no signal.
    process.find_thread("Service Thread").ok_or(Error::NotReady)?;
    if has_listener(process) {
        return Err(Error::NotReady);
    }
    let caught = process.status()?.caught_signals;
    // A program that embeds a JVM may have a handler of its own.
    let is_understood = caught >> (Signal::QUIT.as_raw() - 1) & 1 == 1
        && vm.switch("ReduceSignalUsage") == Some(false)
        && process.find_thread("Signal Dispatch").is_some()
        && process.maps()?.iter().any(|mapping| mapping.file_name() == "libjli.so");
    if !is_understood {
        return Err(Error::NoHandler);
    }
    // The JVM looks there first, and does not look further if the file has the wrong owner.
    let name = format!(".attach_pid{}", status.own_pid);
    if process.proc_path("cwd").join(&name).symlink_metadata().is_ok() {
        return Err(Error::FileExists(format!("{name} in the JVM's working directory")));
    }
    let trigger = TempFile::create(process, status, name)?;
    process.signal(Signal::QUIT)?;
    Ok(trigger)
}

/// A command that the JVM is carrying out.
pub(super) struct Request {
    socket: UnixStream,
    reply: Vec<u8>,
}

impl Request {
    /// The JVM's listener waits for the command, so it must follow at once.
    pub fn connect(process: &Process, status: &Status) -> Result<Self, Error> {
        let path =
            socket::open(process, format!("/tmp/.java_pid{}", status.own_pid).as_ref()).ok_or(Error::NoSocket)?;
        match as_its_user(process, status, || socket::connect(&path, process.pid()))? {
            Ok(Some(socket)) => Ok(Self { socket, reply: Vec::new() }),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(Error::NotReady),
            _ => Err(Error::NoSocket),
        }
    }

    /// The protocol's version, the operation and its three arguments fit the empty buffer of a new socket.
    pub fn send(&self, command: &str) -> io::Result<()> {
        rustix::net::send(&self.socket, format!("1\0jcmd\0{command}\0\0\0").as_bytes(), SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// Whether the JVM has carried it out.
    pub fn is_done(&mut self) -> Result<bool, Error> {
        match (&self.socket).take(MAX_REPLY - self.reply.len() as u64).read_to_end(&mut self.reply) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            read => read?,
        };
        match String::from_utf8_lossy(&self.reply).split_once('\n') {
            Some(("0", _)) => Ok(true),
            reply => Err(Error::Refused(printable(reply.map_or("no reply", |(_, why)| why.trim()).to_owned()))),
        }
    }
}

/// The JVM answers its own user and root, and in a user namespace of its own our root is neither.
fn as_its_user<T: Send>(process: &Process, status: &Status, work: impl FnOnce() -> T + Send) -> io::Result<T> {
    if process.proc_path("ns/user").read_link()? == std::fs::read_link("/proc/self/ns/user")? {
        return Ok(work());
    }
    // The kernel keeps credentials by thread, and this one ends with them.
    let changed = || {
        rustix::thread::set_thread_res_gid(None, Gid::from_raw(status.gid), None)?;
        rustix::thread::set_thread_res_uid(None, Uid::from_raw(status.uid), None)?;
        Ok(work())
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, changed)?.join().map_err(|_| io::ErrorKind::Other)?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_made_only_in_a_folder_that_is_open_to_all_or_the_jvms_own() {
        let folder = tempfile::tempdir().unwrap();
        let create = |mode, other_user| {
            rustix::fs::chmod(folder.path(), Mode::from_raw_mode(mode)).unwrap();
            let mut status = Process::open(std::process::id()).unwrap().status().unwrap();
            status.uid += other_user;
            TempFile::create_in(File::open(&folder).unwrap().into(), &status, "trigger".into())
        };
        assert!(matches!(create(0o755, 1), Err(Error::Folder(_))));
        // Only root can give a file away.
        assert_eq!(create(0o1777, 1).is_ok(), rustix::process::geteuid().is_root());
        let own = create(0o755, 0).unwrap();
        assert!(matches!(create(0o755, 0), Err(Error::FileExists(_))));
        drop(own);
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
    }
}
