//! Turns copied stacks into return addresses.
//!
//! Native code is unwound by its `.eh_frame`, so it needs no frame pointers. Code that a runtime compiled has no such
//! table. It is unwound by reading ahead to its epilogue, and failing that by frame pointer. Neither needs its name.

mod code_map;
mod epilogue;
mod file;
mod image;
mod memory;
mod osr;
mod preload;
mod stack;
mod stepper;
mod walk;

pub use image::{Format, Image};
pub use memory::read as stack_word;
pub use osr::{IsOsrCall, OSR_CALL_BYTES};
pub use preload::Preloaded;
pub use stack::{RawFrame, RawStack};
pub use stepper::{FrameStepper, Position, StepOutcome};
pub use walk::Unwinder;
