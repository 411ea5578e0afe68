//! What to do about each kind of finding, in the words of one runtime.

/// A runtime's advice.
#[derive(Debug, Clone, Copy)]
pub struct Advice {}
