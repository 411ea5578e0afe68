//! The last minutes of one process, from which self-contained recordings are cut, and the joining of those.
//!
//! In a window, the memory from before it is in a first interval with no birth. Metrics that have a level therefore sum
//! to a snapshot at its end, and those that only count hold the window's own share. The counts in its `Quality` are
//! those of the whole recording, since a loss affects every later level.

mod cut;
mod history;
mod join;
mod looks;
mod prune;
mod sums;

pub use history::{History, Mark};
pub use join::{Joiner, is_same_attach};
pub(crate) use sums::rows;
pub use sums::{Sums, merge};
