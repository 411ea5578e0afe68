//! The HTTP/1.1 server. It answers one GET or HEAD on each connection.

use std::convert::Infallible;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

use super::address::Listen;
use super::pages::{self, Page};
use super::state::ServerState;
use crate::runtime;

const MAX_CONNECTIONS: usize = 16;
const MAX_REQUEST_BYTES: usize = 8 << 10;
const MAX_HEADERS: usize = 64;
/// The time for a whole request, however slowly it trickles in.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// The time for a whole response, counted from when its page is ready.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long, and how much of, a client's further input is discarded before its connection is closed.
const LINGER_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_LINGER_BYTES: u64 = 1 << 20;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

const COMMON_HEADERS: [(&str, &str); 4] = [
    ("allow", "GET, HEAD"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
    ("connection", "close"),
];

/// The server, which runs until it is dropped.
pub struct Server {
    address: SocketAddr,
    runtime: Handle,
    acceptor: JoinHandle<()>,
}

impl Server {
    /// Starts to serve. Fails if the address cannot be bound.
    pub fn start(Listen(address): Listen, state: Arc<ServerState>) -> anyhow::Result<Self> {
        let listener = std::net::TcpListener::bind(address)
            .with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let runtime = runtime::handle()?;
        let _context = runtime.enter();
        let acceptor = tokio::spawn(accept(TcpListener::from_std(listener)?, state));
        Ok(Self { address, runtime: runtime.clone(), acceptor })
    }

    /// Returns the bound address, which has the real port if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    /// Waits until the socket is closed, since a reload may bind its port again at once.
    fn drop(&mut self) {
        self.acceptor.abort();
        let _ = self.runtime.block_on(&mut self.acceptor);
    }
}

async fn accept(listener: TcpListener, state: Arc<ServerState>) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Descriptors may have run out.
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        if let Ok(permit) = permits.clone().try_acquire_owned() {
            let state = state.clone();
            tokio::spawn(async move {
                serve(stream, &state).await;
                drop(permit);
            });
        } else if let Ok(mut stream) = stream.into_std() {
            let busy = Page::text(StatusCode::SERVICE_UNAVAILABLE, "too many connections; try again");
            // The response fits the socket's buffer, so it is written whole.
            let _ = stream.write_all(&raw_response(&busy));
        }
    }
}

fn error_page(status: StatusCode) -> Page {
    Page::text(status, status.canonical_reason().unwrap_or_default())
}

fn response(page: Page) -> Response<Full<Bytes>> {
    let length = page.body.len();
    let mut response = Response::new(Full::from(page.body));
    *response.status_mut() = page.status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(page.content_type));
    headers.insert(CONTENT_LENGTH, length.into());
    for (name, value) in COMMON_HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Formats a response for a client whose request has not been read. hyper can only respond to a request.
fn raw_response(Page { status, content_type, body }: &Page) -> Vec<u8> {
    let common = COMMON_HEADERS.map(|(name, value)| format!("{name}: {value}\r\n")).concat();
    let length = body.len();
    let head = format!("HTTP/1.1 {status}\r\ncontent-type: {content_type}\r\ncontent-length: {length}\r\n{common}\r\n");
    [head.as_bytes(), body].concat()
}

async fn page_for(request: Request<Incoming>, state: Arc<ServerState>) -> Page {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return error_page(StatusCode::METHOD_NOT_ALLOWED);
    }
    let path = request.uri().path().to_owned();
    runtime::unblock(move || pages::at(&state, &path)).await
}

/// How a connection's one exchange has ended.
enum Exchange {
    /// The client was answered, or has gone. hyper itself answers a request that is malformed or too large.
    Done,
    /// No whole request came in time.
    NoRequest,
    /// The client did not take the response in time.
    Stalled,
}

async fn exchange(stream: impl AsyncRead + AsyncWrite + Unpin, state: &Arc<ServerState>) -> Exchange {
    let has_request = AtomicBool::new(false);
    let page_ready_at = OnceLock::new();
    let service = service_fn(|request| async {
        has_request.store(true, Relaxed);
        let page = page_for(request, state.clone()).await;
        page_ready_at.get_or_init(Instant::now);
        Ok::<_, Infallible>(response(page))
    });
    let mut connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .auto_date_header(false)
        .max_buf_size(MAX_REQUEST_BYTES)
        .max_headers(MAX_HEADERS)
        .serve_connection(TokioIo::new(stream), service);
    match timeout(REQUEST_TIMEOUT, &mut connection).await {
        Ok(Err(error)) if error.is_parse() => return Exchange::Done,
        _ if !has_request.load(Relaxed) => return Exchange::NoRequest,
        Ok(_) => return Exchange::Done,
        Err(_) => {}
    }
    // Making a page has no deadline. It cannot be cancelled, and only the connection's permit bounds how many are made.
    loop {
        let ready_at = page_ready_at.get().copied();
        match timeout_at(ready_at.unwrap_or_else(Instant::now) + RESPONSE_TIMEOUT, &mut connection).await {
            Ok(_) => return Exchange::Done,
            Err(_) if ready_at.is_some() => return Exchange::Stalled,
            Err(_) => {}
        }
    }
}

