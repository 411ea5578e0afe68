//! As much of HTTP/1.1 as scrapers need: one GET or HEAD on each connection.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Context;
use ureq::http::StatusCode;

use super::pages::{self, Page};
use super::{Board, Listen};

const MAX_CONNECTIONS: usize = 16;
const MAX_REQUEST: usize = 8 << 10;
const MAX_HEADERS: usize = 64;
/// For a whole request and a whole answer, however they trickle.
const READ_TIME: Duration = Duration::from_secs(5);
const WRITE_TIME: Duration = Duration::from_secs(30);
const LINGER_TIME: Duration = Duration::from_secs(1);

/// Serves until it is dropped.
pub struct Server {
    listener: Arc<TcpListener>,
    address: SocketAddr,
    acceptor: Option<JoinHandle<()>>,
}

impl Server {
    /// Fails if the address cannot be had.
    pub fn start(Listen(address): Listen, board: Arc<Board>) -> anyhow::Result<Self> {
        let bound = TcpListener::bind(address);
        let listener =
            Arc::new(bound.with_context(|| format!("cannot listen on {address}; choose another with --listen"))?);
        let address = listener.local_addr()?;
        let accepting = listener.clone();
        let acceptor = thread::Builder::new().name("listen".into()).spawn(move || accept(&accepting, &board))?;
        Ok(Self { listener, address, acceptor: Some(acceptor) })
    }

    /// With the real port, if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if rustix::net::shutdown(&*self.listener, rustix::net::Shutdown::Both).is_ok() {
            self.acceptor.take().map(JoinHandle::join);
        }
    }
}

fn accept(listener: &TcpListener, board: &Arc<Board>) {
    // Each connection holds a clone.
    let open = Arc::new(());
    for stream in listener.incoming() {
        match stream {
            Ok(mut stream) if Arc::strong_count(&open) > MAX_CONNECTIONS => {
                let busy = Page::text(StatusCode::SERVICE_UNAVAILABLE, "too many connections; try again");
                // It fits the socket's buffer, so this does not wait.
                let _ = stream.write_all(&answer(&busy, true));
            }
            Ok(stream) => {
                let board = board.clone();
                let place = open.clone();
                let _ = thread::Builder::new().name("serve".into()).spawn(move || drop((serve(stream, &board), place)));
            }
            // The socket was shut down.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            // Descriptors may have run out.
            Err(_) => thread::sleep(Duration::from_millis(100)),
        }
    }
}

/// A stream whose reads and writes all end by one deadline.
struct Timed<'a>(&'a TcpStream, Instant);

impl<'a> Timed<'a> {
    fn new(stream: &'a TcpStream, time: Duration) -> Self {
        Self(stream, Instant::now() + time)
    }

    fn left(&self) -> io::Result<Duration> {
        self.1.checked_duration_since(Instant::now()).ok_or_else(|| io::ErrorKind::TimedOut.into())
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.set_read_timeout(Some(self.left()?))?;
        self.0.read(buffer)
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.set_write_timeout(Some(self.left()?))?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The path, and whether the body is wanted.
fn read_request(mut input: impl Read) -> Result<(String, bool), StatusCode> {
    let mut buffer = [0; MAX_REQUEST];
    let mut length = 0;
    while length < MAX_REQUEST {
        length += match input.read(&mut buffer[length..]) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return Err(StatusCode::REQUEST_TIMEOUT),
            Ok(more) => more,
        };
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&buffer[..length]).map_err(|_| StatusCode::BAD_REQUEST)?.is_complete() {
            return match request.method.zip(request.path) {
                Some((method @ ("GET" | "HEAD"), path)) => Ok((path.to_owned(), method == "GET")),
                _ => Err(StatusCode::METHOD_NOT_ALLOWED),
            };
        }
    }
    Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE)
}

fn answer(Page { status, content_type, body }: &Page, with_body: bool) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
         X-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), if with_body { body } else { &[] }].concat()
}

fn serve(stream: TcpStream, board: &Board) -> io::Result<()> {
    let bytes = match read_request(Timed::new(&stream, READ_TIME)) {
        Ok((path, with_body)) => answer(&pages::at(board, &path), with_body),
        Err(status) => answer(&Page::text(status, status.canonical_reason().unwrap_or_default()), true),
    };
    Timed::new(&stream, WRITE_TIME).write_all(&bytes)?;
    // To close with input unread would reset the connection, and the client might lose the answer.
    stream.shutdown(Shutdown::Write)?;
    io::copy(&mut Timed::new(&stream, LINGER_TIME).take(1 << 20), &mut io::sink()).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_bounded_and_only_reads() {
        let read = |text: &str| read_request(text.as_bytes()).map_err(|status| status.as_u16());
        assert_eq!(read("HEAD /metrics HTTP/1.0\r\n\r\n"), Ok(("/metrics".into(), false)));
        assert_eq!(read("POST / HTTP/1.1\r\n\r\n"), Err(405));
        assert_eq!(read("GET / HTTP/1.1\r\n"), Err(408));
        assert_eq!(read("\x16\x03\x01"), Err(400));
        assert_eq!(read_request(b"GET /".chain(io::repeat(b'a'))), Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE));
    }

    #[test]
    fn an_endless_stream_ends_at_the_deadline() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let time = Duration::from_millis(20);
        assert!(io::copy(&mut Timed::new(&client, time), &mut io::sink()).is_err());
        assert!(io::copy(&mut io::repeat(0), &mut Timed::new(&client, time)).is_err());
    }
}
