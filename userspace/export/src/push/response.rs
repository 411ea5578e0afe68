//! A receiver's response, read within bounds.

use std::time::{Duration, SystemTime};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{AsHeaderName, RETRY_AFTER};
use hyper::{HeaderMap, StatusCode};
use tokio::time::{Instant, timeout_at};

pub(super) const MAX_BODY_BYTES: usize = 64 << 10;

pub(super) struct Response {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    /// The start of the body.
    pub(super) body: Vec<u8>,
    pub(super) trailers: HeaderMap,
}

impl Response {
    /// An error or a timeout only cuts the response short.
    pub(super) async fn read(response: hyper::Response<Incoming>, deadline: Instant) -> Self {
        let (head, mut incoming) = response.into_parts();
        let mut response =
            Self { status: head.status, headers: head.headers, body: Vec::new(), trailers: HeaderMap::new() };
        while Instant::now() < deadline
            && let Ok(Some(Ok(frame))) = timeout_at(deadline, incoming.frame()).await
        {
            match frame.into_data() {
                Ok(data) => response.body.extend_from_slice(&data),
                Err(frame) => response.trailers = frame.into_trailers().unwrap_or_default(),
            }
            if response.body.len() > MAX_BODY_BYTES {
                response.body.truncate(MAX_BODY_BYTES);
                break;
            }
        }
        response
    }

    /// Returns a header's value, which is empty if there is none.
    pub(super) fn header(&self, name: impl AsHeaderName) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        retry_after(self.header(RETRY_AFTER))
    }
}

/// Parses the value of `Retry-After`, which is a number of seconds or a date.
fn retry_after(text: &str) -> Option<Duration> {
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.trim().parse().ok().map(Duration::from_secs).or_else(until_date)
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
