//! The result of unwinding a stack.

/// One frame, not yet named.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct RawFrame {
    /// An address inside the instruction that was running: for a caller, inside its call.
    pub address: u64,
    /// The file that holds the code, numbered in the order of [`crate::Unwinder::take_new_images`].
    pub image: Option<u32>,
}

/// The frames of one stack.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct RawStack {
    /// Leaf first.
    pub frames: Vec<RawFrame>,
    /// Whether the last frame is where the thread began.
    pub whole: bool,
}
