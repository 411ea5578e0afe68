//! A made-up process, for the builds that no test host can be relied on to have, and for corruption.

use memsampler_facts::AddrRange;
use memsampler_process::{FakeMemory, FileId, Mapping, TargetView};

use super::Inspector;
use super::block::builds;
use super::extent::{BITMAP, Format, Version};
use super::rtree::Geometry;
use crate::heaps::inspector::{Heap, HeapInspector};
use crate::heaps::ranges;

const FILE_DATA: AddrRange = 0x10_0000..0x11_0000;
const ZEROED_DATA: AddrRange = 0x11_0000..0x40_0000;
const THREAD: AddrRange = 0x50_0000..0x51_0000;
const BASE: AddrRange = 0x7f00_0000_0000..0x7f00_0100_0000;
const EXTENTS: AddrRange = 0x7f00_0200_0000..0x7f00_0300_0000;
const ROOT: u64 = ZEROED_DATA.start + 0x40;
/// The classes of the slabs. The first region of each is in the thread's cache, and the second is free.
const SLAB_CLASSES: [u32; 3] = [2, 5, 9];
const LARGE_SIZE: u64 = 1 << 20;

struct Image {
    memory: FakeMemory,
    geometry: Geometry,
    format: Format,
    /// The address of every word that matters to the reader.
    written: Vec<u64>,
    /// Where the next extent starts.
    end: u64,
    records: u64,
    blocks: Vec<AddrRange>,
}

impl Image {
    fn new((geometry, format): (Geometry, Format)) -> Self {
        let memory = FakeMemory::default();
        let mut image =
            Self { memory, geometry, format, written: vec![], end: EXTENTS.start, records: 0, blocks: vec![] };
        image.write(BASE.start, &[ranges::length(&BASE), 0, 0, BASE.end - 64, 64]);
        let cached = SLAB_CLASSES.map(|class| (class, image.add_slab(class)));
        let large_class = (0..).find(|&class| format.class_size(class) == Some(LARGE_SIZE)).unwrap_or_default();
        image.blocks.push(image.end..image.end + LARGE_SIZE);
        image.add_extent(LARGE_SIZE, 0, large_class, 0);
        // Most free extents were slabs, and still say so.
        for _ in 0..8 {
            image.add_extent(geometry.page_size(), 1, 232, 1);
        }
        let dirty = image.end;
        image.add_extent(LARGE_SIZE, 1, 232, 0);
        image.memory.write(dirty, &[1]);
        image.add_thread(&cached);
        image
    }

    fn write(&mut self, address: u64, words: &[u64]) {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        self.memory.write(address, &bytes);
        self.written.extend((address..).step_by(8).take(words.len()));
    }

    /// Returns the slab's address.
    fn add_slab(&mut self, class: u32) -> u64 {
        let start = self.end;
        let region = self.format.class_size(class).unwrap_or_default();
        let size = (region >> region.trailing_zeros()) * self.geometry.page_size();
        let record = self.add_extent(size, 0, class, 1);
        self.memory.write(record + BITMAP, &[0; 1024]);
        self.write(record + BITMAP, &[0b10]);
        self.blocks.extend((2..size / region).map(|index| start + index * region..start + (index + 1) * region));
        start
    }

    /// Only what is or was a slab has `free_regions`. Returns the address of the record.
    fn add_extent(&mut self, size: u64, state: u64, class: u32, free_regions: u64) -> u64 {
        self.records += 1;
        let record = BASE.start + 2048 * self.records;
        let (state_shift, class_shift) = if self.format.version == Version::V5_3 { (17, 20) } else { (16, 18) };
        let class = u64::from(class);
        let bits = free_regions << 12 | state << state_shift | (class | free_regions << 8) << class_shift;
        self.write(record, &[bits, self.end, size]);

        let geometry = self.geometry;
        let mut node = ROOT;
        for level in 0..geometry.leaf_level() {
            let child = BASE.start + (4 << 20) * (level as u64 + 1);
            self.write(node + geometry.offset(level, self.end), &[child]);
            node = child;
        }
        let slot = node + geometry.offset(geometry.leaf_level(), self.end);
        match geometry.address_bits {
            57 => self.write(slot, &[record, class]),
            bits => self.write(slot, &[record | class << bits]),
        }
        self.end += size;
        record
    }

