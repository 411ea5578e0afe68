//! One attempt to post a request. A destination's secrets are used only here, and no outcome contains one.

use std::error::Error;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use hyper::Version;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, USER_AGENT};
use memsampler_analysis::printable;
use tokio::time::{Instant, timeout_at};
use tonic::{Code, Status};

use super::response::{MAX_BODY_BYTES, Response};
use super::transport::{PRODUCT, Proxy, Transport};
use super::{grpc, small_file, trust};
use crate::settings::{Destination, Protocol};
use crate::{encode, runtime};

/// The time for a whole attempt, from looking up the host to the end of the response.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TOKEN_BYTES: u64 = 16 << 10;
/// How many characters of a response are shown.
const MAX_QUOTE_CHARS: usize = 300;
const CHECK_CREDENTIALS: &str = "; check the token and the headers";
const CHECK_PIPELINE: &str = "; check the URL, and that the collector has a profiles pipeline";

pub(super) enum Outcome {
    Sent,
    /// The request itself is at fault, so a retry would not help.
    Refused(String),
    Failed(Failure),
}

/// An attempt that may succeed later, perhaps only after the user has mended something.
pub(super) struct Failure {
    pub(super) reason: String,
    /// The pause that the receiver asked for.
    pub(super) retry_after: Option<Duration>,
    /// Whether other requests may succeed where this one failed.
    pub(super) is_request_specific: bool,
}

fn failed(reason: String) -> Outcome {
    Outcome::Failed(Failure { reason, retry_after: None, is_request_specific: false })
}

pub(super) struct Client {
    transport: Transport,
    destination: Destination,
}

fn bearer(path: &Path) -> anyhow::Result<String> {
    let bytes = small_file::read(path, MAX_TOKEN_BYTES)
        .with_context(|| format!("cannot read the token file {}", path.display()))?;
    let token = bytes.trim_ascii();
    let is_token = !token.is_empty() && token.iter().all(u8::is_ascii_graphic);
    ensure!(is_token, "the token file {} must hold one token and nothing else", path.display());
    Ok(format!("Bearer {}", String::from_utf8_lossy(token)))
}

/// Says why no response came, and what to do about it. Neither hyper's errors nor those of rustls repeat the request.
fn describe(error: &(dyn Error + 'static), protocol: Protocol) -> String {
    let chain = || std::iter::successors(Some(error), |&error| error.source());
    if chain().any(|error| error.downcast_ref().is_some_and(hyper::Error::is_parse)) {
        return "its answer is not HTTP/1.1; give the receiver's HTTP port, or use otlp-grpc for a gRPC port".into();
    }
    let cause = chain().last().unwrap_or(error);
    if cause.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::TimedOut) {
        return "timeout: connect".into();
    }
    match cause.to_string() {
        cause if cause.contains("certificate") => format!("{cause}; check its name, or give its CA in a CA file"),
        cause if cause.starts_with("tunnel error") => format!("CONNECT proxy failed: {cause}"),
        cause if protocol.is_grpc() => format!("{cause}; check that it runs, and that this is its gRPC port"),
        cause => format!("{cause}; check that it runs, and its port"),
    }
}

impl Client {
    /// Fails if the token file or the CA file cannot be used now.
    pub(super) fn new(destination: &Destination) -> anyhow::Result<Self> {
        let Destination { url, token_file, ca_file, headers, .. } = destination;
        let ways = [token_file.is_some(), url.authorization().is_some(), headers.0.contains_key(AUTHORIZATION)];
        ensure!(
            ways.into_iter().filter(|&given| given).count() <= 1,
            "give only one of a token file, credentials in the URL and an Authorization header"
        );
        let needs_roots = url.is_encrypted() || ca_file.is_some();
        // The way to an unencrypted receiver may still lead through a proxy that speaks TLS.
        let roots = if needs_roots { trust::roots(ca_file.as_deref())? } else { trust::built_in_roots() };
        let proxy = Proxy::try_from_env().filter(|_| !url.is_loopback());
        let version = if destination.protocol.is_grpc() { Version::HTTP_2 } else { Version::HTTP_11 };
        let transport = Transport::new(url.with_route(destination.protocol.route()).parse()?, version, roots, proxy)?;
        let client = Self { transport, destination: destination.clone() };
        client.secret_headers()?;
        Ok(client)
    }

    /// Whether credentials would cross a network unencrypted.
    pub(super) fn is_exposed(&self) -> bool {
        let url = &self.destination.url;
        !url.is_encrypted()
            && !url.is_loopback()
            && self.secret_headers().is_ok_and(|all| all.contains_key(AUTHORIZATION))
    }

