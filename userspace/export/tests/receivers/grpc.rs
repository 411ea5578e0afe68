//! Each kind of answer from a gRPC server. `tests/live/export.rs` has the real collector, which only accepts.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use memsampler_export::{Counters, Destination, Protocol};
use opentelemetry_proto::tonic::collector::profiles::v1development::{
    ExportProfilesPartialSuccess, ExportProfilesServiceRequest, ExportProfilesServiceResponse,
};
use prost::Message;

use crate::support::Fixture;

/// A `google.rpc.Status` with a `RetryInfo` of one second, in base64.
const RETRY_IN_A_SECOND: &str = "GjAKKHR5cGUuZ29vZ2xlYXBpcy5jb20vZ29vZ2xlLnJwYy5SZXRyeUluZm8SBAoCCAE=";

#[derive(Clone)]
struct Answer {
    http_status: u16,
    body: Vec<u8>,
    trailers: Vec<(&'static str, &'static str)>,
}

fn code(number: &'static str) -> Answer {
    Answer { http_status: 200, body: Vec::new(), trailers: vec![("grpc-status", number)] }
}

impl Answer {
    fn with(mut self, name: &'static str, value: &'static str) -> Self {
        self.trailers.push((name, value));
        self
    }
}

type Calls = Arc<Mutex<Vec<(Instant, Request<Bytes>)>>>;

/// Starts a server that gives `first` to the first call, and accepts the rest.
fn server(first: Answer) -> (Destination, Calls) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let calls = Calls::default();
    let seen = calls.clone();
    let service = service_fn(move |request: Request<Incoming>| {
        let seen = seen.clone();
        let first = first.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.unwrap().to_bytes();
            let mut seen = seen.lock().unwrap();
            let answer = if seen.is_empty() { first } else { code("0") };
            seen.push((Instant::now(), Request::from_parts(head, body)));
            let trailers = answer.trailers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let trailers = std::future::ready(Some(Ok::<HeaderMap, Infallible>(trailers.collect())));
            let body = Full::<Bytes>::from(answer.body).with_trailers(trailers);
            Response::builder().status(answer.http_status).body(body)
        }
    });
    let serve = async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(
                http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service.clone()),
            );
        }
    };
    std::thread::spawn(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve));
    (Destination::new(Protocol::OtlpGrpc, url.parse().unwrap()), calls)
}

/// Pushes one request until it is sent or refused. Gives the counters, the log and the calls.
fn push(first: Answer) -> (Counters, String, Calls) {
    let (mut destination, calls) = server(first);
    destination.headers.add("X-Key: SECRET").unwrap();
    let fixture = Fixture::new([destination]);
    fixture.submit([1]);
    let counters = fixture.until(|counters| counters.sent + counters.refused == 1);
    (counters, fixture.log(), calls)
}

#[test]
fn a_call_has_the_headers_and_one_gzipped_message() {
    let (counters, _, calls) = push(code("0"));
    assert_eq!((counters.sent, counters.retries), (1, 0));
    let (_, call) = calls.lock().unwrap().remove(0);
    assert_eq!(call.uri().path(), "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export");
    for (name, value) in [("x-key", "SECRET"), ("te", "trailers"), ("grpc-encoding", "gzip")] {
        assert_eq!(call.headers()[name], value);
    }
    let (prefix, gzipped) = call.body().split_at(5);
    assert_eq!(prefix, [&[1][..], &(gzipped.len() as u32).to_be_bytes()].concat());
    let mut message = Vec::new();
    GzDecoder::new(gzipped).read_to_end(&mut message).unwrap();
    assert_eq!(ExportProfilesServiceRequest::decode(&message[..]).unwrap().resource_profiles.len(), 1);
}

#[test]
fn what_may_pass_later_is_sent_again() {
    let without_status = Answer { trailers: Vec::new(), ..code("") };
    for (answer, said) in [
        (code("14"), "Unavailable"),
        (code("14").with("grpc-status-details-bin", "not base64!"), "Unavailable"),
        (code("16"), "check the token"),
        (code("12"), "a profiles pipeline"),
        (Answer { http_status: 502, ..without_status.clone() }, "502 Bad Gateway"),
        (without_status, "without a gRPC status"),
        (Answer { body: vec![0; 1 << 20], ..code("0") }, "without a gRPC status"),
    ] {
        let (counters, log, _) = push(answer);
        assert_eq!((counters.sent, counters.retries), (1, 1), "{log}");
        assert!(log.contains(said), "{log}");
    }
}

#[test]
fn a_throttled_call_waits_as_long_as_it_is_told() {
    let (counters, _, calls) = push(code("8").with("grpc-status-details-bin", RETRY_IN_A_SECOND));
    assert_eq!(counters.sent, 1);
    let calls = calls.lock().unwrap();
    assert!(calls[1].0 - calls[0].0 >= Duration::from_secs(1));
}

#[test]
fn what_can_never_pass_is_dropped_with_its_reason_and_without_secrets() {
    let partial_success = Some(ExportProfilesPartialSuccess { rejected_profiles: 2, error_message: "too old".into() });
    let plain = ExportProfilesServiceResponse { partial_success }.encode_to_vec();
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(&plain).unwrap();
    let accepted = |flag: u8, message: &[u8]| Answer {
        body: [&[flag][..], &(message.len() as u32).to_be_bytes(), message].concat(),
        ..code("0")
    };
    for (answer, said) in [
        (code("3").with("grpc-message", "bad%20key%0ASECRET"), r"InvalidArgument: bad key\n…"),
        (code("8"), "ResourceExhausted"),
        (accepted(0, &plain), "2 of its profiles were rejected: too old"),
        (accepted(1, &encoder.finish().unwrap()), "2 of its profiles were rejected: too old"),
    ] {
        let (counters, log, _) = push(answer);
        assert_eq!((counters.refused, counters.retries), (1, 0), "{log}");
        assert!(log.contains(said) && !log.contains("SECRET"), "{log}");
    }
}
