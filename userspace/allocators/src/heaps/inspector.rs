//! The interface to an allocator's heap, and what a reading of it gives.

use memsampler_facts::AddrRange;
use memsampler_facts::heaps::{AllocatorState, Setting};
use memsampler_facts::ledger::MallocSettings;
use memsampler_process::{TargetMemory, TargetView};

/// Reads one allocator's data structures in one process. It may remember where they were between readings.
pub trait HeapInspector: Send + Sync {
    /// Reads the heap of each copy of this allocator that the process has. A copy that is there but has no memory yet
    /// gives a heap with no ranges and a default [`Usage`].
    fn read(&mut self, target: &TargetView<'_>) -> Vec<Heap>;

    /// Calls `visit` with the usable bytes of each block that the program holds, in any order, until it returns false.
    /// Blocks in the allocator's caches and its own structures are left out. It follows a [`Self::read`] that found a heap.
    fn blocks(&mut self, _target: &TargetView<'_>, _visit: &mut dyn FnMut(AddrRange) -> bool) -> BlockListing {
        BlockListing::default()
    }

    /// Prepares a new inspector for [`Self::block_state`] on the heap with this [`Heap::root`].
    fn select(&mut self, _memory: &dyn TargetMemory, _root: u64) {}

    /// The state of the block at `address`, which this allocator once returned for `size` bytes.
    ///
    /// The process runs meanwhile, and no race may make a live block [`BlockState::Freed`].
    fn block_state(&self, memory: &dyn TargetMemory, address: u64, size: u64) -> BlockState;

    /// The variables of `environment` that tune this allocator.
    fn environment_settings(&self, environment: &[(String, String)]) -> Vec<(String, String)>;
}

/// What an allocator holds in one process.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Heap {
    /// The allocator's name. An inspector leaves it empty, for the [`HeapReader`](super::HeapReader) to fill in.
    pub allocator: &'static str,
    /// What [`HeapInspector::select`] needs to find this heap again, such as the address of a structure, or 0.
    pub root: u64,
    /// The name of the file that holds the allocator, if that is known.
    pub file: String,
    /// The allocator's address space, sorted, disjoint and in whole pages: the brk heap, each arena heap with its
    /// `PROT_NONE` tail, and each separately mapped block.
    pub ranges: Vec<AddrRange>,
    /// The number of arenas, or 0 if they could not be listed.
    pub arenas: u32,
    /// The number of blocks that have a mapping of their own.
    pub mapped_blocks: u64,
    /// `None` if the allocator's own state could not be read.
    pub usage: Option<Usage>,
    /// The settings in force that decide which advice applies.
    pub settings: Vec<Setting>,
    /// The settings in force, if the allocator is glibc's.
    pub malloc_settings: Option<MallocSettings>,
}

impl Heap {
    /// Its numbers for the ledger, if they could be read.
    pub fn state(&self) -> Option<AllocatorState> {
        let usage = self.usage?;
        Some(AllocatorState {
            name: self.allocator.to_owned(),
            in_use: usage.in_use,
            cached: usage.cached,
            free_resident: usage.free_resident,
            trimmable: usage.trimmable.saturating_add(usage.kept_at_top).min(usage.free_resident),
            trimmable_at_top: usage.trimmable_at_top,
            arenas: self.arenas,
            settings: self.settings.clone(),
            file: self.file.clone(),
            metadata: usage.metadata,
        })
    }
}

/// How the heap is used, in bytes.
///
/// `in_use_resident`, `free_resident` and `unread` sum to the resident bytes of [`Heap::ranges`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// The bytes that the program holds, with the allocator's overhead for them.
    pub in_use: u64,
    /// The bytes that the allocator holds and could hand out.
    pub free: u64,
    /// The part of `in_use` that is in RAM.
    pub in_use_resident: u64,
    /// The part of `free` that is in RAM.
    pub free_resident: u64,
    /// The part of `free_resident` that the allocator would give back if it were asked to trim its heap.
    pub trimmable: u64,
    /// The whole resident pages at the free ends of its heaps, for an allocator that gives back only those unasked.
    pub trimmable_at_top: Option<u64>,
    /// The part of those that only a setting gives back, and that `trimmable` therefore leaves out.
    pub kept_at_top: u64,
    /// The part of `free` that is in the caches of threads or processors, if they were read.
    pub cached: Option<u64>,
    /// The part of `free_resident` that the allocator's own structures take, where they lie apart from the blocks.
    pub metadata: Option<u64>,
    /// Resident bytes that kept changing while they were read, or whose headers are swapped out or corrupt.
    pub unread: u64,
    /// Bytes of arenas, resident or not, that are in neither `in_use` nor `free`. Each is too low by at most this.
    pub unread_size: u64,
}

impl Usage {
    /// Adds the figures of another arena or heap.
    pub fn add(&mut self, other: Self) {
        for (sum, part) in [
            (&mut self.in_use, other.in_use),
            (&mut self.free, other.free),
            (&mut self.in_use_resident, other.in_use_resident),
            (&mut self.free_resident, other.free_resident),
            (&mut self.trimmable, other.trimmable),
            (&mut self.kept_at_top, other.kept_at_top),
            (&mut self.unread, other.unread),
            (&mut self.unread_size, other.unread_size),
        ] {
            *sum = sum.saturating_add(part);
        }
        for (sum, part) in [
            (&mut self.trimmable_at_top, other.trimmable_at_top),
            (&mut self.cached, other.cached),
            (&mut self.metadata, other.metadata),
        ] {
            *sum = sum.iter().copied().chain(part).reduce(u64::saturating_add);
        }
    }

    /// Makes the three resident figures sum to `resident`. Whatever is neither free nor unread is in use.
    pub(crate) fn split_resident(&mut self, resident: u64) {
        self.free_resident = self.free_resident.min(resident);
        self.trimmable = self.trimmable.min(self.free_resident);
        self.trimmable_at_top = self.trimmable_at_top.map(|bytes| bytes.min(self.free_resident));
        self.metadata = self.metadata.map(|bytes| bytes.min(self.free_resident));
        self.unread = self.unread.min(resident - self.free_resident);
        self.in_use_resident = resident - self.free_resident - self.unread;
    }
}

/// How well a heap's blocks could be listed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct BlockListing {
    /// Whether every cache was read, so that no block which the program has freed was listed, except by a race.
    pub knows_caches: bool,
    /// The parts of the heap whose blocks are missing. They may hold pointers to other blocks.
    pub unread: Vec<AddrRange>,
    /// The allocator's own structures outside its heap. Their pointers to blocks do not hold those blocks.
    pub metadata: Vec<AddrRange>,
}

/// What has become of a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockState {
    /// It is certainly gone.
    Freed,
    /// It looks in use. So does a freed block in one of the allocator's caches, or one whose address has been reused.
    MaybeLive,
    /// Its headers are swapped out, or the process is gone.
    Unknown,
}
