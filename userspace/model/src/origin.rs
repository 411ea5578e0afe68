//! The stacks to which memory is charged.

/// The stack and the sample labels that memory is charged to, by their numbers in the recording.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Origin {
    /// The stack.
    pub stack: u32,
    /// The label set.
    pub labels: u32,
}

/// What is known of who acquired some memory that a census found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    /// It is older than the recording.
    BeforeAttach,
    /// The kernel mapped it, as it does at exec and when a stack grows, or its event was lost.
    Unseen,
    /// None of the faults that brought it in was sampled.
    Unsampled,
    /// This origin touched it, and lacks only the labels that come from the area.
    TouchedBy(Origin),
}
