//! What memsampler knows about each allocator.
//!
//! Each allocator has a folder with its descriptor, an [`Allocator`], and nothing outside that folder names it. The rest
//! of the crate works for all of them: [`probes`] finds the functions to probe, and [`heaps`] reads a heap from outside.
//!
//! To add an allocator, declare its folder here and add its descriptor to [`ALLOCATORS`].

pub mod advice;
mod allocator;
pub mod heaps;
pub mod probes;
mod registry;
mod wrapping;

mod glibc;
mod jemalloc;
mod mimalloc;
mod musl;
mod tcmalloc;

pub use allocator::Allocator;
#[cfg(fuzzing)]
pub use jemalloc::heap::synthetic::fuzz as fuzz_jemalloc;
pub use mimalloc::{MimallocPage, MimallocPages};
pub use registry::ALLOCATORS;
pub use wrapping::{OwnNew, Wrapping};
#[cfg(any(test, fuzzing))]
pub use {mimalloc::fuzz as fuzz_mimalloc, musl::fuzz as fuzz_musl, tcmalloc::fuzz as fuzz_tcmalloc};
