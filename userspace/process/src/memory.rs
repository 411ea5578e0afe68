//! The one way to read a target's memory.
//!
//! A plain read of `/proc/PID/mem` handles a page fault on the target's behalf. The target then pays for page tables,
//! for a page that comes back from swap, or for a page of a file, and its cgroup may have no room for them.

mod cached;
mod fake;
mod live;
mod mapped_files;
mod pagemap;
mod reader;
#[cfg(test)]
mod tests;
mod tmpfs;
mod writer;

pub use cached::CachedMemory;
pub use fake::FakeMemory;
pub use live::LiveMemory;
pub use pagemap::PagemapEntry;
pub use reader::{Page, TargetMemory};
pub use writer::MemoryWriter;
