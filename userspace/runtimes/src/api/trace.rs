//! Trace files that a runtime's own tools write, read as the facts that a live process would give.

use std::io::{self, Read};

use memsampler_facts::runtime::RuntimeFact;

use super::heap::Snapshot;

type OpenTrace = for<'a> fn(Box<dyn Read + 'a>, Option<u32>) -> Result<Box<dyn TraceReader + 'a>, Error>;

/// One format of trace file.
pub struct TraceFormat {
    /// The name under which a recording notes where it was imported from.
    pub name: &'static str,
    /// The runtime's name, for a trace that does not give its version.
    pub runtime: &'static str,
    /// The bytes with which every such file begins.
    pub signature: &'static [u8],
    /// How each version begins, in up to 32 bytes. These are long enough to find a file in the middle of another.
    pub long_signatures: &'static [&'static [u8]],
    /// Whether a file that begins with these bytes may hold many processes, of which one must be chosen.
    pub has_many_processes: fn(&[u8]) -> bool,
    /// Lists the processes of such a file, the busiest first.
    pub list_processes: fn(&mut dyn Read) -> Result<Vec<TracedProcess>, Error>,
    /// Reads the header. The pid chooses a process other than the one that the header names.
    pub open: OpenTrace,
    /// The remedy for [`ErrorKind::UnsupportedVersion`].
    pub supported_versions: &'static str,
    /// The message for a file in which no process has events.
    pub no_processes: &'static str,
    /// The message for a file of many processes that comes from a pipe, and so cannot be read twice.
    pub needs_a_file: &'static str,
}

/// The facts about one process of a trace, a few at a time. Their times are nanoseconds on the traced machine's clock.
pub trait TraceReader {
    /// Reads on until many facts wait to be drained, or less far. Says whether there may be more.
    fn advance(&mut self) -> Result<bool, Error>;

    /// The facts since the last call.
    fn drain(&self) -> Vec<RuntimeFact>;

    /// About how many bytes have been read.
    fn offset(&self) -> u64;

    /// When the trace began.
    fn start(&self) -> u64;

    /// The time of the latest event so far.
    fn latest(&self) -> u64;

    /// No event that is still to come is older than this.
    fn sorted_until(&self) -> u64;

    /// The traced process's pid.
    fn pid(&self) -> u32;

    /// The name of the traced program, or `unknown` until the trace has given it.
    fn program_name(&self) -> &str;

    /// The last facts, and the snapshot of the heap if the trace holds one.
    fn finish(self: Box<Self>) -> (Vec<RuntimeFact>, Option<Snapshot>);
}

/// A process that has events of a runtime or a program.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TracedProcess {
    /// As the tracer saw it.
    pub pid: u32,
    /// Empty if the trace does not give it.
    pub name: String,
    /// How many such events it has.
    pub events: u64,
}

/// Why a stream cannot be read any further, and where.
#[derive(Debug, thiserror::Error)]
#[error("{kind} at byte {offset}")]
pub struct Error {
    /// Counted from the start of the stream.
    pub offset: u64,
    /// What is wrong there.
    pub kind: ErrorKind,
}

/// What is wrong with a stream.
#[derive(Debug, thiserror::Error)]
pub enum ErrorKind {
    /// It is not of the named format.
    #[error("not a {0} stream")]
    WrongFormat(&'static str),
    /// It needs a newer or an older reader.
    #[error("unsupported {0} version {1}")]
    UnsupportedVersion(&'static str, u32),
    /// It ends before its end mark.
    #[error("the trace is cut short")]
    Truncated,
    /// The named part makes no sense.
    #[error("damaged {0}")]
    Damaged(&'static str),
    /// The named part needs more memory than any real trace does.
    #[error("oversized {0}")]
    Oversized(&'static str),
    /// Reading failed.
    #[error("{0}")]
    Io(io::Error),
}
