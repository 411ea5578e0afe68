//! Tests on a made-up process, for what no test host can be relied on to have: other layouts, other page sizes, swap
//! and corruption.

use memsampler_facts::AddrRange;
use memsampler_process::{FakeMemory, FileId, Mapping, TargetMemory, TargetView};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Inspector;
use super::arena::{Arena, LAST_BIN, Layout, UNSORTED_BIN};
use crate::heaps::inspector::{BlockListing, Heap, HeapInspector};
use crate::heaps::ranges;

const DATA: AddrRange = 0x10_0000..0x11_0000;
const BRK: AddrRange = 0x20_0000..0x28_0000;
const BLOCK: AddrRange = 0x40_0000..0x42_0000;
const THREAD_HEAP: AddrRange = 0x400_0000..0x408_0000;
const PARAMS: u64 = DATA.start + 0x100;
const MAIN_ARENA: u64 = DATA.start + 0x800;
const FAST_SIZE: u64 = 32;

#[derive(Debug, Clone, Copy)]
struct Version {
    layout: Layout,
    masked_links: bool,
    heap_header: u64,
    /// `mp_`, from four words before `mmapped_mem`.
    params: [u64; 8],
}

const SIZE: u64 = BLOCK.end - BLOCK.start;
const PARAMS_2_17: [u64; 8] = [8, 0, 1 | 65536 << 32, 1, SIZE, SIZE, 0, BRK.start];
const PARAMS_2_26: [u64; 8] = [8, 0, 1 | 65536 << 32, 1, SIZE, SIZE, BRK.start, 64];
const PARAMS_2_35: [u64; 8] = [0, 1 << 32, 65536 | 1 << 32, 0, SIZE, SIZE, BRK.start, 64];

const fn version(top: usize, counts_threads: bool, masked_links: bool, heap_header: u64, params: [u64; 8]) -> Version {
    Version { layout: Layout { top, counts_threads }, masked_links, heap_header, params }
}

/// 2.17, 2.26, 2.28, 2.36 and 2.43.
const VERSIONS: [Version; 5] = [
    version(11, false, false, 32, PARAMS_2_17),
    version(11, true, false, 32, PARAMS_2_26),
    version(12, true, false, 32, PARAMS_2_26),
    version(12, true, true, 48, PARAMS_2_35),
    version(1, true, true, 48, PARAMS_2_35),
];

struct Image {
    memory: FakeMemory,
    page_size: u64,
    version: Version,
    resident: Vec<AddrRange>,
    /// The address of every word that matters to the reader.
    written: Vec<u64>,
    free: u64,
}

impl Image {
    /// Two arenas of `groups` groups each: a live chunk, a binned one, a live one and one in a fastbin.
    fn new(version: Version, page_size: u64, groups: u64) -> Self {
        let resident = vec![DATA, BRK, BLOCK, THREAD_HEAP];
        let mut memory = FakeMemory::default();
        for range in &resident {
            memory.write(range.start, &vec![0; ranges::length(range) as usize]);
        }
        let mut image = Self { memory, page_size, version, resident, written: vec![], free: 0 };
        let thread_arena = THREAD_HEAP.start + version.heap_header;
        image.write(PARAMS, &version.params);
        image.write(BLOCK.start, &[0, (SIZE - if version.layout.top == 1 { 16 } else { 0 }) | 2]);
        image.write(THREAD_HEAP.start, &[thread_arena, 0, ranges::length(&THREAD_HEAP)]);
        image.write_arena(MAIN_ARENA, thread_arena, BRK, groups);
        image.write_arena(thread_arena, MAIN_ARENA, THREAD_HEAP, groups);
        image
    }

    fn write(&mut self, address: u64, words: &[u64]) {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        self.memory.write(address, &bytes);
        self.written.extend((address..).step_by(8).take(words.len()));
    }

