//! The transport of the diagnostics socket: one command and one reply on each connection.
//!
//! The specification is `documentation/design-docs/ipc-protocol.md` in <https://github.com/dotnet/diagnostics>.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use memsampler_process::{Process, lock};
use rustix::event::{PollFd, PollFlags};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{SendFlags, SocketAddrUnix};

use crate::api::connections::{Close, Connections};
use crate::api::cursor::Cursor;
use crate::api::socket;

/// How long the attach waits for a runtime that does not answer.
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) const MAGIC: &[u8; 14] = b"DOTNET_IPC_V1\0";
pub(super) const HEADER_SIZE: usize = 20;
pub(super) const REPLY_OK: Command = Command(0xff, 0x00);
pub(super) const REPLY_ERROR: Command = Command(0xff, 0xff);
pub(super) const UNKNOWN_COMMAND: u32 = 0x8013_1385;

/// A command set, and an id within it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Command(pub u8, pub u8);

/// Why a command failed. Each message completes the sentence "the diagnostics socket ...".
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("does not answer")]
    NoAnswer,
    #[error("belongs to another process")]
    WrongPeer,
    #[error("sent a reply that makes no sense")]
    Garbled,
    #[error("refused a command with error {0:#x}")]
    Refused(u32),
    #[error("was closed by memsampler")]
    Closed,
    #[error(
        "could block the process while memsampler is stopped, since no timeout can be put on it ({0}); allow \
         memsampler pidfd_getfd"
    )]
    NoTimeout(io::Error),
    #[error("failed: {0}")]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => Self::NoAnswer,
            _ => Self::Io(error),
        }
    }
}

pub(super) fn message(Command(set, id): Command, payload: &[u8]) -> io::Result<Vec<u8>> {
    let size = u16::try_from(HEADER_SIZE + payload.len()).map_err(|_| io::ErrorKind::InvalidInput)?;
    Ok([&MAGIC[..], &size.to_le_bytes(), &[set, id, 0, 0], payload].concat())
}

/// The diagnostics socket of one process.
#[derive(Clone)]
pub(crate) struct Client {
    path: Arc<OwnedFd>,
    process: Process,
    connections: Arc<Connections>,
    timeout: Duration,
    /// The target's descriptor number for its end of the last connection. The next connection usually gets the same
    /// one.
    last_descriptor: Arc<AtomicI32>,
}

impl Client {
    /// `path` is from [`socket::open`].
    pub fn new(path: OwnedFd, process: Process, connections: Arc<Connections>, timeout: Duration) -> Self {
        Self { path: Arc::new(path), process, connections, timeout, last_descriptor: Arc::default() }
    }

    /// Sets how long to wait for each reply.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sends a command and waits for the reply.
    pub fn request(&self, command: Command, payload: &[u8]) -> Result<Vec<u8>, Error> {
        self.await_reply(&*self.send(command, payload)?)
    }

    /// Sends a command after whose reply a stream follows. The runtime ends that stream once it has waited for
    /// `write_timeout` to send more. A memsampler that is stopped, frozen or starved therefore cannot hold it up.
    pub fn request_stream(
        &self,
        command: Command,
        payload: &[u8],
        write_timeout: Duration,
    ) -> Result<(Vec<u8>, Arc<Connection>), Error> {
        let connection = self.open()?;
        let peer_socket = self.peer_socket_of(&connection)?;
        sockopt::set_socket_timeout(peer_socket, Timeout::Send, Some(write_timeout)).map_err(io::Error::from)?;
        write(&connection.socket, &message(command, payload)?)?;
        Ok((self.await_reply(&connection)?, connection))
    }

    /// Sends a command, and never waits.
    pub fn send(&self, command: Command, payload: &[u8]) -> Result<Arc<Connection>, Error> {
        let connection = self.open()?;
        write(&connection.socket, &message(command, payload)?)?;
        Ok(connection)
    }

    fn open(&self) -> Result<Arc<Connection>, Error> {
        let connection = Arc::new(Connection { socket: self.connect()?, closing_command: Mutex::default() });
        if !self.connections.register(Arc::<Connection>::downgrade(&connection)) {
            return Err(Error::Closed);
        }
        Ok(connection)
    }

    fn await_reply(&self, connection: &Connection) -> Result<Vec<u8>, Error> {
        let deadline = Instant::now() + self.timeout;
        read_reply(|size| connection.read_by(size, deadline))
    }

