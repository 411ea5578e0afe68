//! What frames are called, and whose code they are.

mod names;
mod roles;

pub use names::*;
pub use roles::*;
