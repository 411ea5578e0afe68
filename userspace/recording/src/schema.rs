//! The messages in a recording. To keep files compatible, only add fields, and never change or reuse a tag or a number.
//!
//! Times are nanoseconds from the start of the recording. Modules, frames, stacks and label sets are numbered from 1 in
//! the order of their definition, and 0 is none.

mod definitions;
mod heap;
mod interval;
mod label;
mod profile;
mod quality;
mod timeline;

pub use definitions::*;
pub use heap::*;
pub use interval::*;
pub use label::*;
pub use memsampler_facts::FrameKind;
pub use memsampler_facts::contents::{Birth, Content, Contents, Root};
pub use memsampler_facts::heaps::{AllocatorState, GcState};
pub use memsampler_facts::ledger::{CgroupState, Holding, Ledger, MallocState, Owner};
pub use memsampler_facts::runtime::{Collection, FinalizerRun};
pub use profile::*;
use prost::Message;
pub use quality::*;
pub use timeline::*;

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
    /// Whether the moment that it holds comes from a core file, so that its pid may be gone.
    #[prost(bool, tag = "14")]
    pub is_from_core: bool,
    /// The start on `CLOCK_MONOTONIC`, which puts the recordings of a service's processes on one time axis.
    #[prost(uint64, tag = "40")]
    pub monotonic_start: u64,
    /// The folder of the cgroup whose processes were asked for, or nothing.
    #[prost(string, tag = "41")]
    pub cgroup: String,
    /// Whether its processes are those of an agent's folder, which need not belong together.
    #[prost(bool, tag = "42")]
    pub is_from_folder: bool,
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
    /// Its runtime, such as `.NET 8.0.15`, or nothing for a native program.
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
    /// The pid of its parent at the attach, or 0.
    #[prost(uint32, tag = "40")]
    pub parent: u32,
}

/// The last chunk of a recording that was finished.
#[derive(Clone, PartialEq, Message)]
pub struct End {
    /// The time from the start of the recording.
    #[prost(uint64, tag = "1")]
    pub time: u64,
}
