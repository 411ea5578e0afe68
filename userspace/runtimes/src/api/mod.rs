//! What a runtime's folder provides, and what it is given. No module here names a runtime in its code.
//!
//! Start at [`descriptor::Runtime`]. Each of its slots has a module of the same name.

pub mod advice;
pub(crate) mod clock;
pub(crate) mod code_cache;
pub(crate) mod connections;
pub(crate) mod control;
pub(crate) mod cursor;
pub mod descriptor;
pub(crate) mod detection;
pub(crate) mod elf;
pub(crate) mod environment;
pub(crate) mod frame_numbers;
pub(crate) mod frames;
pub mod heap;
#[cfg(any(test, fuzzing))]
pub(crate) mod made_up;
pub(crate) mod names;
pub mod options;
pub(crate) mod poller;
pub(crate) mod queue;
pub mod resident_memory;
pub(crate) mod search;
pub(crate) mod socket;
pub mod trace;
pub(crate) mod words;
