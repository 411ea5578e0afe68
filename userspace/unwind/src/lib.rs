//! Turns copied stacks into return addresses.
//!
//! Native code is unwound by its `.eh_frame`, so it needs no frame pointers. Code that a runtime compiled has no such
//! table. It is unwound by reading ahead to its epilogue, and failing that by frame pointer. Neither needs its name.

mod code;
mod epilogue;
mod file;
mod foreign;
mod image;
mod memory;
mod patchpoint;
mod preload;
mod walk;

pub use foreign::{Foreign, Onward, Position};
pub use image::{Format, Image};
pub use preload::Preloaded;
pub use walk::Unwinder;

/// One frame, not yet named.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct RawFrame {
    /// An address inside the instruction that was running: for a caller, inside its call.
    pub address: u64,
    /// The file that holds the code, numbered in the order of [`Unwinder::take_new_images`].
    pub image: Option<u32>,
}

/// The frames of one stack.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct RawStack {
    /// Leaf first.
    pub frames: Vec<RawFrame>,
    /// Whether the last frame is where the thread began.
    pub whole: bool,
}
