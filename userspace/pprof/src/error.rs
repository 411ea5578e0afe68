//! The errors of reading a pprof file.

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
    /// Reading failed.
    #[error("{0}")]
    Io(#[from] std::io::Error),
}
