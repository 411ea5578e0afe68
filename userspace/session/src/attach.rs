//! The one way into a target, and the way out again.

pub(crate) mod attachment;
pub(crate) mod job;
pub(crate) mod own_memory;
