//! Reads what it can of the heap in a core file that lacks glibc's own variables: one that is truncated, or one that
//! createdump wrote without `--full`.
//!
//! The brk heap and the threads' heaps are then found by their places, and read by their chunks' headers alone. Chunks
//! in fastbins count as used.

use memsampler_facts::AddrRange;
use memsampler_process::Mapping;

use super::chunk::{ALIGNMENT, HEADER, Header};
use super::listing::BORROWED;
use super::{mapped, thread_cache, walk};
use crate::heaps::inspector::{BlockListing, Heap, Usage};
use crate::heaps::memory::{Memory, may_be_heap};
use crate::heaps::ranges;
use crate::heaps::window::Window;

/// `HEAP_MAX_SIZE`, which is also the alignment of a thread's heap.
const HEAP_RESERVATION: u64 = 64 << 20;
/// The sizes of `heap_info` before and from 2.35. An arena follows that of its first heap.
const HEAP_HEADERS: [u64; 2] = [32, 48];
/// Before the first chunk lies an arena, or a static program's thread-local storage.
const MAX_PREAMBLE: u64 = 4096;

/// Whether the core lacks the memory in which glibc's variables would be.
pub(super) fn lacks_globals(memory: &Memory, data_mappings: &[&Mapping]) -> bool {
    let is_incomplete = |mapping: &&Mapping| {
        mapping.usage.resident < mapping.size()
            && [mapping.start, mapping.end - 1].into_iter().any(|address| memory.is_swapped_out(address))
    };
    data_mappings.iter().any(is_incomplete) || memory.mappings.iter().all(Mapping::is_anonymous)
}

/// The heaps that were found.
#[derive(Debug)]
pub(super) struct Salvage {
    /// For each, the addresses from its first chunk to its end.
    rows: Vec<AddrRange>,
    arenas: Vec<AddrRange>,
    mapped: mapped::Blocks,
}

impl Salvage {
    /// Gives `None` if no heap is glibc's.
    pub(super) fn find(memory: &Memory) -> Option<Self> {
        let brk = memory.mappings.iter().filter(|mapping| mapping.name == "[heap]" && mapping.writable);
        let mut places = ranges::merged(brk.map(|mapping| mapping.start..mapping.end).collect());
        let mut owned = places.clone();
        for heap in memory.mappings.iter().filter_map(|mapping| thread_heap(memory, mapping)) {
            owned.push(heap.start..heap.start + HEAP_RESERVATION);
            places.push(heap);
        }
        let found = places.into_iter().zip(owned).filter_map(|(place, owned)| Some((row_in(memory, place)?, owned)));
        let (rows, arenas): (Vec<_>, Vec<_>) = found.unzip();
        let arenas = ranges::merged(arenas);
        (!rows.is_empty()).then(|| Self { mapped: mapped::find_uncounted(memory, &arenas), rows, arenas })
    }

    pub(super) fn heap(&self, memory: &Memory) -> Heap {
        let mut usage = Usage { in_use: ranges::total(&self.mapped.ranges), ..Usage::default() };
        for row in &self.rows {
            let mut chunks = Chunks::new(memory, row);
            for (chunk, is_free) in chunks.by_ref() {
                if is_free {
                    usage.free += ranges::length(&chunk);
                    usage.free_resident += memory.resident_bytes(&[chunk]);
                } else {
                    usage.in_use += ranges::length(&chunk);
                }
            }
            usage.unread_size += ranges::length(&chunks.rest);
            usage.unread += memory.resident_bytes(&[chunks.rest]);
        }
        let ranges = ranges::merged([&self.arenas[..], &self.mapped.ranges].concat());
        usage.in_use_resident = memory.resident_bytes(&ranges).saturating_sub(usage.free_resident + usage.unread);
        Heap { ranges, mapped_blocks: self.mapped.ranges.len() as u64, usage: Some(usage), ..Heap::default() }
    }

    pub(super) fn blocks(&self, memory: &Memory, visit: &mut dyn FnMut(AddrRange) -> bool) -> BlockListing {
        let is_used = |(chunk, is_free): (AddrRange, bool)| (!is_free).then_some(chunk);
        let mut cached = Vec::new();
        let used = self.rows.iter().flat_map(|row| Chunks::new(memory, row)).filter_map(is_used);
        let cache_sized: Vec<_> =
            used.filter(|chunk| thread_cache::CHUNK_SIZES.contains(&ranges::length(chunk))).collect();
        thread_cache::find(memory, &cache_sized, &mut cached);
        cached.sort_unstable();

        let mut wants_more =
            self.mapped.ranges.iter().zip(&self.mapped.pointers).all(|(range, &at)| visit(at..range.end));
        let mut unread = Vec::new();
        for row in &self.rows {
            let mut chunks = Chunks::new(memory, row);
            let mut held =
                chunks.by_ref().filter_map(is_used).filter(|chunk| cached.binary_search(&chunk.start).is_err());
            wants_more = wants_more && held.all(|chunk| visit(chunk.start + HEADER..chunk.end + BORROWED));
            unread.push(chunks.rest);
        }
        BlockListing { knows_caches: false, unread: ranges::merged(unread), metadata: Vec::new() }
    }
}

