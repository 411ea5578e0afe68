//! Finds the allocators in a process's files, and the instructions at which to probe them.

pub(crate) mod binary;
mod code;
mod contents;
mod custom;
mod custom_search;
pub(crate) mod files;
pub(crate) mod signature;
pub(crate) mod standard;

pub use binary::Functions;
#[cfg(any(test, fuzzing))]
pub use contents::fuzz;
pub use contents::{Contents, Probe, Returns};
pub use custom::CustomFunction;
pub use files::{AllocatorFile, find_files, may_hold_allocator, may_load_another};
pub use signature::{EntryPoint, Kind, Signature};
