//! A pure fold from facts to bytes per stack. It does no I/O and reads no clock.
//!
//! Give a [`Model`] one process's changes in order of time, and take an interval from it now and then.

mod block_sizes;
mod candidates;
mod change_log;
mod deltas;
mod heap;
mod mappings;
mod model;
mod origin;
mod queue;
mod range_metric;
mod residency;
mod settings;

pub use block_sizes::{BlockSizes, Pileup, SizeHistory};
pub use heap::unwatched::BlockToCheck;
pub use model::Model;
pub use origin::{Origin, Source};
pub use queue::TimeQueue;
pub use settings::Settings;
