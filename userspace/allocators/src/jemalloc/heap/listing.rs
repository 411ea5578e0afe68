//! Lists the blocks that the program holds, from one copy of jemalloc.

use memsampler_facts::AddrRange;

use super::caches::{self, ThreadList};
use super::extent::{BITMAP, Contents, Extent, Format, Record};
use super::rtree::Rtree;
use super::scan::{Scan, Target};
use crate::heaps::inspector::BlockListing;
use crate::heaps::window::Window;

/// This bounds the list of cached blocks to 128 MiB.
const MAX_CACHED: usize = 1 << 24;

pub(super) struct Lister<'reading> {
    target: &'reading Target<'reading>,
    threads: Option<ThreadList>,
    /// The address of the bins of each cache that belongs to no thread.
    explicit: Vec<u64>,
    listing: &'reading mut BlockListing,
}

impl<'reading> Lister<'reading> {
    pub(super) fn new(
        target: &'reading Target<'reading>,
        threads: Option<ThreadList>,
        explicit: Vec<u64>,
        listing: &'reading mut BlockListing,
    ) -> Self {
        Self { target, threads, explicit, listing }
    }

    /// Returns whether `visit` wants more.
    pub(super) fn run(mut self, tree: Rtree, format: Format, visit: &mut dyn FnMut(AddrRange) -> bool) -> bool {
        let mut wants_more = true;
        let mut earlier = self.cached(format);
        let finished = Scan::new(self.target, tree, format).run(|extents| {
            let bitmaps = self.read_bitmaps(format, extents);
            // A block that entered or left a cache while the bitmaps were read is in one of these two lists.
            let later = self.cached(format);
            let mut cached = std::mem::replace(&mut earlier, later.clone());
            cached.extend(later);
            cached.sort_unstable();
            wants_more = visit_blocks(extents, &bitmaps, &cached, visit);
            wants_more
        });
        self.listing.knows_caches &= finished.is_some();
        wants_more
    }

    /// An address in each cached block, and in each block that holds a cache's own stacks.
    fn cached(&mut self, format: Format) -> Vec<u64> {
        let memory = &self.target.memory;
        let threads = self.threads.and_then(|threads| threads.caches(memory, format));
        self.listing.knows_caches &= threads.is_some();
        let explicit = self.explicit.iter().map(|&bins| caches::read_bins(memory, format, bins));
        let mut cached = Vec::new();
        for bins in threads.into_iter().flatten().chain(explicit) {
            let Some(first) = bins.first() else { continue };
            cached.push(first.entries.end - 8);
            let mut window = Window::new(memory);
            for entry in bins.iter().flat_map(|bin| bin.entries.clone().step_by(8)) {
                let pair = window.pair(entry & !15).filter(|_| cached.len() < MAX_CACHED);
                self.listing.knows_caches &= pair.is_some();
                cached.extend(pair.map(|pair| pair[(entry / 8 % 2) as usize]));
            }
        }
        cached
    }

    /// The bitmaps of the slabs that are not full, one after another. A slab that has gone gets one that is all free.
    fn read_bitmaps(&mut self, format: Format, extents: &[Extent]) -> Vec<u64> {
        let mut window = Window::new(&self.target.memory);
        let mut bitmaps = Vec::new();
        for extent in extents {
            let Contents::Slab { regions, free_regions: 1.., .. } = extent.contents else { continue };
            let end = bitmaps.len() + regions.div_ceil(64) as usize;
            let bitmap = extent.record + BITMAP;
            let pairs = (bitmap..).step_by(16).take(regions.div_ceil(128) as usize);
            let start = bitmaps.len();
            bitmaps.extend(pairs.map_while(|at| window.pair(at)).flatten());
            if bitmaps.len() < end || !is_same_slab(&mut window, format, extent) {
                bitmaps.truncate(start);
                self.listing.unread.push(extent.range.clone());
            }
            bitmaps.resize(end, u64::MAX);
        }
        bitmaps
    }
}

fn is_same_slab(window: &mut Window, format: Format, slab: &Extent) -> bool {
    let at = slab.record;
    let Some(([bits, address], [size, _])) = window.pair(at).zip(window.pair(at + 16)) else { return false };
    let region_size = |extent: &Extent| match extent.contents {
        Contents::Slab { region_size, .. } => Some(region_size),
        _ => None,
    };
    let now = format.decode(Record { at, bits, address, size });
    now.is_some_and(|now| now.range == slab.range && region_size(&now) == region_size(slab))
}

/// Returns whether `visit` wants more.
fn visit_blocks(
    extents: &[Extent],
    mut bitmaps: &[u64],
    mut cached: &[u64],
    visit: &mut dyn FnMut(AddrRange) -> bool,
) -> bool {
    let mut visit_unless_cached = |block: AddrRange| {
        if cached.first().is_some_and(|&next| next < block.start) {
            cached = &cached[cached.partition_point(|&next| next < block.start)..];
        }
        cached.first().is_some_and(|&next| next < block.end) || visit(block)
    };
    extents.iter().all(|extent| match extent.contents {
        Contents::Slab { region_size, regions, free_regions } => {
            let words = if free_regions > 0 { regions.div_ceil(64) as usize } else { 0 };
            let bitmap = bitmaps.split_off(..words).unwrap_or_default();
            let is_used =
                |&index: &u32| bitmap.get(index as usize / 64).is_none_or(|word| word >> (index % 64) & 1 == 0);
            let starts = (0..regions)
                .filter(is_used)
                .map(|index| extent.range.start + u64::from(index) * u64::from(region_size));
            starts.map(|start| start..start + u64::from(region_size)).all(&mut visit_unless_cached)
        }
        Contents::Large { offset, size } => {
            let start = extent.range.start + u64::from(offset);
            visit_unless_cached(start..start + size)
        }
        Contents::Unpurged | Contents::Retained => true,
    })
}
