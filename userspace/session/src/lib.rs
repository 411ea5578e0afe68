//! Runs the stages against one live process, or a fleet of them. Recording and tracing differ only in their [`Sink`].
//!
//! The ring, the budget, the runtime's streams and the census each have a thread of their own, so that a sink which
//! blocks costs events, which are counted, and never costs the target anything.

mod collector;
mod descendants;
mod explain;
mod finalizer;
mod fleet;
pub mod heap;
mod hold;
mod import;
mod inbox;
mod journal;
mod managed;
mod member;
mod options;
mod origins;
mod own_memory;
mod pipeline;
mod runtime_facts;
mod single;
mod spans;
mod surveyor;
mod thread_names;
mod vigil;

use std::time::Duration;

pub use memsampler_capture::{Coverage, FollowOptions, MallocMode};
use memsampler_facts::MILLISECOND;
use memsampler_recording::Chunk;
use memsampler_recording::schema::Event;
pub use memsampler_runtimes::RundownPolicy;

pub use descendants::{Descendants, Unseen};
pub use explain::explain;
pub use fleet::{Fleet, FleetSink};
pub use hold::Hold;
use hold::HoldGuard;
pub use import::import_nettrace;
pub use member::MemberId;
pub use options::Options;
pub use pipeline::Progress;
pub use single::Session;

const WRITER: &str = concat!("memsampler ", env!("CARGO_PKG_VERSION"));
/// A runtime sends names up to 100 ms after the code has run, so every fact waits this long for them.
const DELAY: u64 = 250 * MILLISECOND;
/// After this the probes go on without the runtime's names, which still count when they come.
const RUNDOWN_WAIT: Duration = Duration::from_secs(30);

/// One call, for those who want each as it happens.
#[derive(Debug, Clone)]
pub struct TracedCall {
    /// Nanoseconds since the attach.
    pub time: u64,
    /// The thread.
    pub tid: u32,
    /// Its name.
    pub thread_name: String,
    /// The system call or allocator function.
    pub function: &'static str,
    /// The bytes that it asked for.
    pub bytes: u64,
    /// Its stack, which an earlier chunk has defined.
    pub stack: u32,
}

/// Where a session's results go.
pub trait Sink {
    /// The next chunk of the recording.
    fn chunk(&mut self, chunk: Chunk);
    /// One line for the user.
    fn warning(&mut self, message: &str);
    /// One line for the user that is no warning.
    fn message(&mut self, message: &str) {
        self.warning(message);
    }
    /// Called only when lifetimes are not followed.
    fn call(&mut self, _call: TracedCall) {}
    /// Whether the program's events go to [`Self::event`] as they happen, and not into the timeline.
    fn is_tracing(&self) -> bool {
        false
    }
    /// One event, whose stack and labels an earlier chunk has defined.
    fn event(&mut self, _event: Event) {}
}