    fn add_thread(&mut self, cached: &[(u32, u64)]) {
        self.write(ROOT - 16, &[THREAD.start]);
        self.write(THREAD.start + 64, &[THREAD.start; 2]);
        for class in 0..20 {
            let end = THREAD.start + 0x2000 + 64 * u64::from(class + 1);
            let block = cached.iter().find(|&&(own, _)| own == class).map(|&(_, block)| block);
            let count = u64::from(block.is_some());
            self.write(end - 8, block.as_slice());
            let bin = match self.format.version {
                Version::V5_3 => [end - 8 * count, 0, ((end - 64) & 0xffff) << 16 | (end & 0xffff) << 32],
                Version::V5_2 => [count << 32, 0, end],
            };
            self.write(THREAD.start + 256 + 24 * u64::from(class), &bin);
        }
    }

    fn resident(&self) -> Vec<AddrRange> {
        let pages = self.written.iter().map(|&word| word & !4095).chain([self.end - LARGE_SIZE]);
        ranges::merged(pages.map(|page| page..page + 4096).collect())
    }

    /// The heaps, their blocks, and whether the caches were read.
    fn read(&self) -> (Vec<Heap>, Vec<AddrRange>, bool) {
        let mappings = [FILE_DATA, ZEROED_DATA, THREAD, BASE, EXTENTS].map(|range| {
            let file = FileId { device: 0, inode: u64::from(range == FILE_DATA) };
            Mapping { start: range.start, end: range.end, writable: true, file, ..Mapping::default() }
        });
        let resident = self.resident();
        let view = TargetView::of_fake(&self.memory, &mappings, &resident);
        let mut inspector = Inspector::default();
        let heaps = inspector.read(&view);
        let mut blocks = Vec::new();
        let listing = inspector.blocks(&view, &mut |block| {
            blocks.push(block);
            true
        });
        inspector.select(&self.memory, heaps.first().map_or(0, |heap| heap.root));
        inspector.block_state(&self.memory, EXTENTS.start, 8);
        (heaps, blocks, listing.knows_caches)
    }

    /// Checks what must hold however corrupt the heap is.
    fn check_invariants(&self) {
        let (heaps, blocks, _) = self.read();
        assert!(blocks.iter().all(|block| block.start <= block.end));
        for heap in heaps {
            assert_eq!(heap.ranges, ranges::merged(heap.ranges.clone()));
            let Some(usage) = heap.usage else { continue };
            let resident = ranges::total(&ranges::intersection(&self.resident(), &heap.ranges));
            assert_eq!(usage.in_use_resident + usage.free_resident + usage.unread, resident);
            assert!(usage.trimmable <= usage.free_resident);
        }
    }
}

/// Reads a heap that `bytes` have corrupted. The first chooses the build, and each later ten a word and its value.
pub fn fuzz(bytes: &[u8]) {
    let Some((&build, damages)) = bytes.split_first() else { return };
    let Some(build) = builds().nth(usize::from(build) % builds().count()) else { return };
    let mut image = Image::new(build);
    let places = image.written.clone();
    for &[low, high, ref value @ ..] in damages.as_chunks::<10>().0 {
        let place = places[usize::from(u16::from_le_bytes([low, high])) % places.len()];
        image.write(place, &[u64::from_le_bytes(*value)]);
    }
    image.check_invariants();
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_build_is_read() {
        for build in builds() {
            let image = Image::new(build);
            let (heaps, blocks, knows_caches) = image.read();
            let usage = heaps[0].usage.unwrap_or_else(|| panic!("{build:?}"));
            let cached = SLAB_CLASSES.iter().map(|&class| build.1.class_size(class)).sum();
            assert_eq!(
                (usage.in_use, usage.cached, usage.trimmable),
                (ranges::total(&image.blocks), cached, 4096),
                "{build:?}"
            );
            assert!(knows_caches && blocks == image.blocks, "{build:?}");
        }
    }

    #[test]
    fn records_of_an_unknown_version_give_no_numbers() {
        let mut image = Image::new(builds().next().unwrap());
        for record in 1..=image.records {
            image.write(BASE.start + 2048 * record, &[1 << 12 | 77 << 22]);
        }
        let (heaps, blocks, knows_caches) = image.read();
        assert!(heaps.len() == 1 && heaps[0].usage.is_none() && blocks.is_empty() && !knows_caches);
    }

    fn damage() -> impl Strategy<Value = u64> {
        let near = |range: AddrRange| (range.start..range.start + 0x4000).prop_map(|address| address & !63);
        prop_oneof![
            any::<u64>(),
            0..0x400_u64,
            0..1_u64 << 40,
            u64::MAX - 64..,
            near(BASE),
            near(THREAD),
            near(EXTENTS)
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn corruption_never_breaks_the_sums(build: u8, damages in prop::collection::vec((any::<u16>(), damage()), 1..8)) {
            let damages = damages.iter().flat_map(|(place, value)| [&place.to_le_bytes()[..], &value.to_le_bytes()].concat());
            fuzz(&[build].into_iter().chain(damages).collect::<Vec<u8>>());
        }
    }
}
