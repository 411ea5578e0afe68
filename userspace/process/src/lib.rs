//! A safe handle on an untrusted process.
//!
//! memsampler is root, and the target controls its own files, environment and memory. Every other crate reaches the
//! target through [`Process`], which survives pid reuse, keeps paths inside the target's root and bounds each read.

mod binary;
mod cgroup;
mod clock;
mod core_file;
mod destination;
mod fd;
mod features;
mod files;
mod find;
mod handle;
mod headroom;
mod host;
pub mod isolation;
mod keyed;
mod listing;
mod local_copy;
mod lock;
mod mapping_cache;
mod maps;
mod memory;
mod oom;
mod private_folder;
mod process_table;
mod program;
mod service;
mod sockets;
mod stats;
mod view;

pub use binary::Binary;
pub use cgroup::Cgroup;
pub use clock::{now, own_cpu_time, thread_cpu_time};
pub use core_file::{Core, CoreError, CoreThread};
pub use destination::{Destination, chown_to_sudo_user};
pub use fd::fd_path;
pub use features::is_disabled;
pub use find::{FindError, find, find_cgroup, find_service};
pub use handle::Process;
pub use headroom::{Headroom, Limit};
pub use host::{machine_memory, meminfo, page_size, raise_priority};
pub use keyed::keyed_number;
pub use listing::{cgroup_folder, list_pids};
pub use lock::lock;
pub use maps::{FileId, Mapping, MappingUsage};
pub use memory::{CachedMemory, FakeMemory, LiveMemory, MemoryWriter, Page, PagemapEntry, TargetMemory};
pub use oom::OomCounter;
pub use private_folder::open_or_create_folder;
pub use procfs_core::Meminfo;
pub use procfs_core::process::{Io, Stat};
pub use program::AddressSpace;
pub use service::{Scope, Service};
pub use stats::{Resident, Status};
pub use view::{FileSource, NoFiles, TargetView};
