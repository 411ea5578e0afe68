//! Looks into all of a target's heaps from outside: what they hold, who holds it, and what is lost.
//!
//! [`look`] makes one graph of every runtime's objects and every allocator's blocks, searches it from named roots, and
//! sums it by type and path. `docs/internals/contents.md` describes the method.

mod classes;
mod collector;
mod counters;
mod early_globals;
mod gather;
mod holders;
mod kernel;
mod layout;
mod look;
mod lost;
mod modules;
mod names;
mod ownership;
mod possible_pointers;
mod ranges;
mod request;
mod rows;
mod scan;
mod stacks;
mod texture;
mod unreached;
mod window;

pub use look::{Look, look, look_at_process};
pub use request::{Progress, ReadRegisters, Request, Thread};
