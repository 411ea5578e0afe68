//! Recordings of one moment, and snapshots of the managed heap: now, or when conditions are met.

pub(crate) mod conditions;
mod core_file;
mod dump;
mod explain;
pub(crate) mod looks;
mod moment;
mod plan;
mod service;
mod take;
pub(crate) mod triggers;
pub(crate) mod worker;

pub use conditions::{Conditions, TriggerOptions};
pub use core_file::explain_core;
pub use explain::{Depth, ExplainOptions, explain};
pub use looks::SHORTEST_WITH_LOOKS;
pub use plan::MAX_BUFFER;
pub use service::explain_service;
pub use take::{HeapOptions, take_heap_snapshot};
