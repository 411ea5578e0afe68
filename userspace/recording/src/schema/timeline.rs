//! What happened, one thing at a time.

use memsampler_facts::runtime::{Collection, FinalizerRun};
use prost::Message;

use super::label::Label;

/// Things that happened at a point in time or lasted a while.
#[derive(Clone, PartialEq, Message)]
pub struct Timeline {
    /// The process.
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// Events and spans.
    #[prost(message, repeated, tag = "2")]
    pub events: Vec<Event>,
    /// Garbage collections.
    #[prost(message, repeated, tag = "3")]
    pub collections: Vec<Collection>,
    /// Runs of the finalizer thread.
    #[prost(message, repeated, tag = "4")]
    pub finalizer_runs: Vec<FinalizerRun>,
}

/// A point event, or with a duration a span.
#[derive(Clone, PartialEq, Message)]
pub struct Event {
    /// When it began.
    #[prost(uint64, tag = "1")]
    pub time: u64,
    /// How long it lasted.
    #[prost(uint64, optional, tag = "2")]
    pub duration: Option<u64>,
    /// Who raised it. memsampler's own events have none.
    #[prost(string, tag = "3")]
    pub provider: String,
    /// Its name.
    #[prost(string, tag = "4")]
    pub name: String,
    /// Its thread.
    #[prost(uint32, tag = "5")]
    pub tid: u32,
    /// The stack that raised it.
    #[prost(uint32, tag = "6")]
    pub stack: u32,
    /// Its sample labels.
    #[prost(uint32, tag = "7")]
    pub label_set: u32,
    /// Its payload, or a span's own labels in full.
    #[prost(message, repeated, tag = "8")]
    pub fields: Vec<Label>,
    /// Whether it is a span that lasted longer than it says, because its beginning or its end was not seen.
    #[prost(bool, tag = "9")]
    pub is_partial: bool,
}

impl Event {
    /// From here on allocations are sampled and frees are seen.
    pub const MALLOC_WATCHED: &str = "malloc watched";
    /// From here on only frees are seen.
    pub const MALLOC_DRAINING: &str = "malloc draining";
    /// From here on neither is seen, so the fate of every live block is unknown.
    pub const MALLOC_UNWATCHED: &str = "malloc unwatched";
    /// The finalizer thread's stack, or none if it is idle. The fields are `runs`, which counts its turns on a processor,
    /// and `asleep`.
    pub const FINALIZER_SEEN: &str = "finalizer seen";
    /// The process became another program.
    pub const EXEC: &str = "exec";
}
