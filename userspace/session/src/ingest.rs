//! The threads that turn what happens in the targets into inputs.

pub(crate) mod census_scheduler;
pub(crate) mod finalizer;
pub(crate) mod inbox;
pub(crate) mod input;
mod movement;
pub(crate) mod ring_reader;
pub(crate) mod stack_walker;
