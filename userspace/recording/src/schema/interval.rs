//! The metrics, and how they change.

use prost::{Enumeration, Message};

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
    /// The number of objects that were not freed. This and the following come only from pprof files.
    ObjectsLive = 11,
    /// The number of objects that were allocated.
    ObjectsTotal = 12,
    /// Nanoseconds on the CPU.
    CpuTime = 13,
    /// Nanoseconds of anything else, such as waiting for a lock.
    Time = 14,
    /// Bytes of unknown meaning.
    Bytes = 15,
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
