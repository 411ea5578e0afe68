//! An HTTP server on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

pub struct Server {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<String>>>,
    thread: Option<JoinHandle<()>>,
}

/// `head` is the status, and any further header lines.
pub fn response(head: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body]
        .concat()
}

impl Server {
    /// Answers each of these paths with its bytes, and all others with 404.
    pub fn start(responses: Vec<(String, Vec<u8>)>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let address = listener.local_addr().unwrap();
        let log = Arc::clone(&requests);
        let thread = std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                let Some(path) = request.split(' ').nth(1) else { return };
                let known = responses.iter().find(|(known, _)| known == path).map(|(_, bytes)| bytes.clone());
                log.lock().unwrap().push(request);
                let _ = client.write_all(&known.unwrap_or_else(|| response("404 Not Found", b"")));
            }
        });
        Self { address, requests, thread: Some(thread) }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The heads of the requests so far.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // An empty request ends it.
        drop(TcpStream::connect(self.address));
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
