//! The eBPF programs, their probes and their budget.
//!
//! One [`Capture`] holds the programs and the ring. [`Capture::follow`] adds a process, and a [`Reader`] turns the ring's
//! records into [`Event`]s. Nothing is pinned, so every probe ends with memsampler, however that ends.

mod allocator_probes;
mod births;
mod budget;
mod calibrate;
mod capacity;
mod decode;
mod emulated;
mod follow;
mod governor;
mod hooks;
mod host;
mod inherited;
mod kernel;
mod overhead;
mod perf;
mod probes;
mod programs;
mod ring_pages;
mod seccomp;
mod shim_keeper;
mod sites;
mod slot;
mod thread_reader;
mod wire;

pub use births::{Birth, Births, Unwatched};
pub use calibrate::TrapCosts;
pub use capacity::Capacity;
pub use decode::{Caller, Event, EventKind};
pub use follow::{FollowOptions, Followed, Losses, MallocMode};
pub use governor::{Coverage, Hook, Notice};
pub use host::{check_allocator, check_btf, check_privileges, check_target, kernel_version};
pub use memsampler_allocators::CustomFunction;
pub use programs::{Capture, Reader};
pub use shim_keeper::LibraryLoader;
pub use sites::allocators_of;
pub use thread_reader::{ThreadReader, ThreadState};
