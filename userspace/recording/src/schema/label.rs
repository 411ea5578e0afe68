//! The labels of samples, processes and recordings.

use std::borrow::Cow;

use prost::Message;

/// A key with a text or a number. A key may repeat.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Label {
    /// The key.
    #[prost(string, tag = "1")]
    pub key: String,
    /// The value, or the unit of `number`.
    #[prost(string, tag = "2")]
    pub text: String,
    /// The value, if it is a number.
    #[prost(sint64, optional, tag = "3")]
    pub number: Option<i64>,
}

impl Label {
    /// The key of each span that a sample was taken in. The innermost comes first.
    pub const SPAN: &str = "span";

    /// A label whose value is text.
    pub fn new(key: impl Into<String>, text: impl Into<String>) -> Self {
        Self { key: key.into(), text: text.into(), number: None }
    }

    /// The number or the text, as `--where` takes it.
    pub fn value(&self) -> Cow<'_, str> {
        self.number.map_or(self.text.as_str().into(), |number| number.to_string().into())
    }
}
