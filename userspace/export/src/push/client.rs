//! One attempt to post a request. This is the only place that handles secrets, and none is in what it returns.

use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use memsampler_views::printable;
use ureq::http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use ureq::http::{HeaderMap, HeaderValue, Response};
use ureq::tls::TlsConfig;
use ureq::{Agent, Body, Proxy};

use super::trust;
use crate::{Destination, Protocol, encode};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TOKEN: u64 = 16 << 10;
const MAX_ANSWER: u64 = 64 << 10;
/// How many characters of an answer are shown.
const MAX_QUOTE: usize = 300;

pub(super) enum Outcome {
    Sent,
    /// The request itself is at fault.
    Refused(String),
    Failed(Failure),
}

/// It may go better later, if need be after the user has mended something.
#[derive(Default)]
pub(super) struct Failure {
    pub(super) reason: String,
    /// What the receiver asked for.
    pub(super) retry_after: Option<Duration>,
    /// Whether other requests may pass where this one does not.
    pub(super) may_be_the_request: bool,
}

pub(super) struct Client {
    agent: Agent,
    destination: Destination,
}

/// Only a regular file, since a pipe or a device may never end.
pub(super) fn read_small(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    match std::fs::metadata(path)? {
        file if !file.is_file() => Err(io::Error::other("it is not a regular file")),
        file if file.len() > limit => Err(io::Error::other("it is too large")),
        _ => std::fs::read(path),
    }
}

fn bearer(path: &Path) -> anyhow::Result<String> {
    let bytes =
        read_small(path, MAX_TOKEN).with_context(|| format!("cannot read the token file {}", path.display()))?;
    let token = bytes.trim_ascii();
    let is_token = !token.is_empty() && token.iter().all(u8::is_ascii_graphic);
    ensure!(is_token, "the token file {} must hold one token and nothing else", path.display());
    Ok(format!("Bearer {}", String::from_utf8_lossy(token)))
}

/// Seconds, or a date.
fn retry_after(text: &str) -> Option<Duration> {
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.trim().parse().ok().map(Duration::from_secs).or_else(until_date)
}

impl Client {
    /// Fails if a file is unusable now.
    pub(super) fn new(destination: &Destination) -> anyhow::Result<Self> {
        let Destination { url, token_file, ca_file, headers, .. } = destination;
        let ways = [token_file.is_some(), url.authorization().is_some(), headers.0.contains_key(AUTHORIZATION)];
        ensure!(
            ways.into_iter().filter(|&given| given).count() <= 1,
            "give only one of a token file, credentials in the URL and an Authorization header"
        );
        let mut tls = TlsConfig::builder();
        if url.is_encrypted() || ca_file.is_some() {
            tls = tls.root_certs(trust::roots(ca_file.as_deref())?);
        }
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(Proxy::try_from_env().filter(|_| !url.is_loopback()))
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(REQUEST_TIMEOUT))
            .user_agent(concat!("memsampler/", env!("CARGO_PKG_VERSION")));
        let client = Self { agent: config.build().new_agent(), destination: destination.clone() };
        client.headers().map(|_| client)
    }

    /// Whether credentials would cross a network unencrypted.
    pub(super) fn is_exposed(&self) -> bool {
        let url = &self.destination.url;
        !url.is_encrypted() && !url.is_loopback() && self.headers().is_ok_and(|all| all.contains_key(AUTHORIZATION))
    }

    fn headers(&self) -> anyhow::Result<HeaderMap> {
        let mut headers = self.destination.headers.0.clone();
        let token = self.destination.token_file.as_deref().map(bearer).transpose()?;
        if let Some(value) = token.or_else(|| self.destination.url.authorization()) {
            headers.insert(AUTHORIZATION, HeaderValue::try_from(value)?);
        }
        Ok(headers)
    }

    pub(super) fn post(&self, body: &[u8]) -> Outcome {
        let failed = |reason| Outcome::Failed(Failure { reason, ..Failure::default() });
        let headers = match self.headers() {
            Ok(headers) => headers,
            Err(error) => return failed(format!("{error:#}")),
        };
        let protocol = self.destination.protocol;
        let request = self.agent.post(self.destination.url.with_route(protocol.route()));
        let request = protocol.headers().iter().fold(request, |request, &(name, value)| request.header(name, value));
        match headers.iter().fold(request, |request, (name, value)| request.header(name, value)).send(body) {
            Ok(response) => self.judge(response, &headers),
            Err(error) => failed(match error.to_string().trim_start_matches("io: ") {
                text if text.contains("certificate") => format!("{text}; check its name, or give its CA in a CA file"),
                _ if matches!(error, ureq::Error::Protocol(_)) => {
                    "its answer is not HTTP/1.1; give the receiver's HTTP port, as gRPC is not spoken".into()
                }
                text if matches!(error, ureq::Error::Io(_)) => format!("{text}; check that it runs, and its port"),
                text => self.quote(text, &headers),
            }),
        }
    }

    fn judge(&self, mut response: Response<Body>, sent: &HeaderMap) -> Outcome {
        let status = response.status();
        let protocol = self.destination.protocol;
        let mut answer = Vec::new();
        let _ = response.body_mut().as_reader().take(MAX_ANSWER).read_to_end(&mut answer);
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let advice = match status.as_u16() {
            // Parca answers an unknown path with its front page, and a proxy may answer with a form to log in.
            200..=299 if header(CONTENT_TYPE).starts_with("text/html") => " with a web page; check the URL",
            200..=299 => {
                let rejection = encode::rejection(protocol, &answer);
                return rejection.map_or(Outcome::Sent, |reason| Outcome::Refused(self.quote(&reason, sent)));
            }
            300..=399 => "; redirects are not followed, so give the final URL",
            401 | 403 | 407 => "; check the token and the headers",
            404 | 405 if protocol == Protocol::Otlp => {
                "; check the URL, and that the collector has a profiles pipeline"
            }
            404 | 405 => "; check the URL",
            408 | 425 | 429 | 500.. => "",
            _ => return Outcome::Refused(format!("{status}: {}", self.quote(&String::from_utf8_lossy(&answer), sent))),
        };
        Outcome::Failed(Failure {
            reason: format!("it answered {status}{advice}"),
            retry_after: retry_after(header(RETRY_AFTER)),
            may_be_the_request: status == 500,
        })
    }

    /// A receiver's words, which may repeat what it was sent, made fit for a log.
    fn quote(&self, text: &str, sent: &HeaderMap) -> String {
        let words = sent.values().filter_map(|value| value.to_str().ok()).flat_map(str::split_whitespace);
        let mut secrets: Vec<String> = words.map(str::to_owned).chain(self.destination.url.secrets()).collect();
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let clean = secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "…"));
        let legible = clean.chars().filter(|&c| c != char::REPLACEMENT_CHARACTER);
        printable(legible.take(MAX_QUOTE).collect::<String>().trim_matches(|c: char| c <= ' ')).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        assert_eq!(retry_after("120"), Some(Duration::from_secs(120)));
        let tomorrow = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(86_400));
        assert!((80_000..=86_400).contains(&retry_after(&tomorrow).unwrap().as_secs()));
        assert_eq!(["", "-1", "soon", "Sun, 06 Nov 1994 08:49:37 GMT"].map(retry_after), [None; 4]);
    }
}
