//! The plain data that flows between the stages. Times are nanoseconds on `CLOCK_MONOTONIC`.

mod change;
mod code;
pub mod ledger;
mod managed;
pub mod own_frames;
mod range_map;
pub mod runtime;
pub mod spans;
mod stack;
pub mod text;
pub mod units;

pub use change::{Area, Change, Survey};
pub use range_map::RangeMap;
pub use stack::{FrameKind, FrameLink, StackCopy, Symbol};

/// A range of addresses.
pub type AddrRange = std::ops::Range<u64>;

/// Nanoseconds in a millisecond.
pub const MILLISECOND: u64 = 1_000_000;
/// Nanoseconds in a second.
pub const SECOND: u64 = 1000 * MILLISECOND;
