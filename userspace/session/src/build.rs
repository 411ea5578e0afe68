//! Folds the inputs of one process into its recording. Nothing here acts on the target: it sends a request instead.

pub(crate) mod builder;
mod callsites;
mod contents;
mod heap_chunk;
pub(crate) mod import;
pub(crate) mod native_frames;
mod origins;
pub(crate) mod pipeline;
mod runtime_facts;
pub(crate) mod runtime_stacks;
pub(crate) mod sizes;
mod spans;
mod stack_walks;
mod thread_names;
