//! pprof's `profile.proto`, in both directions. A [`Builder`] makes a profile from a recording's tables, and [`import`]
//! makes a recording from a profile.

mod budget;
mod builder;
mod decode;
mod import;
mod marks;
mod metrics;
pub mod proto;
mod sample_type;
mod stacks;
#[cfg(test)]
mod tests;

pub use builder::{Builder, Spelling};
pub use decode::{decode, may_be_pprof};
pub use import::import;

/// In `Header.imported_from`.
pub const FORMAT: &str = "pprof";

/// Whether the file is a profile that memsampler did not make from a recording of its own.
pub fn is_from_another_tool(input: impl std::io::Read) -> bool {
    match decode(input) {
        Ok(profile) => !profile.strings.iter().any(|text| marks::value(text, marks::METRIC).is_some()),
        Err(error) => !matches!(error, Error::NotAProfile(_)),
    }
}

/// Why a file cannot be opened as a profile.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It does not have a profile's shape.
    #[error("it is not a memsampler recording, nor a whole pprof file ({0}); check the path, or copy it again")]
    NotAProfile(String),
    /// It is a profile that contradicts itself.
    #[error("this pprof file is damaged: {0}; make it or copy it again")]
    Damaged(String),
    /// It is several profiles, one after the other.
    #[error(
        "it is several pprof files joined together; give them one at a time, or merge them with `pprof -proto A B`"
    )]
    Joined,
    /// It is one of the text formats that came before `profile.proto`.
    #[error("it is a heap profile in the text format of {0}; {1}")]
    Legacy(&'static str, &'static str),
    /// It would take too much memory or time.
    #[error("this pprof file is too large: {0}; cut it down with `pprof -proto -focus=REGEX`")]
    TooLarge(&'static str),
    /// The system refused.
    #[error("{0}")]
    Io(#[from] std::io::Error),
}
