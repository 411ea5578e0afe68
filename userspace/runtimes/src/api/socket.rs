//! Connects to a Unix socket of the target, and makes sure that it is not another process's.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use memsampler_process::{Process, fd_path};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

/// An `O_PATH` descriptor, so that the target cannot swap the socket for a link afterwards.
///
/// A runtime makes no link here, and merely connecting to another's socket can start a service.
pub(crate) fn open(process: &Process, path: &Path) -> Option<OwnedFd> {
    let folder = process.resolve(path.parent()?).ok()?;
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let found = rustix::fs::openat(folder, path.file_name()?, flags, Mode::empty()).ok()?;
    (FileType::from_raw_mode(rustix::fs::fstat(&found).ok()?.st_mode) == FileType::Socket).then_some(found)
}

/// A connection that does not block, or `None` if the peer is not `pid`. A full backlog gives `WouldBlock`.
pub(crate) fn connect(path: &OwnedFd, pid: u32) -> io::Result<Option<UnixStream>> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(fd_path(path))?)?;
    let peer = rustix::net::sockopt::socket_peercred(&socket);
    Ok(peer.is_ok_and(|peer| u32::try_from(peer.pid.as_raw_nonzero().get()) == Ok(pid)).then(|| socket.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_link_nor_another_peer_will_do() {
        let folder = tempfile::tempdir().unwrap();
        let process = Process::open(std::process::id()).unwrap();
        let [path, link] = ["socket", "link"].map(|name| folder.path().join(name));
        let _listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
        std::os::unix::fs::symlink(&path, &link).unwrap();
        assert!(open(&process, &link).is_none() && open(&process, folder.path()).is_none());
        let reaches = |pid| connect(&open(&process, &path).unwrap(), pid).unwrap().is_some();
        assert!(reaches(process.pid()) && !reaches(process.pid() + 1));
    }
}
