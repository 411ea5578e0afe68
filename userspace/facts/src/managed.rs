//! What managed code does, with the stacks that the runtime takes.

use std::sync::Arc;

/// Where managed code was at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Callsite {
    /// The thread, as the process itself numbers it.
    pub thread: u32,
    /// Return addresses in managed code, leaf first.
    pub stack: Vec<u64>,
    /// Whether the runtime had room for every frame.
    pub is_whole: bool,
}

/// Objects of one type that one callsite allocated within a short time.
#[derive(Debug, Clone, PartialEq)]
pub struct Allocations {
    /// The time of the first allocation.
    pub since: u64,
    /// The time of the last allocation.
    pub time: u64,
    /// The thread and its stack.
    pub callsite: Callsite,
    /// The type's name, spelled as in source code.
    pub type_name: Arc<str>,
    /// `small`, `large` or `pinned`.
    pub heap: &'static str,
    /// The estimated bytes and objects.
    pub estimate: Estimate,
    /// The time and the share of each sample. It is empty if every object is reported.
    pub samples: Vec<(u64, Estimate)>,
}

/// The allocations that a group of samples is estimated to represent.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Estimate {
    /// Bytes.
    pub bytes: f64,
    /// Objects, or 0 if the runtime does not give their size.
    pub objects: f64,
    /// The number of samples.
    pub samples: u32,
    /// The sampling variance of `bytes`.
    pub variance: f64,
}

impl std::ops::AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.objects += other.objects;
        self.samples = self.samples.saturating_add(other.samples);
        self.variance += other.variance;
    }
}

/// One event of an `EventSource`.
#[derive(Debug, Clone, PartialEq)]
pub struct RaisedEvent {
    /// The time at which it was raised.
    pub time: u64,
    /// The thread and its stack.
    pub callsite: Callsite,
    /// The source's name.
    pub provider: String,
    /// The event's name.
    pub name: String,
    /// Its payload, in order.
    pub fields: Vec<(String, Value)>,
}

/// One field of a payload.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Value {
    /// A whole number.
    Number(i64),
    /// Anything else, written out.
    Text(String),
}

impl std::fmt::Display for Value {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(formatter),
            Self::Text(text) => text.fmt(formatter),
        }
    }
}
