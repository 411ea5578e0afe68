//! Reads allocators' heaps from outside, without stopping the process.
//!
//! A census uses [`HeapReader`], and a session uses [`BlockChecker`] and [`environment_settings`]. Each of them goes
//! through the [`HeapInspector`] of an allocator's descriptor.

pub(crate) mod copy;
pub(crate) mod inspector;
mod inventory;
#[cfg(any(test, fuzzing))]
pub(crate) mod made_up;
pub(crate) mod memory;
mod overlap;
pub(crate) mod ranges;
mod reader;
pub(crate) mod slab;
pub(crate) mod tally;
pub(crate) mod variables;
pub(crate) mod window;

pub use inspector::{BlockListing, BlockState, Heap, HeapInspector, Usage};
pub use inventory::{Inventory, UnreadAllocators};
pub use overlap::remove_overlaps;
pub use reader::{BlockChecker, HeapId, HeapReader, environment_settings};
