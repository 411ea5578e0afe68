//! Symbol servers. A URL may hold a password or a token, so only its scheme, host and port are ever shown.

use std::fmt;
use std::io::{self, Read};
use std::net::IpAddr;
use std::time::Duration;

use base64::Engine;
use ureq::Agent;
use ureq::http::Uri;

use crate::build_id::hex;

/// Where Microsoft publishes the symbols of .NET's native libraries.
pub const MICROSOFT_SERVER: &str = "https://msdl.microsoft.com/download/symbols";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// debuginfod may have to unpack a large package before it answers.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(90);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(600);

/// How a server is asked for a build id.
#[derive(Debug, Clone, Copy)]
pub enum Protocol {
    /// elfutils' debuginfod.
    Debuginfod,
    /// Microsoft's Simple Symbol Query Protocol.
    Ssqp,
}

/// A URL that cannot be used. The message leaves the URL out, because any part of it may be a secret.
#[derive(Debug, thiserror::Error)]
#[error("it must read http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH], with any of @/?# in the password percent-encoded")]
pub struct BadUrl;

/// Why a server gave no file. Each message but the last continues a sentence that begins with the server's name.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Failure {
    #[error("does not have them")]
    NotFound,
    #[error("refuses access (status {0}); check the credentials in its URL")]
    Denied(u16),
    #[error("answers with status {0}")]
    Status(u16),
    #[error("cannot be reached ({0})")]
    Unreachable(String),
    #[error("takes too long")]
    Slow,
    #[error("broke off the download")]
    Cut,
    #[error("sends more than {} MiB; fetch the file yourself and give it with --symbols", .0 >> 20)]
    TooLarge(u64),
    #[error("sent {0}")]
    Wrong(&'static str),
    #[error("{0}")]
    Cache(String),
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        use ureq::Error::*;
        // The texts of the other errors may quote a URL.
        Self::Unreachable(match error {
            StatusCode(404 | 410) => return Self::NotFound,
            StatusCode(status @ (401 | 403)) => return Self::Denied(status),
            StatusCode(status) => return Self::Status(status),
            Timeout(_) => return Self::Slow,
            Io(error) if error.kind() == io::ErrorKind::InvalidData => {
                "TLS failed; its certificate must be from a public authority".to_owned()
            }
            Io(error) => error.kind().to_string(),
            HostNotFound => "its name does not resolve".to_owned(),
            Tls(_) | Rustls(_) => "TLS failed".to_owned(),
            TooManyRedirects | RedirectFailed | RequireHttpsOnly(_) => "its redirect cannot be followed".to_owned(),
            ConnectProxyFailed(_) | InvalidProxyUrl => "the proxy failed".to_owned(),
            _ => "it does not speak HTTP".to_owned(),
        })
    }
}

/// A response's body, not yet read.
pub(crate) struct Download {
    pub size: Option<u64>,
    pub body: Box<dyn Read>,
}

/// One server.
pub struct Server {
    protocol: Protocol,
    origin: String,
    path: String,
    query: String,
    authorization: Option<String>,
    agent: Agent,
    /// A failure after which the server is not asked again, since each library would wait for the same timeout.
    fatal_failure: Option<Failure>,
}

impl Server {
    /// Checks the URL, and contacts nobody.
    pub fn new(protocol: Protocol, url: &str) -> Result<Self, BadUrl> {
        Self::with_timeout(protocol, url, DOWNLOAD_TIMEOUT)
    }

    pub(crate) fn with_timeout(protocol: Protocol, url: &str, timeout: Duration) -> Result<Self, BadUrl> {
        let uri: Uri = url.parse().map_err(|_| BadUrl)?;
        let scheme = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme)).ok_or(BadUrl)?;
        let authority = uri.authority().ok_or(BadUrl)?.as_str();
        let (user, address) = authority.rsplit_once('@').map_or((None, authority), |(user, rest)| (Some(user), rest));
        let host = uri.host().filter(|host| !host.is_empty()).ok_or(BadUrl)?;
        // Otherwise a part of a password would be taken for the host or the port.
        if url.matches('@').count() != authority.matches('@').count() || (address != host && uri.port().is_none()) {
            return Err(BadUrl);
        }
        let is_loopback =
            host.trim_matches(['[', ']']).parse::<IpAddr>().map_or(host == "localhost", |ip| ip.is_loopback());
        let config = Agent::config_builder()
            .user_agent(concat!("memsampler/", env!("CARGO_PKG_VERSION")))
            .proxy(ureq::Proxy::try_from_env().filter(|_| !is_loopback))
            .https_only(scheme == "https")
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(SILENCE_TIMEOUT))
            .timeout_global(Some(timeout));
        Ok(Self {
            protocol,
            origin: format!("{scheme}://{address}"),
            path: uri.path().trim_end_matches('/').to_owned(),
            query: uri.query().map(|query| format!("?{query}")).unwrap_or_default(),
            authorization: user.map(basic_authorization),
            agent: config.build().new_agent(),
            fatal_failure: None,
        })
    }

    pub(crate) fn request(&self, build_id: &[u8]) -> Result<Download, Failure> {
        if let Some(failure) = &self.fatal_failure {
            return Err(failure.clone());
        }
        let key = match self.protocol {
            Protocol::Debuginfod => format!("buildid/{}/debuginfo", hex(build_id)),
            Protocol::Ssqp => format!("_.debug/elf-buildid-sym-{:0<40}/_.debug", hex(build_id)),
        };
        let mut request = self.agent.get(format!("{}{}/{key}{}", self.origin, self.path, self.query));
        // ureq drops this header when it is redirected.
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let body = request.call()?.into_body();
        Ok(Download { size: body.content_length(), body: Box::new(body.into_reader()) })
    }

    pub(crate) fn record_failure(&mut self, failure: &Failure) {
        if matches!(failure, Failure::Unreachable(_) | Failure::Slow) {
            self.fatal_failure = Some(failure.clone());
        }
    }
}

fn basic_authorization(user: &str) -> String {
    let mut credentials: Vec<u8> = percent_encoding::percent_decode_str(user).collect();
    if !user.contains(':') {
        credentials.push(b':');
    }
    format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(credentials))
}

impl fmt::Display for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.origin)
    }
}
