//! An HTTP server on loopback, which answers as it is told or else by a receiver's rules.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use memsampler_export::{Destination, Protocol};

use crate::rules::{self, Stored};

#[derive(Clone)]
pub struct Request {
    pub target: String,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
    pub time: Instant,
}

pub enum Answer {
    ByTheRules,
    /// The status line's end with any headers, and the body.
    With(String, Vec<u8>),
    HangUp,
}

pub fn status(code: u16) -> Answer {
    Answer::With(format!("{code} Status"), Vec::new())
}

#[derive(Default)]
pub struct Seen {
    pub requests: Vec<Request>,
    pub stored: Vec<Stored>,
}

pub struct Mock {
    pub address: SocketAddr,
    pub seen: Arc<Mutex<Seen>>,
}

fn read(stream: &TcpStream) -> Option<Request> {
    let mut input = BufReader::new(stream);
    let head: Vec<String> = input.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let target = head.first()?.strip_prefix("POST ")?.strip_suffix(" HTTP/1.1")?.to_owned();
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<_, _> = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
    input.read_exact(&mut body).ok()?;
    Some(Request { target, headers, body, time: Instant::now() })
}

impl Mock {
    pub fn strict() -> Self {
        Self::start(|_, _| Answer::ByTheRules)
    }

    /// `decide` gets each request with the number of those before it.
    pub fn start(mut decide: impl FnMut(usize, &Request) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { address: listener.local_addr().unwrap(), seen: Arc::default() };
        let seen = mock.seen.clone();
        std::thread::spawn(move || {
            let requests = listener.incoming().flatten().filter_map(|stream| Some((read(&stream)?, stream)));
            for (index, (request, mut stream)) in requests.enumerate() {
                seen.lock().unwrap().requests.push(request.clone());
                let (head, body) = match decide(index, &request) {
                    Answer::HangUp => continue,
                    Answer::With(head, body) => (head, body),
                    Answer::ByTheRules => match rules::receive(&request) {
                        Ok(stored) => {
                            seen.lock().unwrap().stored.extend(stored);
                            ("200 OK".into(), Vec::new())
                        }
                        Err(error) => ("400 Bad Request".into(), format!("{error:#}").into()),
                    },
                };
                let head = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
                let _ = stream.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        mock
    }

    pub fn destination(&self, protocol: Protocol) -> Destination {
        Destination::new(protocol, format!("http://{}", self.address).parse().unwrap())
    }

    pub fn requests(&self) -> Vec<Request> {
        self.seen.lock().unwrap().requests.clone()
    }

    pub fn stored(&self) -> Vec<Stored> {
        self.seen.lock().unwrap().stored.clone()
    }

    /// The pid of each stored value, in the order of arrival.
    pub fn pids(&self) -> Vec<u32> {
        self.stored().iter().map(|stored| stored.labels["pid"].parse().unwrap()).collect()
    }
}
