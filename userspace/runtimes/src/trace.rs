//! Trace files that a runtime's own tools have written.

use crate::RUNTIMES;
pub use crate::api::trace::{Error, ErrorKind, TraceFormat, TraceReader, TracedProcess};

/// The format of a file that begins with these bytes.
pub fn format_of(start: &[u8]) -> Option<&'static TraceFormat> {
    let mut formats = RUNTIMES.iter().filter_map(|runtime| runtime.trace_format.as_ref());
    formats.find(|format| start.starts_with(format.signature))
}
