//! The address that `--listen` names.

use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

const USAGE: &str = "give a port such as 9464, which means loopback, or an address such as 0.0.0.0:9464";

/// Where to listen. A port alone means loopback.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Listen(pub SocketAddr);

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
        let on_loopback = port.parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
        on_loopback.or_else(|_| text.parse()).map(Self).map_err(|_| USAGE.into())
    }
}

impl<'de> Deserialize<'de> for Listen {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            Port(u16),
            Text(String),
        }
        let parsed = match Written::deserialize(deserializer) {
            Ok(Written::Port(port)) => port.to_string().parse(),
            Ok(Written::Text(text)) => text.parse(),
            Err(_) => Err(USAGE.into()),
        };
        parsed.map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_that_is_spelled_out_leaves_loopback() {
        let read = |json| serde_json::from_str::<Listen>(json).map(|listen| listen.0.to_string()).ok();
        for json in ["9464", r#""9464""#, r#"":9464""#, r#""localhost:9464""#] {
            assert_eq!(read(json).unwrap(), "127.0.0.1:9464");
        }
        assert_eq!(read(r#""[::]:1""#).unwrap(), "[::]:1");
        assert_eq!(["70000", r#""""#, r#""0.0.0.0""#, "true"].map(read), [const { None }; 4]);
    }
}
