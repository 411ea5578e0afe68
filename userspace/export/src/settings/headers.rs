//! Extra headers, whose values count as secrets.

use std::collections::BTreeMap;
use std::fmt;

use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

const BODY_HEADERS: [&str; 4] = ["content-type", "content-encoding", "content-length", "transfer-encoding"];

/// Header names and their values. Its `Debug` output has only the names.
#[derive(Clone, Default, PartialEq)]
pub struct Headers(pub(crate) HeaderMap);

impl Headers {
    /// Sets one header.
    pub fn insert(&mut self, name: &str, value: &str) -> Result<(), String> {
        let name = HeaderName::try_from(name.trim()).map_err(|_| "a header's name may hold letters, digits and -")?;
        if BODY_HEADERS.contains(&name.as_str()) {
            return Err(format!("the protocol sets the header {name}; leave it out"));
        }
        let value = HeaderValue::try_from(value.trim()).ok().filter(|value| value.to_str().is_ok());
        let value = value.ok_or_else(|| format!("the value of the header {name} must be one line of ASCII"))?;
        self.0.try_insert(name, value).map(drop).map_err(|_| "there are too many headers".into())
    }

    /// Sets one header from `Name: value` or `Name=value`.
    pub fn add(&mut self, text: &str) -> Result<(), String> {
        let (name, value) = text.split_once([':', '=']).ok_or("write a header as NAME=VALUE")?;
        self.insert(name, value)
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // serde's own message would quote the value, which may be a secret.
        let table = BTreeMap::<String, String>::deserialize(deserializer)
            .map_err(|_| D::Error::custom("write headers as a table of strings: headers = { Name = \"value\" }"))?;
        let mut headers = Self::default();
        table.iter().try_for_each(|(name, value)| headers.insert(name, value)).map_err(D::Error::custom)?;
        Ok(headers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_errors_nor_debug_show_a_value() {
        let mut headers = Headers::default();
        headers.add("X-Key: 4711=").unwrap();
        assert_eq!(headers.0["x-key"], "4711=");
        let errors = ["Bearer 4711", "Bearer 4711=", "X: 4711\nY: 1", "Content-Length=4711"];
        let errors = errors.map(|text| headers.add(text).unwrap_err());
        let of_files =
            [r#"{"X": 4711}"#, r#""X: 4711""#].map(|text| serde_json::from_str::<Headers>(text).unwrap_err());
        assert!(!format!("{headers:?} {errors:?} {of_files:?}").contains("4711"));
    }
}