    /// Returns the user's headers and the credentials. It reads the token file each time, since the token may rotate.
    fn secret_headers(&self) -> anyhow::Result<HeaderMap> {
        let mut headers = self.destination.headers.0.clone();
        let token = self.destination.token_file.as_deref().map(bearer).transpose()?;
        if let Some(value) = token.or_else(|| self.destination.url.authorization()) {
            headers.insert(AUTHORIZATION, HeaderValue::try_from(value)?);
        }
        Ok(headers)
    }

    pub(super) async fn post(self: Arc<Self>, body: Vec<u8>) -> Outcome {
        let client = self.clone();
        let secret_headers = match runtime::unblock(move || client.secret_headers()).await {
            Ok(headers) => headers,
            Err(error) => return failed(format!("{error:#}")),
        };
        let protocol = self.destination.protocol;
        let mut headers = secret_headers.clone();
        headers.entry(USER_AGENT).or_insert(PRODUCT);
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        for &(name, value) in protocol.headers() {
            headers.insert(name, HeaderValue::from_static(value));
        }
        let body = if protocol.is_grpc() { grpc::frame(&body) } else { body };
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        match timeout_at(deadline, self.transport.post(headers, body)).await {
            Ok(Ok(response)) => self.classify(&Response::read(response, deadline).await, &secret_headers),
            Ok(Err(error)) => failed(describe(&error, protocol)),
            Err(_) => failed("timeout: global".into()),
        }
    }

    fn classify(&self, response: &Response, sent: &HeaderMap) -> Outcome {
        let Response { status, body, .. } = response;
        let protocol = self.destination.protocol;
        // A proxy on the way to a gRPC server may answer in plain HTTP.
        if protocol.is_grpc()
            && let Some(status) = grpc::status(&response.trailers).or_else(|| grpc::status(&response.headers))
        {
            return self.classify_grpc(&status, body, sent);
        }
        let advice = match status.as_u16() {
            // Parca answers an unknown path with its front page, and a proxy may answer with a form to log in.
            200..=299 if response.header(CONTENT_TYPE).starts_with("text/html") => " with a web page; check the URL",
            200..=299 if protocol.is_grpc() => " without a gRPC status; check the URL, and any proxy on the way",
            200..=299 => return self.accepted(body, sent),
            300..=399 => "; redirects are not followed, so give the final URL",
            401 | 403 | 407 => CHECK_CREDENTIALS,
            404 | 405 if protocol == Protocol::Otlp => CHECK_PIPELINE,
            404 | 405 => "; check the URL",
            408 | 425 | 429 | 500.. => "",
            _ => return Outcome::Refused(format!("{status}: {}", self.quote(&String::from_utf8_lossy(body), sent))),
        };
        Outcome::Failed(Failure {
            reason: format!("it answered {status}{advice}"),
            retry_after: response.retry_after(),
            is_request_specific: *status == 500,
        })
    }

    /// Retries what OTLP's specification says to retry, and also what a corrected setting will mend.
    fn classify_grpc(&self, status: &Status, body: &[u8], sent: &HeaderMap) -> Outcome {
        let code = status.code();
        let retry_after = grpc::retry_delay(status);
        let advice = match code {
            Code::Ok => return self.accepted(&grpc::message(body, MAX_BODY_BYTES), sent),
            Code::Unauthenticated | Code::PermissionDenied => CHECK_CREDENTIALS,
            Code::Unimplemented | Code::NotFound => CHECK_PIPELINE,
            Code::Cancelled | Code::DeadlineExceeded | Code::Aborted | Code::OutOfRange => "",
            Code::Unavailable | Code::DataLoss => "",
            // Without a delay, this means that the message is too large.
            Code::ResourceExhausted if retry_after.is_some() => "",
            _ => return Outcome::Refused(format!("{code:?}: {}", self.quote(status.message(), sent))),
        };
        let reason = format!("it answered {code:?}{advice}");
        Outcome::Failed(Failure { reason, retry_after, is_request_specific: false })
    }

    /// A receiver that accepts a request may still reject a part of it.
    fn accepted(&self, answer: &[u8], sent: &HeaderMap) -> Outcome {
        let rejection = encode::rejection(self.destination.protocol, answer);
        rejection.map_or(Outcome::Sent, |reason| Outcome::Refused(self.quote(&reason, sent)))
    }

    /// Makes a receiver's message fit for the log. The message may repeat the request, so secrets are cut out.
    fn quote(&self, text: &str, sent: &HeaderMap) -> String {
        let words = sent.values().filter_map(|value| value.to_str().ok()).flat_map(str::split_whitespace);
        let mut secrets: Vec<String> = words.map(str::to_owned).chain(self.destination.url.secrets()).collect();
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let clean = secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "…"));
        let legible = clean.chars().filter(|&c| c != char::REPLACEMENT_CHARACTER);
        printable(legible.take(MAX_QUOTE_CHARS).collect::<String>().trim_matches(|c: char| c <= ' ')).into_owned()
    }
}
