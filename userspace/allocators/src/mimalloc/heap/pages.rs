//! All the pages of mimalloc in one target.

use memsampler_facts::AddrRange;
use memsampler_process::TargetView;

use super::arena::Arena;
use super::delayed;
use super::page::{ATTEMPTS, Page, Parts};
use super::search::{Found, search};
use crate::heaps::inspector::Usage;
use crate::heaps::memory::{BYTES_PER_CALL, Memory};
use crate::heaps::ranges;
use crate::heaps::tally::Tally;

/// How much one reading copies to count the blocks that other threads have freed. Beyond that it samples the pages.
const MAX_COPIED: u64 = 96 << 20;

/// The pages of every copy of mimalloc in a target, at one moment.
#[derive(Debug)]
pub struct Pages {
    parts: Parts,
    /// The sorted blocks that wait in the lists of heaps.
    delayed: Vec<u64>,
    /// Whether each of those lists was followed to its end.
    pub(super) knows_delayed: bool,
    pub(super) arenas: Vec<Arena>,
    /// Addresses of which some are variables of the file that holds mimalloc.
    pub(super) landmarks: Vec<u64>,
}

impl Pages {
    /// Reads the descriptors of the pages, which is cheap. Returns `None` if the target has no mimalloc in use.
    pub fn read(target: &TargetView<'_>) -> Option<Self> {
        Self::read_memory(&Memory::new(target), &[])
    }

    pub(super) fn read_memory(memory: &Memory, known: &[Arena]) -> Option<Self> {
        let Found { mut parts, owners, arenas } = search(memory, known);
        if parts.ranges.is_empty() {
            return None;
        }
        parts.pages.sort_unstable_by_key(|page| page.extent.start);
        parts.ranges = ranges::merged(parts.ranges);
        parts.unread = ranges::merged(parts.unread);

        let mut delayed = Vec::new();
        let mut knows_delayed = true;
        for (&heap, &owner) in &owners {
            let follow = || {
                let mut blocks = Vec::new();
                delayed::follow(memory, heap, owner, &parts.pages, &mut blocks).map(|()| blocks)
            };
            let blocks = (0..ATTEMPTS).find_map(|_| follow());
            knows_delayed &= blocks.is_some();
            delayed.extend(blocks.unwrap_or_default());
        }
        delayed.sort_unstable();
        delayed.dedup();

        subtract_thread_free(memory, &mut parts.pages);
        for page in &mut parts.pages {
            page.held = page.held.saturating_sub(page.slab.select(&delayed).len() as u64);
        }
        let landmarks = arenas.iter().map(|arena| arena.subprocess).chain(owners.into_keys()).collect();
        Some(Self { parts, delayed, knows_delayed, arenas, landmarks })
    }

    /// The pages, in order.
    pub fn pages(&self) -> &[Page] {
        &self.parts.pages
    }

    /// mimalloc's address space, sorted and disjoint.
    pub fn ranges(&self) -> &[AddrRange] {
        &self.parts.ranges
    }

    /// Calls `visit` with each block that the program holds in the pages that are `wanted`, in order, until it returns
    /// false. Returns the parts of the heap whose blocks could not be listed.
    pub fn blocks(
        &self,
        target: &TargetView<'_>,
        wanted: &dyn Fn(&Page) -> bool,
        visit: &mut dyn FnMut(&Page, AddrRange) -> bool,
    ) -> Vec<AddrRange> {
        let memory = Memory::new(target);
        let mut unread = self.parts.unread.clone();
        let mut goes_on = true;
        for page in self.pages().iter().filter(|page| wanted(page)) {
            match goes_on.then(|| page.free_blocks(&memory, &self.delayed)).flatten() {
                Some(free) => goes_on = free.held().all(|block| visit(page, block)),
                None => unread.push(page.extent.clone()),
            }
        }
        ranges::merged(unread)
    }

    /// The bytes that other threads have freed, and that the owners of the pages have yet to take back.
    fn cached(&self) -> u64 {
        self.pages().iter().map(|page| (page.used - page.held) * page.block_size()).sum()
    }

    pub(super) fn usage(&self, memory: &Memory) -> Usage {
        let mut tally = Tally::new(memory);
        for page in self.pages() {
            tally.add_slab(&page.extent, page.slab, page.held);
        }
        tally.add_metadata(&self.parts.metadata);
        tally.add_unread(&self.parts.unread);
        Usage { cached: Some(self.cached()), ..tally.finish(self.ranges()) }
    }
}

/// Takes the blocks that other threads have freed out of each page's count. No field has their number.
fn subtract_thread_free(memory: &Memory, pages: &mut [Page]) {
    let mut pending: Vec<&mut Page> = pages.iter_mut().filter(|page| page.thread_free != 0).collect();
    // Pages of one size are the most alike, so each stands for the next few of its size.
    pending.sort_by_key(|page| page.block_size());
    let cost = |page: &Page| ranges::length(&page.slab.range()).min(page.used * BYTES_PER_CALL);
    let step = pending.iter().map(|page| cost(page)).sum::<u64>().div_ceil(MAX_COPIED).max(1);
    for of_one_size in pending.chunk_by_mut(|left, right| left.block_size() == right.block_size()) {
        for alike in of_one_size.chunks_mut(step as usize) {
            // A list that changes while it is followed is being taken back by its owner, and so is short.
            let freed = alike[0].count_thread_free(memory).unwrap_or(1);
            let used = alike[0].used.max(1);
            for page in alike {
                page.held = page.used.saturating_sub(page.used * freed / used);
            }
        }
    }
}
