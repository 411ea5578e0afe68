//! Recordings of one moment, and snapshots of the managed heap: now, or when conditions are met.

pub(crate) mod conditions;
mod dump;
mod explain;
mod moment;
mod plan;
mod take;
pub(crate) mod triggers;
pub(crate) mod worker;

pub use conditions::{Conditions, TriggerOptions};
pub use explain::explain;
pub use plan::MAX_BUFFER;
pub use take::{HeapOptions, take_heap_snapshot};
