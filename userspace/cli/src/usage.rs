//! The error and the exit status for a wrong command line.

/// The exit status for a wrong command line.
pub const USAGE: u8 = 2;

/// A mistake in the command line that the parser cannot see.
#[derive(Debug)]
pub struct UsageError(pub String);

impl std::fmt::Display for UsageError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}
