//! What to do about memory that an allocator keeps, in that allocator's words.

/// An allocator's advice.
#[derive(Debug, Clone, Copy)]
pub struct Advice {}