    /// Waits until the runtime has accepted `connection`, and returns a duplicate of the runtime's end of it.
    fn peer_socket_of(&self, connection: &Connection) -> Result<OwnedFd, Error> {
        const SHORTEST_PAUSE: Duration = Duration::from_micros(200);
        const LONGEST_PAUSE: Duration = Duration::from_millis(100);
        // Autobind gives our end a unique name. The runtime's end is then the only socket whose peer has that name.
        rustix::net::bind(&connection.socket, &SocketAddrUnix::new_unnamed()).map_err(io::Error::from)?;
        let name = rustix::net::getsockname(&connection.socket).map_err(io::Error::from)?;
        let start = Instant::now();
        loop {
            // The runtime sends nothing before it gets a command, so the socket is readable only if it was closed.
            if connection.wait_for_data((start.elapsed() / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)) {
                return Err(Error::Io(io::ErrorKind::UnexpectedEof.into()));
            }
            let is_late = start.elapsed() > self.timeout;
            match self.process.socket_connected_to(&name, self.last_descriptor.load(Ordering::Relaxed)) {
                Ok(Some((number, socket))) => {
                    self.last_descriptor.store(number, Ordering::Relaxed);
                    return Ok(socket);
                }
                Ok(None) if is_late => return Err(Error::NoAnswer),
                Ok(None) => {}
                Err(error) => return Err(Error::NoTimeout(error)),
            }
        }
    }

    /// Whether the process itself listens there, though perhaps with a full backlog.
    pub fn is_listening(&self) -> bool {
        matches!(self.connect(), Ok(_) | Err(Error::NoAnswer))
    }

    /// A Unix socket connects at once, unless its backlog is full.
    fn connect(&self) -> Result<UnixStream, Error> {
        let socket = socket::connect(&self.path, self.process.pid())?.ok_or(Error::WrongPeer)?;
        socket.set_nonblocking(false)?;
        Ok(socket)
    }
}

/// Writes a message without blocking, since any message fits into the empty buffer of a new socket.
fn write(socket: &UnixStream, message: &[u8]) -> io::Result<()> {
    let sent = rustix::net::send(socket, message, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?;
    if sent == message.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}

pub(crate) struct Connection {
    socket: UnixStream,
    closing_command: Mutex<Option<(Client, Vec<u8>)>>,
}

impl Connection {
    /// The stream that follows the reply. It may be idle indefinitely, so reads have no timeout, and only closing the
    /// connection interrupts one.
    pub fn stream(&self) -> &UnixStream {
        &self.socket
    }

    /// Whether a read would return within `timeout`.
    pub fn wait_for_data(&self, timeout: Duration) -> bool {
        let mut fds = [PollFd::new(&self.socket, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.try_into().ok().as_ref())) != Ok(0)
    }

    /// Has [`Close::close`] send one last command first, without waiting for its reply.
    pub fn set_closing_command(&self, client: &Client, command: Command, payload: &[u8]) -> Result<(), Error> {
        *lock(&self.closing_command) = Some((client.clone(), message(command, payload)?));
        Ok(())
    }

    /// Cancels the closing command, and says whether it was still to be sent.
    pub fn cancel_closing_command(&self) -> bool {
        lock(&self.closing_command).take().is_some()
    }

    fn read_by(&self, size: usize, deadline: Instant) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; size];
        let mut filled = 0;
        while filled < size {
            if !self.wait_for_data(deadline.saturating_duration_since(Instant::now())) {
                return Err(Error::NoAnswer);
            }
            match (&self.socket).read(&mut bytes[filled..])? {
                0 => return Err(Error::Io(io::ErrorKind::UnexpectedEof.into())),
                count => filled += count,
            }
        }
        Ok(bytes)
    }
}

/// Reads a reply and returns its payload. `read(n)` must return the next `n` bytes.
pub(super) fn read_reply(mut read: impl FnMut(usize) -> Result<Vec<u8>, Error>) -> Result<Vec<u8>, Error> {
    match parse_header(&read(HEADER_SIZE)?).ok_or(Error::Garbled)? {
        (REPLY_OK, size) => read(size),
        (REPLY_ERROR, size) => Err(Cursor::new(&read(size)?).u32().map_or(Error::Garbled, Error::Refused)),
        _ => Err(Error::Garbled),
    }
}

/// The command and the size of its payload.
pub(super) fn parse_header(header: &[u8]) -> Option<(Command, usize)> {
    let mut fields = Cursor::new(header.strip_prefix(MAGIC)?);
    let size = usize::from(fields.u16()?).checked_sub(HEADER_SIZE)?;
    Some((Command(fields.u8()?, fields.u8()?), size))
}

impl Close for Connection {
    /// The target's writes fail from now on. What it has already written can still be read.
    fn close(&self) {
        // Neither step can be repaired if it fails, and a failure means that the target is gone or stuck.
        if let Some((client, message)) = lock(&self.closing_command).take() {
            let _ = client.connect().map(|socket| write(&socket, &message));
        }
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_ends_at_64_kib_whatever_follows() {
        let longest = usize::from(u16::MAX) - HEADER_SIZE;
        assert!(message(REPLY_OK, &vec![0; longest + 1]).is_err());
        let mut bytes = message(REPLY_OK, &vec![0; longest]).unwrap().into_iter().chain(std::iter::repeat(0));
        assert_eq!(read_reply(|size| Ok(bytes.by_ref().take(size).collect())).unwrap().len(), longest);
    }
}
