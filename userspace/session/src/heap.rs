//! Snapshots of the managed heap, now or when conditions are met.

mod chunk;
mod conditions;
mod dump;
mod plan;
mod take;
mod triggers;
mod worker;

pub use chunk::chunk;
pub use conditions::Conditions;
pub use memsampler_runtimes::heap::{Control, Snapshot};
pub use plan::MAX_BUFFER;
pub use take::{Request, take};
pub use triggers::{Outcome, TriggerOptions, Triggers};
