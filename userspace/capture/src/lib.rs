//! The eBPF programs, their probes and their budget.
//!
//! One [`Capture`] holds the programs and the ring. [`Capture::follow`] adds a process, and a [`Reader`] turns the ring's
//! records into [`Event`]s. Nothing is pinned, so every probe ends with memsampler, however that ends.

mod aim;
mod allocator_probes;
mod budget;
mod calibrate;
mod capacity;
mod capture;
mod control_thread;
mod decode;
mod descendants;
mod emulated;
mod follow;
mod frame_recipes;
mod hooks;
mod host;
mod inherited;
mod kernel;
mod notice;
mod overhead;
mod perf;
mod probes;
mod process_events;
mod programs;
mod reader;
mod ring_pages;
mod runtime_state;
mod seccomp;
mod shim_budget;
mod shim_controller;
mod sites;
mod stack_walks;
mod target_entry;
mod thread_reader;
mod watchpoint;
mod wire;

pub use aim::{Aim, Effort};
pub use capacity::Capacity;
pub use capture::Capture;
pub use decode::{Caller, Event, EventKind};
pub use descendants::Unwatched;
pub use follow::{FollowOptions, Followed, Losses, MallocMode};
pub use host::{check_btf, check_privileges, check_target};
pub use kernel::kernel_version;
pub use memsampler_allocators::probes::CustomFunction;
pub use notice::{Coverage, Hook, Notice};
pub use probes::TrapCosts;
pub use process_events::{ProcessEvent, ProcessEventReader};
pub use reader::Reader;
pub use shim_controller::LibraryLoader;
pub use sites::{allocators_of, check_allocator};
pub use stack_walks::FindStackWalks;
pub use thread_reader::{ThreadReader, ThreadState};
pub use watchpoint::Watchpoint;
