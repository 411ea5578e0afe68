//! The ways into a running process's heap, whichever allocator it has.

use memsampler_facts::{AddrRange, Fingerprint};
use memsampler_process::{LiveMemory, Process, TargetMemory, TargetView};

use super::inspector::{BlockListing, BlockState, Heap, HeapInspector};
use crate::registry::{self, ALLOCATORS};

fn inspectors() -> impl Iterator<Item = (&'static str, Box<dyn HeapInspector>)> {
    ALLOCATORS.iter().filter_map(|allocator| Some((allocator.name(), allocator.heap_inspector()?)))
}

/// Reads one process's heaps again and again.
pub struct HeapReader {
    inspectors: Vec<NamedInspector>,
}

struct NamedInspector {
    allocator: &'static str,
    inspector: Box<dyn HeapInspector>,
    /// Whether its last reading found a heap.
    has_heap: bool,
}

impl Default for HeapReader {
    fn default() -> Self {
        let named = inspectors().map(|(allocator, inspector)| NamedInspector { allocator, inspector, has_heap: false });
        Self { inspectors: named.collect() }
    }
}

impl HeapReader {
    /// Reads every heap of every allocator that has an inspector, the C library's last.
    ///
    /// A page outside the resident runs is read only once `pagemap` shows that it has since arrived, so nothing is
    /// faulted in.
    pub fn read(&mut self, target: &TargetView<'_>) -> Vec<Heap> {
        let mut heaps = Vec::new();
        for NamedInspector { allocator, inspector, has_heap } in &mut self.inspectors {
            let found = inspector.read(target);
            *has_heap = !found.is_empty();
            heaps.extend(found.into_iter().map(|heap| Heap { allocator, ..heap }));
        }
        heaps
    }

    /// Lists the blocks of every heap that the last [`Self::read`] found, with one result for each allocator. See
    /// [`HeapInspector::blocks`].
    pub fn blocks(&mut self, target: &TargetView<'_>, visit: &mut dyn FnMut(AddrRange) -> bool) -> Vec<BlockListing> {
        let mut wants_more = true;
        let mut listings = Vec::new();
        for named in self.inspectors.iter_mut().filter(|named| named.has_heap) {
            if !wants_more {
                listings.push(BlockListing::default());
                continue;
            }
            listings.push(named.inspector.blocks(target, &mut |block| {
                wants_more = visit(block);
                wants_more
            }));
        }
        listings
    }
}

/// Tells one heap of a process from its others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeapId {
    allocator: &'static str,
    root: u64,
}

impl HeapId {
    /// That of a heap which a [`HeapReader`] gave.
    pub fn of(heap: &Heap) -> Self {
        Self { allocator: heap.allocator, root: heap.root }
    }
}

/// Checks whether blocks of one heap are still allocated, without faulting anything in. Open a new one after an exec.
pub struct BlockChecker {
    memory: LiveMemory,
    inspector: Box<dyn HeapInspector>,
}

impl BlockChecker {
    /// Returns `None` if the memory cannot be opened.
    pub fn open(process: &Process, heap: HeapId) -> Option<Self> {
        let memory = process.memory().ok()?;
        let mut inspector = registry::by_name(heap.allocator)?.heap_inspector()?;
        inspector.select(&memory, heap.root);
        Some(Self { memory, inspector })
    }

    /// The state of the block at `address`, which the allocator once returned for `size` bytes.
    pub fn state(&self, address: u64, size: u64) -> BlockState {
        self.inspector.block_state(&self.memory, address, size)
    }

    /// What the block at `address` looks like now.
    pub fn fingerprint(&self, address: u64) -> Fingerprint {
        self.memory.fingerprint(address)
    }
}

/// The environment variables that the process was started with and that tune an allocator.
pub fn environment_settings(process: &Process) -> Vec<(String, String)> {
    let environment = process.environment().unwrap_or_default();
    inspectors().flat_map(|(_, inspector)| inspector.environment_settings(&environment)).collect()
}
