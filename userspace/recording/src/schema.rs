//! The messages in a recording. This is a promise: add fields, but never change or reuse a tag or a number.
//!
//! Times are nanoseconds from the start of the recording. Modules, frames, stacks and label sets are numbered from 1 in
//! the order of their definition, and 0 is none.

mod heap;
mod profile;

pub use heap::*;
pub use memsampler_facts::FrameKind;
pub use memsampler_facts::ledger::{CgroupState, Holding, Ledger, MallocState, Owner};
pub use memsampler_facts::runtime::{Collection, FinalizerRun};
pub use profile::*;
use prost::{Enumeration, Message};

/// The first chunk.
#[derive(Clone, PartialEq, Message)]
pub struct Header {
    /// The program that wrote it, with its version.
    #[prost(string, tag = "1")]
    pub writer: String,
    /// The start, in nanoseconds since 1970.
    #[prost(uint64, tag = "2")]
    pub wall_clock: u64,
    /// Infrastructure labels of the whole recording.
    #[prost(message, repeated, tag = "3")]
    pub labels: Vec<Label>,
    /// The host's name.
    #[prost(string, tag = "4")]
    pub host: String,
    /// The kernel's release.
    #[prost(string, tag = "5")]
    pub kernel: String,
    /// `auto`, `probe`, `shim` or `off`.
    #[prost(string, tag = "6")]
    pub malloc_mode: String,
    /// Mean bytes between malloc samples. Absent if it adapted.
    #[prost(uint64, optional, tag = "7")]
    pub sample_interval: Option<u64>,
    /// Smaller calls have no stack.
    #[prost(uint64, tag = "8")]
    pub min_size: u64,
    /// The CPU time that one CPU sample stands for, or 0 if none were taken.
    #[prost(uint64, tag = "9")]
    pub cpu_period: u64,
    /// Whether it holds one moment, for which nothing was hooked.
    #[prost(bool, tag = "10")]
    pub is_snapshot: bool,
    /// `sampled` or `every` if managed allocations were recorded, or else nothing.
    #[prost(string, tag = "11")]
    pub gc_alloc: String,
    /// The providers whose events were asked for.
    #[prost(string, repeated, tag = "12")]
    pub event_providers: Vec<String>,
    /// The format that it was converted from, such as `nettrace`, or nothing. Such a recording may have no ledger.
    #[prost(string, tag = "13")]
    pub imported_from: String,
}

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
    /// A label whose value is text.
    pub fn new(key: impl Into<String>, text: impl Into<String>) -> Self {
        Self { key: key.into(), text: text.into(), number: None }
    }
}

/// What is known about a process. A later one with the same id replaces it.
#[derive(Clone, PartialEq, Message)]
pub struct Process {
    /// Its number in this recording, since a pid can be reused.
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// Its pid.
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    /// Its name.
    #[prost(string, tag = "3")]
    pub comm: String,
    /// Such as `.NET 8.0.15`, or nothing for a native program.
    #[prost(string, tag = "4")]
    pub runtime: String,
    /// Infrastructure labels of this process.
    #[prost(message, repeated, tag = "5")]
    pub labels: Vec<Label>,
    /// Runtime and allocator settings in force.
    #[prost(message, repeated, tag = "6")]
    pub settings: Vec<Label>,
    /// How long it had run when the recording started.
    #[prost(uint64, tag = "7")]
    pub age: u64,
    /// When it exited, if that was seen. Live metrics then show its last moment.
    #[prost(uint64, optional, tag = "8")]
    pub exited: Option<u64>,
    /// Whether its collections were followed, so that none in the timeline means that none ran.
    #[prost(bool, tag = "9")]
    pub has_gc_events: bool,
    /// Whether it exited because the kernel killed it for lack of memory.
    #[prost(bool, tag = "10")]
    pub oom_killed: bool,
}

