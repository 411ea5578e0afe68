//! Trace files that a runtime's own tools have written.

use crate::RUNTIMES;
pub use crate::api::trace::{Error, ErrorKind, TraceFormat, TraceReader, TracedProcess};

/// Every format that can be read.
pub fn formats() -> impl Iterator<Item = &'static TraceFormat> {
    RUNTIMES.iter().filter_map(|runtime| runtime.trace_format.as_ref())
}

/// The format of a file that begins with these bytes.
pub fn format_of(start: &[u8]) -> Option<&'static TraceFormat> {
    formats().find(|format| start.starts_with(format.signature))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nettrace::writer::Writer;

    #[test]
    fn a_trace_is_found_by_its_signature_and_read_for_the_chosen_process() {
        let bytes = Writer::new(4).finish();
        let format = format_of(&bytes).unwrap();
        assert!(format_of(b"other").is_none() && !(format.has_many_processes)(&bytes));
        let mut reader = (format.open)(Box::new(&bytes[..]), Some(77)).unwrap();
        while reader.advance().unwrap() {}
        assert_eq!((reader.pid(), reader.program_name()), (77, "unknown"));
    }
}
