//! Reads V8's heaps from outside: that of the main thread, and that of each worker.
//!
//! V8 keeps no list of its isolates. But each page is aligned and has a header that names its heap and its space, so
//! a scan for pages finds them all. The layout of objects comes from the constants that V8 exports for debuggers.

mod classes;
mod copy;
mod handles;
mod hubs;
mod inspector;
mod isolate;
mod outer_roots;
mod pages;
mod parser;
mod release;
mod spaces;
mod state;
mod survey;
#[cfg(any(test, fuzzing))]
mod synthetic;
mod types;
mod walk;

pub(super) use inspector::V8Heap;
#[cfg(fuzzing)]
pub use synthetic::fuzz;
