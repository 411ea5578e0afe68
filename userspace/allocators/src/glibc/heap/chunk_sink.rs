//! Where a walk of an arena, or of its fastbins, reports what it finds.

use memsampler_facts::AddrRange;

use crate::heaps::memory::Memory;

pub(super) trait ChunkSink {
    fn add_free(&mut self, chunk: AddrRange);

    /// Takes a stretch whose headers are corrupt, swapped out or kept changing.
    fn add_unread(&mut self, memory: &Memory, range: AddrRange);

    /// Takes a chunk that is in no bin. A walk that goes back reports some chunks again.
    fn add_used(&mut self, _chunk: AddrRange) {}

    /// Takes a stretch that the program got with its own `sbrk`.
    fn add_foreign(&mut self, _range: AddrRange) {}
}
