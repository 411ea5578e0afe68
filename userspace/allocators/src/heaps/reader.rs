//! The ways into a running process's heap, whichever allocator it has.

use std::os::unix::fs::MetadataExt;

use memsampler_facts::AddrRange;
use memsampler_process::{LiveMemory, Mapping, Process, page_size};

use super::inspector::{BlockState, Heap, HeapInspector, HeapTarget};
use crate::registry::{self, ALLOCATORS};

fn inspectors() -> impl Iterator<Item = (&'static str, Box<dyn HeapInspector>)> {
    ALLOCATORS.iter().filter_map(|allocator| Some((allocator.name(), allocator.heap_inspector()?)))
}

/// Reads one process's heap again and again.
pub struct HeapReader {
    inspectors: Vec<(&'static str, Box<dyn HeapInspector>)>,
}

impl Default for HeapReader {
    fn default() -> Self {
        Self { inspectors: inspectors().collect() }
    }
}

impl HeapReader {
    /// Reads the heap of the first allocator that is in use and has an inspector. Returns `None` if there is no such
    /// allocator, or if the process's memory cannot be opened.
    ///
    /// `mappings` come from [`Process::smaps`]. `resident` holds the sorted, disjoint runs of pages that are in RAM.
    /// A page outside them is read only once `pagemap` shows that it has since arrived, so nothing is faulted in.
    pub fn read(&mut self, process: &Process, mappings: &[Mapping], resident: &[AddrRange]) -> Option<Heap> {
        let program_inode = std::fs::metadata(process.proc_path("exe")).map(|file| file.ino()).ok();
        let memory = process.memory().ok()?;
        let page_size = page_size();
        let running = Some(process);
        let target = HeapTarget { memory: &memory, mappings, resident, page_size, program_inode, running };
        self.inspectors
            .iter_mut()
            .find_map(|(allocator, inspector)| Some(Heap { allocator, ..inspector.read(&target)? }))
    }
}

/// Checks whether blocks of one process are still allocated, without faulting anything in. Open a new one after an exec.
pub struct BlockChecker {
    memory: LiveMemory,
    inspector: Box<dyn HeapInspector>,
}

impl BlockChecker {
    /// `allocator` is a [`Heap::allocator`]. Returns `None` if it has no inspector, or the memory cannot be opened.
    pub fn open(process: &Process, allocator: &str) -> Option<Self> {
        let inspector = registry::by_name(allocator)?.heap_inspector()?;
        Some(Self { memory: process.memory().ok()?, inspector })
    }

    /// The state of the block at `address`, which the allocator once returned for `size` bytes.
    pub fn state(&self, address: u64, size: u64) -> BlockState {
        self.inspector.block_state(&self.memory, address, size)
    }
}

/// The environment variables that the process was started with and that tune an allocator.
pub fn environment_settings(process: &Process) -> Vec<(String, String)> {
    let environment = process.environment().unwrap_or_default();
    inspectors().flat_map(|(_, inspector)| inspector.environment_settings(&environment)).collect()
}