/// The part in use of the thread's heap that `mapping` begins with.
fn thread_heap(memory: &Memory, mapping: &Mapping) -> Option<AddrRange> {
    (may_be_heap(mapping) && mapping.writable && mapping.start.is_multiple_of(HEAP_RESERVATION)).then_some(())?;
    let [arena, previous, size] = memory.words(mapping.start)?;
    let is_sound = HEAP_HEADERS.contains(&(arena % HEAP_RESERVATION))
        && previous.is_multiple_of(HEAP_RESERVATION)
        && size.is_multiple_of(memory.page_size)
        && size <= mapping.size().min(HEAP_RESERVATION);
    is_sound.then(|| mapping.start..mapping.start + size)
}

fn row_in(memory: &Memory, place: AddrRange) -> Option<AddrRange> {
    let mut window = Window::new(memory);
    let mut starts = (place.start..place.end.min(place.start + MAX_PREAMBLE)).step_by(ALIGNMENT as usize);
    let start = starts.find(|&at| {
        let header = window.pair(at).map(Header::new).filter(|header| header.is_in_arena() && !header.follows_free());
        header.is_some_and(|header| walk::is_row(&mut window, at, header, place.end))
    })?;
    Some(start..place.end)
}

/// Each chunk of a row and whether it is free, up to the first whose header or whose successor's cannot be read.
struct Chunks<'memory> {
    window: Window<'memory>,
    rest: AddrRange,
}

impl<'memory> Chunks<'memory> {
    fn new(memory: &'memory Memory<'memory>, row: &AddrRange) -> Self {
        Self { window: Window::new(memory), rest: row.clone() }
    }
}

impl Iterator for Chunks<'_> {
    type Item = (AddrRange, bool);

    fn next(&mut self) -> Option<Self::Item> {
        let start = Some(self.rest.start).filter(|_| !self.rest.is_empty())?;
        let header = self.window.pair(start).map(Header::new).filter(|header| header.is_in_arena())?;
        let end = Some(start + header.size()).filter(|&end| end <= self.rest.end)?;
        // The last chunk is the top.
        let is_free = end == self.rest.end || Header::new(self.window.pair(end)?).follows_free();
        self.rest.start = end;
        Some((start..end, is_free))
    }
}

#[cfg(test)]
mod tests {
    use memsampler_process::{FakeMemory, TargetView};
    use proptest::prelude::*;

    use super::*;

    const BRK: AddrRange = 0x10_0000..0x10_4000;
    const CHUNK: u64 = 128;
    /// The place of the one chunk that is free.
    const FREE: u64 = 40;
    const CHUNKS: u64 = 100;

    /// The usage and the blocks of a brk heap of which the words in `damage` are overwritten.
    fn salvaged(damage: &[(u64, u64)], cut_off: AddrRange) -> Option<(Usage, Vec<AddrRange>)> {
        let mut fake = FakeMemory::default();
        fake.write(BRK.start, &[0; 0x4000]);
        for index in 0..=CHUNKS {
            let size = if index == CHUNKS { ranges::length(&BRK) - CHUNKS * CHUNK } else { CHUNK };
            let header = [CHUNK, size | u64::from(index != FREE + 1)];
            fake.write(BRK.start + index * CHUNK, header.map(u64::to_ne_bytes).as_flattened());
        }
        damage.iter().for_each(|&(word, value)| fake.write(BRK.start + 8 * word, &value.to_ne_bytes()));
        fake.swap_out(cut_off.clone());
        let name = "[heap]".to_owned();
        let mappings = [Mapping { start: BRK.start, end: BRK.end, writable: true, name, ..Mapping::default() }];
        let resident = ranges::without(&[BRK], &[cut_off]);
        let memory = Memory::new(&TargetView::of_fake(&fake, &mappings, &resident));
        let salvage = Salvage::find(&memory)?;
        let mut blocks = Vec::new();
        salvage.blocks(&memory, &mut |block| {
            blocks.push(block);
            true
        });
        Some((salvage.heap(&memory).usage?, blocks))
    }

    #[test]
    fn tells_used_chunks_from_free_ones_up_to_the_cut() {
        let (usage, blocks) = salvaged(&[], 0..0).unwrap();
        assert_eq!((usage.in_use, usage.unread_size, blocks.len()), (99 * CHUNK, 0, 99));
        // Only the header that is cut off would say whether the chunk before it is free.
        let (usage, blocks) = salvaged(&[], BRK.start + 0x2000..BRK.end).unwrap();
        assert_eq!((usage.free, usage.unread_size, blocks.len()), (CHUNK, 0x2000 + CHUNK, 62));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_heap_gives_blocks_within_it(
            damage in prop::collection::vec((0..=CHUNKS, prop_oneof![0..0x5000u64, any::<u64>()]), 1..4),
        ) {
            let sizes: Vec<_> = damage.into_iter().map(|(chunk, size)| (chunk * CHUNK / 8 + 1, size)).collect();
            if let Some((usage, blocks)) = salvaged(&sizes, 0..0) {
                prop_assert!(usage.in_use + usage.free + usage.unread_size <= ranges::length(&BRK));
                prop_assert!(blocks.iter().all(|block| BRK.start < block.start && block.end <= BRK.end));
            }
        }
    }
}