    fn write_arena(&mut self, address: u64, next: u64, heap: AddrRange, groups: u64) {
        let Version { layout, masked_links, .. } = self.version;
        let arena = Arena { address, layout };
        let first = if heap.contains(&address) { (address + layout.size()).next_multiple_of(16) } else { heap.start };
        let group = |index: u64| first + index * (3 * 256 + FAST_SIZE);
        let unsorted = arena.bin(UNSORTED_BIN);
        let binned = |index: u64| if index < groups { group(index) + 256 } else { unsorted };
        let mut fast_head = 0;
        for index in 0..groups {
            let at = group(index);
            self.write(at + 8, &[256 | 1]);
            self.write(at + 256 + 8, &[256 | 1, binned(index + 1), binned(index.wrapping_sub(1))]);
            self.write(at + 512, &[256, 256]);
            self.write(
                at + 768 + 8,
                &[FAST_SIZE | 1, fast_head ^ if masked_links { (at + 768 + 16) >> 12 } else { 0 }],
            );
            fast_head = at + 768;
        }
        let top = group(groups);
        self.write(top + 8, &[(heap.end - top) | 1]);
        self.free += groups * 256 + heap.end - top;
        if let Some((bin, _)) = arena.fastbins().next() {
            self.write(bin, &[fast_head]);
            self.free += groups * FAST_SIZE;
        }

        let mut state = vec![top, 0, binned(0), binned(groups - 1)];
        state.extend((UNSORTED_BIN + 1..=LAST_BIN).flat_map(|bin| [arena.bin(bin); 2]));
        state.extend([0, 0, next, 0]);
        state.extend(layout.counts_threads.then_some(1));
        state.extend([ranges::length(&heap); 2]);
        self.write(address + 8 * layout.top as u64, &state);
    }

    fn read(&self) -> Option<Heap> {
        self.with_view(|view| Inspector::default().read(view).pop())
    }

    fn blocks(&self) -> (Vec<AddrRange>, BlockListing) {
        let mut inspector = Inspector::default();
        let mut blocks = Vec::new();
        let listing = self.with_view(|view| {
            inspector.read(view);
            inspector.blocks(view, &mut |block| {
                blocks.push(block);
                true
            })
        });
        (blocks, listing)
    }

    /// Cuts a thread's cache from the main arena's top, and then two chunks that are in it.
    fn add_thread_cache(&mut self, bins: u64, count_bytes: u64, counts: &[u64]) {
        let top_field = MAIN_ARENA + 8 * self.version.layout.top as u64;
        let cache = self.memory.u64_at(top_field).unwrap();
        let size = (bins * (count_bytes + 8) + 8).next_multiple_of(16);
        let [first, second, top] = [0, 32, 64].map(|offset| cache + size + offset);
        let link = |from: u64, to: u64| to ^ if self.version.masked_links { (from + 16) >> 12 } else { 0 };
        let links = [link(first, second + 16), link(second, 0)];
        self.write(cache + 8, &[size | 1]);
        self.write(cache + 16, counts);
        self.write(cache + 16 + bins * count_bytes, &[first + 16]);
        self.write(first + 8, &[32 | 1, links[0]]);
        self.write(second + 8, &[32 | 1, links[1]]);
        self.write(top + 8, &[(BRK.end - top) | 1]);
        self.write(top_field, &[top]);
    }

