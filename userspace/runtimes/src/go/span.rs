//! A run of the heap's pages, `mspan` in `runtime/mheap.go`.

use memsampler_facts::AddrRange;
use memsampler_process::TargetMemory;

use crate::api::words::{is_address, words_at};

/// The runtime's page, whatever the kernel's is.
pub(super) const PAGE: u64 = 8192;
/// Larger objects have a span each.
pub(super) const LARGEST_SMALL_OBJECT: u64 = 32 << 10;
/// No span of several objects has more pages, or more objects.
const MAX_SMALL_PAGES: u64 = 16;
const MAX_SLOTS: u64 = 1024;
const RECORD_WORDS: usize = 20;

/// What a span's pages are for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The record is not in use.
    None,
    Objects,
    Stacks,
    /// The collector's work queues.
    Collector,
}

#[derive(Debug, Clone)]
pub(super) struct Span {
    /// The address of the record.
    pub record: u64,
    pub purpose: Purpose,
    pub range: AddrRange,
    pub slot_size: u64,
    pub slots: u64,
    pub used_slots: u64,
    /// The slots below this one are in use, whatever their bits say.
    pub free_index: u64,
    /// The addresses of two bitmaps: of the slots in use at the last sweep, and of those that are marked.
    pub used_bits: u64,
    pub mark_bits: u64,
    pub has_pointers: bool,
    /// The first of the records that are attached to its objects, or 0.
    pub specials: u64,
    /// The type of its only object, or 0.
    pub large_type: u64,
}

/// Where a release keeps the fields that have moved. Positions are in words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct SpanLayout {
    /// From Go 1.22 on, slots are counted in 16 bits, and larger objects with pointers know their type.
    pub has_types: bool,
    used_bits: usize,
    /// The word with the count of used slots, the class and the state. The slots' size follows it.
    state: usize,
}

impl SpanLayout {
    /// Those of Go 1.22 and later, of 1.21, and of earlier releases.
    pub const ALL: [Self; 3] = [
        Self { has_types: true, used_bits: 8, state: 12 },
        Self { has_types: false, used_bits: 9, state: 13 },
        Self { has_types: false, used_bits: 9, state: 12 },
    ];

    /// `None` if the record at `address` contradicts itself, as it may while the runtime fills it in.
    pub fn read(self, memory: &dyn TargetMemory, address: u64) -> Option<Span> {
        // The runtime lists records before it writes to them, so their pages may be untouched.
        let mut bytes = [[0; 8]; RECORD_WORDS];
        (is_address(address) && memory.read_sparse(address, bytes.as_flattened_mut()) == 0).then_some(())?;
        self.parse(address, bytes.map(u64::from_ne_bytes))
    }

    /// As [`Self::read`], for a `memory` in which a page may be missing though it has been written to.
    pub fn read_whole(self, memory: &dyn TargetMemory, address: u64) -> Option<Span> {
        self.parse(address, words_at(memory, address)?)
    }

    fn parse(self, address: u64, words: [u64; RECORD_WORDS]) -> Option<Span> {
        let [_, _, class, state, ..] = words[self.state].to_le_bytes();
        let slot_size = words[self.state + 1];
        let purpose = match state {
            0 => Purpose::None,
            1 => Purpose::Objects,
            2 if slot_size != 0 => Purpose::Stacks,
            2 => Purpose::Collector,
            _ => return None,
        };
        let (free_index, slots) =
            if self.has_types { (words[6] & 0xffff, words[6] >> 16 & 0xffff) } else { (words[6], words[7]) };
        let is_large = class >> 1 == 0;
        let span = Span {
            record: address,
            purpose,
            range: words[3]..words[3].checked_add(words[4].checked_mul(PAGE)?)?,
            slot_size,
            slots,
            used_slots: words[self.state] & 0xffff,
            free_index,
            used_bits: words[self.used_bits],
            mark_bits: words[self.used_bits + 1],
            has_pointers: class & 1 == 0,
            specials: words[self.state + 4],
            large_type: if self.has_types && is_large { words[19] } else { 0 },
        };
        span.is_consistent().then_some(span)
    }
}

impl Span {
    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// The bytes of its objects, live and dead.
    pub fn used(&self) -> u64 {
        self.used_slots * self.slot_size
    }

    /// The numbers of the slots that hold objects. Until the span is swept, those of dead objects are among them.
    pub fn slots_in_use(&self, memory: &dyn TargetMemory) -> Option<Vec<u64>> {
        let mut bits = [0; MAX_SLOTS as usize / 8];
        if self.free_index < self.slots {
            // A bitmap that has never been written to may be on an untouched page.
            (memory.read_sparse(self.used_bits, &mut bits[..self.slots.div_ceil(8) as usize]) == 0).then_some(())?;
        }
        let is_used = |&slot: &u64| slot < self.free_index || bits[slot as usize / 8] >> (slot % 8) & 1 == 1;
        Some((0..self.slots).filter(is_used).collect())
    }

    fn is_consistent(&self) -> bool {
        let has_pages = is_address(self.range.start)
            && is_address(self.range.end)
            && self.range.start.is_multiple_of(PAGE)
            && !self.range.is_empty();
        match self.purpose {
            Purpose::None => true,
            Purpose::Stacks | Purpose::Collector => has_pages,
            Purpose::Objects => has_pages && self.has_fitting_slots() && is_address(self.used_bits),
        }
    }

    fn has_fitting_slots(&self) -> bool {
        let is_small = self.size() <= MAX_SMALL_PAGES * PAGE && self.slots <= MAX_SLOTS;
        let filled = self.slots.saturating_mul(self.slot_size);
        (self.slots == 1 || is_small)
            && (self.size() / 2..=self.size()).contains(&filled)
            && self.slot_size.is_multiple_of(8)
            && self.used_slots.max(self.free_index) <= self.slots
    }
}
