//! The ways into a running process's heap, whichever allocator it has.

use memsampler_facts::AddrRange;
use memsampler_process::{LiveMemory, Process, TargetView};

use super::inspector::{BlockListing, BlockState, Heap, HeapInspector};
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
    /// Reads the heap of the first allocator that is in use and has an inspector. Returns `None` if there is none.
    ///
    /// A page outside the resident runs is read only once `pagemap` shows that it has since arrived, so nothing is
    /// faulted in.
    pub fn read(&mut self, target: &TargetView<'_>) -> Option<Heap> {
        self.inspectors
            .iter_mut()
            .find_map(|(allocator, inspector)| Some(Heap { allocator, ..inspector.read(target)? }))
    }

    /// Lists the blocks of every heap that the last [`Self::read`] found. See [`HeapInspector::blocks`].
    pub fn blocks(&mut self, target: &TargetView<'_>, visit: &mut dyn FnMut(AddrRange) -> bool) -> Vec<BlockListing> {
        self.inspectors.iter_mut().map(|(_, inspector)| inspector.blocks(target, visit)).collect()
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
