//! Where to push. No secret in these types is ever printed, and no error repeats the text that caused it.

mod headers;
mod url;

use std::path::PathBuf;

pub use headers::Headers;
use serde::Deserialize;
pub use url::Url;

/// Where requests wait, unless the user says otherwise.
pub const DEFAULT_SPOOL_DIR: &str = "/var/lib/memsampler/spool";
/// How many bytes may wait there.
pub const DEFAULT_SPOOL_SIZE: u64 = 256 << 20;

/// What a receiver speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    /// OTLP profiles, as protobuf over HTTP.
    Otlp,
    /// OTLP profiles, over gRPC.
    OtlpGrpc,
    /// Parca's `WriteRaw`, as JSON over HTTP.
    Parca,
    /// Pyroscope's `Push`, as Connect's protobuf over HTTP.
    Pyroscope,
}

impl Protocol {
    /// Returns the name that the user types.
    pub fn name(self) -> &'static str {
        match self {
            Self::Otlp => "otlp",
            Self::OtlpGrpc => "otlp-grpc",
            Self::Parca => "parca",
            Self::Pyroscope => "pyroscope",
        }
    }

    pub(crate) fn is_grpc(self) -> bool {
        self == Self::OtlpGrpc
    }

    pub(crate) fn route(self) -> &'static str {
        match self {
            Self::Otlp => "/v1development/profiles",
            Self::OtlpGrpc => "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export",
            Self::Parca => "/api/profiles/writeraw",
            Self::Pyroscope => "/push.v1.PusherService/Push",
        }
    }

    /// The headers that describe a request's body.
    pub(crate) fn headers(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Otlp => &[("content-type", "application/x-protobuf"), ("content-encoding", "gzip")],
            Self::OtlpGrpc => &[
                ("content-type", "application/grpc"),
                ("te", "trailers"),
                ("grpc-encoding", "gzip"),
                ("grpc-accept-encoding", "gzip"),
            ],
            Self::Parca => &[("content-type", "application/json")],
            Self::Pyroscope => &[("content-type", "application/proto"), ("connect-protocol-version", "1")],
        }
    }
}

/// One receiver.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Destination {
    /// The protocol that it speaks.
    pub protocol: Protocol,
    /// Its address.
    pub url: Url,
    /// A file with a bearer token, which is read again for each request.
    pub token_file: Option<PathBuf>,
    /// The certificates to trust in place of the system's, as PEM.
    pub ca_file: Option<PathBuf>,
    /// Headers to send with each request.
    #[serde(default)]
    pub headers: Headers,
}

impl Destination {
    /// Creates a destination with no token, certificates or headers of its own.
    pub fn new(protocol: Protocol, url: Url) -> Self {
        Self { protocol, url, token_file: None, ca_file: None, headers: Headers::default() }
    }
}

/// The settings of a [`Pusher`](crate::push::Pusher).
#[derive(Debug, Clone, PartialEq)]
pub struct PushSettings {
    /// The receivers, each of which gets every window.
    pub destinations: Vec<Destination>,
    /// The folder that holds a spool for each destination.
    pub spool_dir: PathBuf,
    /// The size of all spools in bytes, shared equally by the destinations.
    pub spool_size: u64,
}

impl Default for PushSettings {
    fn default() -> Self {
        Self { destinations: Vec::new(), spool_dir: DEFAULT_SPOOL_DIR.into(), spool_size: DEFAULT_SPOOL_SIZE }
    }
}
