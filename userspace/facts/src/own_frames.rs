//! How to tell the frames of a runtime or an allocator from those of the program.

/// The frames that belong to a runtime or an allocator.
#[derive(Debug, Clone, Copy)]
pub struct OwnFrames {}
