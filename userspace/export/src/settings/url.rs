//! A receiver's address, whose credentials and query count as secrets.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Uri;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

/// An `http` or `https` URL. It prints without its credentials and its query.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Url {
    /// Scheme, host, port and path.
    public: String,
    /// `user:password`, decoded.
    credentials: Option<Vec<u8>>,
    query: Option<String>,
    is_loopback: bool,
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || "the URL is malformed; write it as http://HOST:PORT or https://HOST:PORT".to_owned();
        let (scheme, rest) = text.split_once("://").ok_or_else(malformed)?;
        if !matches!(scheme, "http" | "https") {
            return Err("the URL must begin with http:// or https://, also for gRPC".into());
        }
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // Part of a password would otherwise pass for a host or a path.
        if tail.contains(['@', '#']) {
            return Err("the URL has a stray @ or #; write / ? # @ in a password as %2F %3F %23 %40".into());
        }
        let (user, host_and_port) =
            authority.rsplit_once('@').map_or((None, authority), |(user, host_and_port)| (Some(user), host_and_port));
        let uri: Uri = format!("{scheme}://{host_and_port}{tail}").parse().map_err(|_| malformed())?;
        let host = uri.host().filter(|host| !host.is_empty()).ok_or_else(malformed)?;
        if host != host_and_port && uri.port_u16().is_none() {
            return Err(malformed());
        }
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        let with_colon = |user: &str| if user.contains(':') { user.to_owned() } else { format!("{user}:") };
        Ok(Self {
            public: format!("{scheme}://{host_and_port}{}", uri.path().trim_end_matches('/')),
            credentials: user.map(|user| percent_decode_str(&with_colon(user)).collect()),
            query: uri.query().map(str::to_owned),
            is_loopback: address.map_or(host == "localhost", |address| address.is_loopback()),
        })
    }
}

impl TryFrom<String> for Url {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.public)
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.public.fmt(f)
    }
}

impl Url {
    /// Returns the URL to post to. `route` is added to the path, unless the user has written it out.
    pub(crate) fn with_route(&self, route: &str) -> String {
        let query = self.query.as_ref().map(|query| format!("?{query}")).unwrap_or_default();
        format!("{}{route}{query}", self.public.strip_suffix(route).unwrap_or(&self.public))
    }

    pub(crate) fn authorization(&self) -> Option<String> {
        self.credentials.as_ref().map(|credentials| format!("Basic {}", BASE64_STANDARD.encode(credentials)))
    }

    /// Returns the secrets that a receiver might repeat in a response.
    pub(crate) fn secrets(&self) -> Vec<String> {
        let credentials = String::from_utf8_lossy(self.credentials.as_deref().unwrap_or_default());
        let pairs = self.query.iter().flat_map(|query| query.split('&'));
        let values = pairs.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        let values = values.flat_map(|value| [value.to_owned(), percent_decode_str(value).decode_utf8_lossy().into()]);
        credentials.splitn(2, ':').map(str::to_owned).chain(values).collect()
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.is_loopback
    }

    pub(crate) fn is_encrypted(&self) -> bool {
        self.public.starts_with("https:")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn adds_the_route_once_and_turns_credentials_into_a_header() {
        for text in ["https://ada:p%40ss@[::1]:9/a/?k=v", "https://ada:p@ss@[::1]:9/a/push?k=v"] {
            let url: Url = text.parse().unwrap();
            assert_eq!(url.with_route("/push"), "https://[::1]:9/a/push?k=v");
            assert_eq!(url.authorization().unwrap(), "Basic YWRhOnBAc3M=");
            assert!(url.is_loopback() && url.is_encrypted());
        }
        for text in ["", "localhost:4318", "grpc://localhost", "http://", "http://localhost:99999", "http://a b"] {
            assert!(text.parse::<Url>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_password_or_query_is_printed(before in "[0-9a/?#@:% ]{0,4}", after in "[0-9a/?#@:% ]{0,4}") {
            let secret = format!("{before}SECRET{after}");
            let printed = format!("{:?}", format!("http://ada:{secret}@localhost/").parse::<Url>());
            prop_assert!(!printed.contains("SECRET"), "{printed}");
            let printed = format!("{:?}", format!("http://localhost/?key={secret}").parse::<Url>());
            prop_assert!(!printed.contains("SECRET"), "{printed}");
        }
    }
}
