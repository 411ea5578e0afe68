//! Adds up a heap that is made of slabs.

use memsampler_facts::AddrRange;

use super::inspector::Usage;
use super::memory::Memory;
use super::ranges;
use super::slab::Slab;

/// The parts of a heap that are not free. Whatever else is in RAM is free, and can be given back.
pub(crate) struct Tally<'memory> {
    memory: &'memory Memory<'memory>,
    usage: Usage,
    /// The resident bytes that the allocator cannot give back.
    pinned: u64,
}

impl<'memory> Tally<'memory> {
    pub(crate) fn new(memory: &'memory Memory<'memory>) -> Self {
        Self { memory, usage: Usage::default(), pinned: 0 }
    }

    fn resident(&self, range: &AddrRange) -> u64 {
        self.memory.resident_bytes(std::slice::from_ref(range))
    }

    /// Adds a slab of which the program holds `held` blocks. They keep all of `extent` from being given back.
    pub(crate) fn add_slab(&mut self, extent: &AddrRange, slab: Slab, held: u64) {
        let held = held.min(slab.count.into());
        if held == 0 {
            return;
        }
        self.usage.in_use += held * slab.block_size;
        // Only the free lists tell which blocks are held, so each is taken to be as resident as the average.
        self.usage.in_use_resident += self.resident(&slab.range()) / u64::from(slab.count) * held;
        self.pinned += self.resident(extent);
    }

    /// Adds the allocator's own structures.
    pub(crate) fn add_metadata(&mut self, metadata: &[AddrRange]) {
        let resident = self.memory.resident_bytes(metadata);
        *self.usage.metadata.get_or_insert(0) += resident;
        self.pinned += resident;
    }

    /// Adds parts that could not be read.
    pub(crate) fn add_unread(&mut self, unread: &[AddrRange]) {
        let resident = self.memory.resident_bytes(unread);
        self.usage.unread += resident;
        self.usage.unread_size += ranges::total(unread);
        self.pinned += resident;
    }

    /// Takes out freed blocks that wait in a cache, and that their slabs count as held.
    pub(crate) fn subtract_cached(&mut self, bytes: u64) {
        self.usage.in_use = self.usage.in_use.saturating_sub(bytes);
        self.usage.in_use_resident = self.usage.in_use_resident.saturating_sub(bytes);
        self.usage.cached = Some(bytes);
    }

    /// The usage of the heap whose address space is `heap`.
    pub(crate) fn finish(self, heap: &[AddrRange]) -> Usage {
        let resident = self.memory.resident_bytes(heap);
        let mut usage = self.usage;
        usage.free_resident = resident.saturating_sub(usage.in_use_resident + usage.unread);
        usage.free = usage.free_resident.max(usage.cached.unwrap_or(0));
        usage.trimmable = resident.saturating_sub(self.pinned);
        usage.split_resident(resident);
        usage
    }
}