/// Additions to the tables, which all processes share.
#[derive(Clone, PartialEq, Message)]
pub struct Definitions {
    /// The next modules.
    #[prost(message, repeated, tag = "1")]
    pub modules: Vec<Module>,
    /// The next frames.
    #[prost(message, repeated, tag = "2")]
    pub frames: Vec<Frame>,
    /// The next stacks: each is an earlier stack...
    #[prost(uint32, repeated, tag = "3")]
    pub stack_callers: Vec<u32>,
    /// ...with one more frame at its leaf.
    #[prost(uint32, repeated, tag = "4")]
    pub stack_frames: Vec<u32>,
    /// The next sets of sample labels.
    #[prost(message, repeated, tag = "5")]
    pub label_sets: Vec<LabelSet>,
    /// Earlier frames that have got their name since.
    #[prost(message, repeated, tag = "6")]
    pub renamed: Vec<Renamed>,
}

/// A file of code, as one process mapped it.
#[derive(Clone, PartialEq, Message)]
pub struct Module {
    /// Its path in the process's root.
    #[prost(string, tag = "1")]
    pub path: String,
    /// Its GNU build id, or nothing.
    #[prost(bytes = "vec", tag = "2")]
    pub build_id: Vec<u8>,
    /// The mapping's first address.
    #[prost(uint64, tag = "3")]
    pub start: u64,
    /// One past its last.
    #[prost(uint64, tag = "4")]
    pub end: u64,
    /// The file offset of `start`.
    #[prost(uint64, tag = "5")]
    pub offset: u64,
    /// The address of `start` in an ELF file's own headers, which a debug-only file cannot work out from `offset`.
    #[prost(uint64, optional, tag = "6")]
    pub address: Option<u64>,
}

/// One place in the code. Each inlined call is a frame of its own.
#[derive(Clone, PartialEq, Message)]
pub struct Frame {
    /// Whose code it is.
    #[prost(enumeration = "FrameKind", tag = "1")]
    pub kind: i32,
    /// The function or method, or nothing if it is not known.
    #[prost(string, tag = "2")]
    pub name: String,
    /// The module that holds it.
    #[prost(uint32, tag = "3")]
    pub module: u32,
    /// Its offset in the module's file, or its address if it has no module.
    #[prost(uint64, tag = "4")]
    pub offset: u64,
    /// The source file, or nothing.
    #[prost(string, tag = "5")]
    pub file: String,
    /// The line in it, or 0.
    #[prost(uint32, tag = "6")]
    pub line: u32,
    /// Whether it was inlined into its caller.
    #[prost(bool, tag = "7")]
    pub inlined: bool,
}

/// A new description of an earlier frame.
#[derive(Clone, PartialEq, Message)]
pub struct Renamed {
    /// The frame.
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// What replaces it.
    #[prost(message, optional, tag = "2")]
    pub frame: Option<Frame>,
}

/// The labels of a sample, which never mix with infrastructure labels.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct LabelSet {
    /// In their original order.
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<Label>,
}

/// What is measured.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Enumeration)]
#[repr(i32)]
pub enum Metric {
    /// All mapped address space.
    Reserved = 0,
    /// The part that is not `PROT_NONE`.
    Committed = 1,
    /// The part in RAM.
    Resident = 2,
    /// Blocks from malloc that were not freed.
    MallocLive = 3,
    /// All blocks from malloc.
    MallocTotal = 4,
    /// The blocks that were live when their total was highest.
    MallocPeak = 5,
    /// Managed allocations.
    GcAlloc = 6,
    /// Managed objects by their path from a root.
    GcLive = 7,
    /// CPU samples.
    Cpu = 8,
    /// Events that the program raised.
    Events = 9,
    /// Blocks from malloc that a finalizer freed.
    MallocFinalized = 10,
}