    fn with_view<T>(&self, read: impl FnOnce(&TargetView<'_>) -> T) -> T {
        let mappings =
            [(DATA, "/lib/libc.so.6"), (BRK, "[heap]"), (BLOCK, ""), (THREAD_HEAP, "")].map(|(range, name)| {
                let file = FileId { device: 0, inode: u64::from(range == DATA) };
                Mapping {
                    start: range.start,
                    end: range.end,
                    writable: true,
                    name: name.into(),
                    file,
                    ..Mapping::default()
                }
            });
        read(&TargetView { page_size: self.page_size, ..TargetView::of_fake(&self.memory, &mappings, &self.resident) })
    }

    fn in_use(&self) -> u64 {
        ranges::total(&[BRK, BLOCK, THREAD_HEAP]) - self.free
    }
}

#[test]
fn every_layout_is_read_at_every_page_size() {
    for version in VERSIONS {
        // Few chunks are found through their bin, and many by a walk.
        for (page_size, groups) in [(4 << 10, 10), (4 << 10, 600), (16 << 10, 10), (64 << 10, 600)] {
            let image = Image::new(version, page_size, groups);
            let heap = image.read().unwrap();
            assert_eq!(heap.ranges, [BRK, BLOCK, THREAD_HEAP.start..THREAD_HEAP.start + (64 << 20)]);
            let usage = heap.usage.unwrap();
            assert_eq!((usage.in_use, usage.free, usage.unread), (image.in_use(), image.free, 0), "{version:?}");
            assert_eq!((usage.in_use_resident, usage.free_resident), (usage.in_use, usage.free));
        }
    }
}

#[test]
fn no_layout_of_a_thread_cache_is_listed_nor_what_it_holds() {
    // From 2.42 each of 76 bins counts its room, which is 7 when it is empty.
    let mut rooms = [0x0007_0007_0007_0007; 19];
    rooms[0] -= 2;
    for (version, bins, count_bytes, counts) in [(1, 64, 1, &[2][..]), (3, 64, 2, &[2]), (3, 76, 2, &rooms)] {
        let mut image = Image::new(VERSIONS[version], 4096, 10);
        image.add_thread_cache(bins, count_bytes, counts);
        let (blocks, listing) = image.blocks();
        assert!(listing.knows_caches && listing.unread.is_empty(), "{listing:?}");
        let sizes: Vec<u64> = blocks.iter().map(ranges::length).collect();
        assert_eq!(sizes, [&[SIZE - 16][..], &[256 - 8; 40]].concat());
    }
}

#[test]
fn swapped_headers_leave_only_their_surroundings_unread() {
    let mut image = Image::new(VERSIONS[4], 4096, 600);
    let swapped = BRK.start + 0x1_0000..BRK.start + 0x1_2000;
    image.resident = ranges::without(&image.resident, std::slice::from_ref(&swapped));
    image.memory.swap_out(swapped);
    let usage = image.read().unwrap().usage.unwrap();
    assert!((0x2000..0x1_8000).contains(&usage.unread_size), "{usage:?}");
    assert_eq!(usage.unread, usage.unread_size - 0x2000);
    assert!((usage.free..=usage.free + usage.unread_size).contains(&image.free));
    assert!((usage.in_use..=usage.in_use + usage.unread_size).contains(&image.in_use()));
}

#[test]
fn a_cyclic_fastbin_leaves_its_arena_unread() {
    let mut image = Image::new(VERSIONS[2], 4096, 10);
    image.write(BRK.start + 768 + 16, &[BRK.start + 768]);
    assert_eq!(image.read().unwrap().usage.unwrap().unread, ranges::length(&BRK));
}

#[test]
fn a_cyclic_bin_is_overruled_by_the_walk() {
    let mut image = Image::new(VERSIONS[3], 4096, 10);
    image.write(BRK.start + 256 + 16, &[BRK.start + 256]);
    assert_eq!(image.read().unwrap().usage.unwrap().free, image.free);
}

#[test]
fn a_broken_list_of_arenas_is_unknown() {
    let mut image = Image::new(VERSIONS[3], 4096, 10);
    image.write(THREAD_HEAP.start, &[0]);
    assert_eq!(image.read(), Some(Heap::default()));
}

fn damage() -> impl Strategy<Value = u64> {
    let pointer = prop_oneof![DATA, BRK, BLOCK, THREAD_HEAP].prop_map(|address| address & !15);
    prop_oneof![any::<u64>(), 0..0x400_u64, 0..0x10_0000_u64, u64::MAX - 64.., pointer]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn corruption_never_breaks_the_sums(
        version in prop::sample::select(&VERSIONS[..]),
        groups in prop_oneof![1..20_u64, 250..300_u64],
        damages in prop::collection::vec((any::<prop::sample::Index>(), damage()), 1..24),
    ) {
        let mut image = Image::new(version, 4096, groups);
        image.add_thread_cache(64, 2, &[2]);
        for (place, value) in damages {
            image.write(*place.get(&image.written), &[value]);
        }
        let heap = image.read().unwrap_or_default();
        prop_assert_eq!(&heap.ranges, &ranges::merged(heap.ranges.clone()));
        let usage = heap.usage.unwrap_or_default();
        let resident = ranges::total(&ranges::intersection(&image.resident, &heap.ranges));
        prop_assert_eq!(usage.in_use_resident + usage.free_resident + usage.unread, resident);
        prop_assert!(usage.trimmable <= usage.free_resident);
        prop_assert!(image.blocks().0.iter().all(|block| block.start < block.end));
    }
}
