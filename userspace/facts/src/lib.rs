//! The plain data that flows between the stages. Times are nanoseconds on `CLOCK_MONOTONIC`.

mod addr_range;
mod change;
mod code;
pub mod contents;
mod fingerprint;
pub mod frame_recipe;
pub mod heaps;
pub mod ledger;
mod managed;
pub mod own_frames;
mod range_map;
pub mod runtime;
pub mod spans;
mod stack;
pub mod text;
pub mod units;

pub use addr_range::AddrRange;
pub use change::{Area, Change, MemoryScan};
pub use fingerprint::Fingerprint;
pub use range_map::RangeMap;
pub use stack::{FrameKind, FrameLink, ScriptFrame, ScriptFrames, SecondStack, StackCopy, Symbol};
pub use units::{MILLISECOND, SECOND};
