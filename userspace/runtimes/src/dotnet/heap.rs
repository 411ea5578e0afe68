//! Snapshots and dumps of the managed heap. The manual says what they do to the target.
//!
//! A [`Collector`] builds a snapshot from the events of a heap walk, whether they come from a trace or a live process.
//! The module `remote` makes a live runtime send them.

mod collector;
mod declarations;
mod error;
mod history;
mod remote;
#[cfg(test)]
mod tests;
mod types;
mod walk;

pub(super) use collector::Collector;
pub(super) use remote::open;
pub(crate) use types::Types;