/// How one process's metrics changed between two times. A metric's value is the sum of its changes so far.
#[derive(Clone, PartialEq, Message)]
pub struct Interval {
    /// The process.
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// The start.
    #[prost(uint64, tag = "2")]
    pub start: u64,
    /// The end.
    #[prost(uint64, tag = "3")]
    pub end: u64,
    /// One for each metric that changed.
    #[prost(message, repeated, tag = "4")]
    pub changes: Vec<Changes>,
    /// When `malloc-peak` was reached, if that was in this interval.
    #[prost(uint64, optional, tag = "5")]
    pub peak_time: Option<u64>,
}

/// Changes to one metric, in columns. A column that is all zero may be left out.
#[derive(Clone, PartialEq, Message)]
pub struct Changes {
    /// The metric.
    #[prost(enumeration = "Metric", tag = "1")]
    pub metric: i32,
    /// The stack that is charged or credited.
    #[prost(uint32, repeated, tag = "2")]
    pub stacks: Vec<u32>,
    /// Its sample labels.
    #[prost(uint32, repeated, tag = "3")]
    pub label_sets: Vec<u32>,
    /// The second in which the memory was acquired, counted from 1. It is 0 for memory from before the recording.
    #[prost(uint32, repeated, tag = "4")]
    pub born: Vec<u32>,
    /// Bytes, or for `cpu` and `events` a count.
    #[prost(sint64, repeated, tag = "5")]
    pub values: Vec<i64>,
    /// Thousandths of a block or object, since a sample stands for a fraction.
    #[prost(sint64, repeated, tag = "6")]
    pub milli_objects: Vec<i64>,
    /// The samples behind the value.
    #[prost(sint64, repeated, tag = "7")]
    pub samples: Vec<i64>,
    /// The value's sampling variance.
    #[prost(double, repeated, tag = "8")]
    pub variances: Vec<f64>,
}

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
    /// Its payload.
    #[prost(message, repeated, tag = "8")]
    pub fields: Vec<Label>,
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

/// How far one process's numbers can be trusted. The counts are totals, so a later one replaces it.
#[derive(Clone, PartialEq, Message)]
pub struct Quality {
    /// The process.
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// Stacks taken.
    #[prost(uint64, tag = "2")]
    pub samples: u64,
    /// Events that the kernel side had no room for.
    #[prost(uint64, tag = "3")]
    pub lost_events: u64,
    /// Events that kept their bytes, but lost their stack.
    #[prost(uint64, tag = "4")]
    pub lost_stacks: u64,
    /// Stacks that do not reach their thread's first frame.
    #[prost(uint64, tag = "5")]
    pub truncated_stacks: u64,
    /// Sampled blocks that count in `malloc-total` only, because their free could not be watched for.
    #[prost(uint64, tag = "6")]
    pub untracked_blocks: u64,
    /// Events that the runtime or its reader dropped.
    #[prost(uint64, tag = "7")]
    pub lost_runtime_events: u64,
    /// Forked children, which were not followed.
    #[prost(uint64, tag = "8")]
    pub forks: u64,
    /// The time that the allocator probes cost the process.
    #[prost(uint64, tag = "9")]
    pub probe_cost: u64,
    /// Resident bytes that were inferred from faults, with no census after them.
    #[prost(uint64, tag = "10")]
    pub unchecked_resident: u64,
    /// Entries that did not fit one of memsampler's own tables.
    #[prost(uint64, tag = "11")]
    pub overflowed: u64,
    /// What the user was warned of.
    #[prost(string, repeated, tag = "12")]
    pub warnings: Vec<String>,
    /// Sampled blocks that turned out to be gone, though every free should have been seen.
    #[prost(uint64, tag = "13")]
    pub missed_frees: u64,
    /// Samples from bursts that were taken out of `malloc-live` as churn, with no free seen.
    #[prost(uint64, tag = "14")]
    pub dismissed_blocks: u64,
    /// Events that count in `events`, but came too fast for their payloads to be kept.
    #[prost(uint64, tag = "15")]
    pub unstored_events: u64,
}

/// The last chunk of a recording that was finished.
#[derive(Clone, PartialEq, Message)]
pub struct End {
    /// When.
    #[prost(uint64, tag = "1")]
    pub time: u64,
}
