//! The runtime's page heap, `mheap` in `runtime/mheap.go`, found by its shape.

use memsampler_disasm::Arch;
use memsampler_facts::AddrRange;
use memsampler_process::{CachedMemory, TargetMemory, TargetView};

use super::module::Variables;
use super::span::{Purpose, Span, SpanLayout};
use crate::api::words::{ResidentPart, is_address, sparse_words, words_at};

pub(super) const ARENA_BYTES: u64 = 64 << 20;
/// The page allocator starts with five slices of summaries, which have these capacities.
pub(super) const SUMMARY_CAPACITIES: [u64; 5] = [1 << 14, 1 << 17, 1 << 20, 1 << 23, 1 << 26];
/// After them come this many pointers to its bitmaps.
pub(super) const BITMAP_POINTERS: u64 = 8192;
/// The list of spans, and then that of arenas, each lie within this many words of what comes before.
const NEARBY_WORDS: u64 = 64;
/// Enough for 256 GiB in the smallest spans.
const MAX_SPANS: u64 = 32 << 20;
const MAX_ARENAS: u64 = 1 << 16;
const POINTERS_AT_ONCE: u64 = 1 << 16;

/// The addresses of the page heap's fields.
pub(super) struct PageHeap {
    /// The page allocator.
    pub summaries: u64,
    /// The slice of all span records. The sweep generation comes just before it.
    pub all_spans: u64,
    /// The slice of the arenas' numbers.
    pub all_arenas: u64,
    pub layout: SpanLayout,
}

/// A slice's header.
#[derive(Debug, Clone, Copy)]
pub(super) struct Slice {
    pub address: u64,
    pub length: u64,
    pub capacity: u64,
}

impl Slice {
    /// `None` unless the slice at `address` has from 1 to `limit` elements.
    pub fn read(memory: &dyn TargetMemory, address: u64, limit: u64) -> Option<Self> {
        Self::parse(&words_at::<3>(memory, address)?, limit)
    }

    pub fn parse(words: &[u64], limit: u64) -> Option<Self> {
        let &[address, length, capacity] = words else { return None };
        let is_sound = is_address(address) && (1..=limit.min(capacity)).contains(&length) && capacity <= 2 * limit;
        is_sound.then_some(Self { address, length, capacity })
    }

    /// Its elements, which are words. Those that cannot be read are 0.
    pub fn words(self, memory: &dyn TargetMemory) -> impl Iterator<Item = u64> {
        (0..self.length).step_by(POINTERS_AT_ONCE as usize).flat_map(move |first| {
            sparse_words(memory, self.address + 8 * first, (self.length - first).min(POINTERS_AT_ONCE))
        })
    }
}

impl PageHeap {
    pub fn find(memory: &dyn TargetMemory, sections: &[Variables]) -> Option<Self> {
        let has_shape = |words: &[u64]| words.iter().skip(2).step_by(3).eq(&SUMMARY_CAPACITIES);
        let mut windows = sections.iter().flat_map(|section| section.windows(3 * SUMMARY_CAPACITIES.len()));
        let (summaries, words) = windows.find(|(_, words)| has_shape(words))?;
        let after_bitmaps = summaries + 8 * (words.len() as u64 + BITMAP_POINTERS);
        let memory = &CachedMemory::new(memory, 4 << 20);
        let (all_spans, layout, span) = nearby(after_bitmaps).find_map(|address| {
            let (layout, span) = choose_layout(memory, Slice::read(memory, address, MAX_SPANS)?)?;
            Some((address, layout, span))
        })?;
        let holds_span = |&address: &u64| arenas_at(memory, address).any(|arena| arena.contains(&span.range.start));
        let all_arenas = nearby(all_spans + 24).find(holds_span)?;
        Some(Self { summaries, all_spans, all_arenas, layout })
    }

    /// The address space that is reserved for the heap.
    pub fn arenas(&self, memory: &dyn TargetMemory) -> Vec<AddrRange> {
        arenas_at(memory, self.all_arenas).collect()
    }

    /// The collections that have finished marking. Each adds 2 to the sweep generation.
    pub fn collections(&self, memory: &dyn TargetMemory) -> Option<u64> {
        Some(u64::from(memory.u32_at(self.all_spans - 8)? / 2))
    }

    pub fn span_list(&self, memory: &dyn TargetMemory) -> Option<Slice> {
        Slice::read(memory, self.all_spans, MAX_SPANS)
    }

    /// Calls `visit` with each span that is in use. Returns how many records could not be read.
    pub fn for_each_span(&self, target: &TargetView<'_>, mut visit: impl FnMut(Span)) -> Option<u64> {
        let memory = target.memory;
        let resident = ResidentPart(target);
        let list = self.span_list(memory)?;
        let records = CachedMemory::new(&resident, (1 << 20) + 1024 * list.length);
        let mut unread = 0;
        for address in list.words(memory) {
            match self.layout.read_whole(&records, address).or_else(|| self.layout.read(memory, address)) {
                Some(span) if span.purpose == Purpose::None => {}
                Some(span) => visit(span),
                None => unread += 1,
            }
            // A few records are in flux at any time. More mean that the list itself was replaced meanwhile.
            if unread > 16 + list.length / 100 {
                return None;
            }
        }
        Some(unread)
    }
}

fn nearby(start: u64) -> impl Iterator<Item = u64> {
    (0..NEARBY_WORDS).map(move |index| start + 8 * index)
}

/// The layout under which the oldest records make sense, and one of their spans.
fn choose_layout(memory: &dyn TargetMemory, list: Slice) -> Option<(SpanLayout, Span)> {
    let oldest = sparse_words(memory, list.address, list.length.min(64));
    SpanLayout::ALL.into_iter().find_map(|layout| {
        let spans: Vec<Span> = oldest.iter().filter_map(|&address| layout.read(memory, address)).collect();
        (10 * spans.len() >= 9 * oldest.len()).then_some(())?;
        Some((layout, spans.into_iter().find(|span| span.purpose == Purpose::Objects)?))
    })
}

fn arenas_at(memory: &dyn TargetMemory, slice: u64) -> impl Iterator<Item = AddrRange> {
    let numbers = Slice::read(memory, slice, MAX_ARENAS).into_iter().flat_map(|slice| slice.words(memory));
    let starts = numbers.filter_map(|number| number.checked_mul(ARENA_BYTES)?.checked_sub(arena_bias()));
    starts.filter(|&start| is_address(start)).map(|start| start..start + ARENA_BYTES)
}

/// What is added to an address to number its arena. On x86-64 the numbers start at the most negative address.
pub(super) fn arena_bias() -> u64 {
    if Arch::HOST == Arch::X86_64 { 1 << 47 } else { 0 }
}