async fn serve(mut stream: impl AsyncRead + AsyncWrite + Unpin, state: &Arc<ServerState>) {
    match exchange(&mut stream, state).await {
        Exchange::Done => {}
        Exchange::NoRequest => {
            let response = raw_response(&error_page(StatusCode::REQUEST_TIMEOUT));
            let _ = timeout(RESPONSE_TIMEOUT, stream.write_all(&response)).await;
        }
        Exchange::Stalled => return,
    }
    // To close with input unread would reset the connection, and the client might lose the response.
    let _ = stream.shutdown().await;
    let _ = timeout(LINGER_TIMEOUT, io::copy(&mut stream.take(MAX_LINGER_BYTES), &mut io::sink())).await;
}

#[cfg(test)]
mod tests {
    use tokio::io::DuplexStream;

    use super::*;
    use crate::push::Pusher;

    /// Runs `test` with a clock that skips ahead whenever everything waits.
    fn with_paused_clock(test: impl Future<Output = ()>) {
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(test);
    }

    /// Returns the client's end of a connection that buffers `capacity` bytes, and the task that serves the other end.
    fn connect(capacity: usize) -> (DuplexStream, JoinHandle<()>) {
        let (client, server) = io::duplex(capacity);
        let state = ServerState::new(Arc::new(Pusher::new(Arc::new(|_| {}))));
        (client, tokio::spawn(async move { serve(server, &state).await }))
    }

    async fn send(request: &str) -> String {
        let (mut client, _) = connect(1 << 20);
        client.write_all(request.as_bytes()).await.unwrap();
        client.shutdown().await.unwrap();
        let mut response = String::new();
        client.read_to_string(&mut response).await.unwrap();
        response
    }

    #[test]
    fn a_request_is_bounded_and_only_reads() {
        with_paused_clock(async {
            let head = send("HEAD /healthz HTTP/1.0\r\n\r\n").await;
            assert!(head.contains("200 OK") && head.contains("length: 3\r\n") && head.ends_with("\r\n\r\n"), "{head}");
            let padded = |bytes| format!("GET / HTTP/1.1\r\nPad: {}\r\n\r\n", "a".repeat(bytes));
            for (request, status) in [
                ("POST / HTTP/1.1\r\n\r\n", "405"),
                ("GET / HTTP/1.1\r\n", "408"),
                ("\x16\x03\x01", "400"),
                (&format!("GET /{}", "a".repeat(100_000)), "431"),
                (&padded(MAX_REQUEST_BYTES - 100), "200"),
                (&padded(MAX_REQUEST_BYTES), "431"),
            ] {
                assert_eq!(send(request).await.get(9..12), Some(status), "{request:.40}");
            }
        });
    }

    #[test]
    fn the_bound_on_a_request_holds_when_it_comes_in_parts() {
        with_paused_clock(async {
            let (mut client, _) = connect(1 << 20);
            for part in ["GET / HTTP/1.1\r\nPad: ", &("a".repeat(MAX_REQUEST_BYTES) + "\r\n\r\n")] {
                client.write_all(part.as_bytes()).await.unwrap();
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            let mut response = String::new();
            client.read_to_string(&mut response).await.unwrap();
            assert!(response.starts_with("HTTP/1.1 431"), "{response}");
        });
    }

    #[test]
    fn a_request_that_trickles_ends_at_the_deadline() {
        with_paused_clock(async {
            let (mut client, server) = connect(1 << 20);
            let start = Instant::now();
            while client.write_all(b"G").await.is_ok() {
                tokio::time::sleep(Duration::from_millis(300)).await;
            }
            server.await.unwrap();
            assert_eq!(start.elapsed().as_secs(), (REQUEST_TIMEOUT + LINGER_TIMEOUT).as_secs());
            let mut response = String::new();
            client.read_to_string(&mut response).await.unwrap();
            assert!(response.starts_with("HTTP/1.1 408"), "{response}");
        });
    }

    #[test]
    fn a_response_that_is_not_read_ends_at_the_deadline() {
        with_paused_clock(async {
            let (mut client, server) = connect(64);
            let start = Instant::now();
            client.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").await.unwrap();
            server.await.unwrap();
            assert_eq!(start.elapsed().as_secs(), RESPONSE_TIMEOUT.as_secs());
        });
    }
}
