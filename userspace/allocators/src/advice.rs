//! What to do about memory that an allocator keeps, in that allocator's words.

use memsampler_facts::heaps::AllocatorState;

/// The remedy for free memory that shares its pages with live blocks, which no allocator can give back.
pub(crate) const FRAGMENTED: &str = "The free memory shares its pages with live blocks, so no trim returns it. Copy the \
                                     long-lived blocks together after a peak, or lower the peak itself.";

/// What the choice of a remedy depends on.
#[derive(Debug, Clone, Copy)]
pub struct Situation<'a> {
    /// The allocator's own numbers and settings.
    pub heap: &'a AllocatorState,
    /// How the program's runtime calls `malloc_trim`, if it has a way of its own.
    pub trim: Option<&'static str>,
    /// The program's name.
    pub program: &'a str,
}

impl Situation<'_> {
    /// Whether `bytes` are enough of the free memory for their remedy to be worth trying.
    pub(crate) fn is_much(&self, bytes: u64) -> bool {
        bytes >= self.heap.free_resident.saturating_sub(self.heap.metadata.unwrap_or(0)) / 3
    }

    /// `remedy` if giving back whole free pages would help, and else the words on fragments.
    pub(crate) fn if_trimmable(&self, remedy: &'static str) -> String {
        if self.is_much(self.heap.trimmable) { remedy } else { FRAGMENTED }.to_owned()
    }
}
