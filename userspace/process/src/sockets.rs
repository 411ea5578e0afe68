//! The process's own end of a Unix socket that memsampler has connected to it.

use std::io;
use std::os::fd::{OwnedFd, RawFd};

use rustix::io::Errno;
use rustix::net::SocketAddrAny;
use rustix::process::PidfdGetfdFlags;

use crate::handle::Process;

impl Process {
    /// A copy of its socket whose peer is bound to `peer`, and that socket's number in the process. It is `None` until
    /// the process has accepted the connection. `likely` is tried before all others.
    pub fn socket_connected_to(&self, peer: &SocketAddrAny, likely: RawFd) -> io::Result<Option<(RawFd, OwnedFd)>> {
        let listing = std::fs::read_dir(self.proc_path("fd"))?;
        let all = listing.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        for number in std::iter::once(likely).chain(all).filter(|&number| self.is_unix_socket(number)) {
            let socket = match rustix::process::pidfd_getfd(&self.pidfd, number, PidfdGetfdFlags::empty()) {
                Err(Errno::BADF) => continue,
                copy => copy?,
            };
            if rustix::net::getpeername(&socket).is_ok_and(|found| found.as_ref() == Some(peer)) {
                return Ok(Some((number, socket)));
            }
        }
        Ok(None)
    }

    /// Network sockets must not be copied, which would move them into memsampler's traffic class.
    fn is_unix_socket(&self, number: RawFd) -> bool {
        let path = self.proc_path(&format!("fd/{number}"));
        // Asking a file for an attribute could wait for its server, so the link is read first.
        let is_socket =
            std::fs::read_link(&path).is_ok_and(|to| to.as_os_str().as_encoded_bytes().starts_with(b"socket:"));
        let mut protocol = [0; 32];
        is_socket
            && rustix::fs::getxattr(&path, "system.sockprotoname", &mut protocol).is_ok()
            && protocol.starts_with(b"UNIX")
    }
}
