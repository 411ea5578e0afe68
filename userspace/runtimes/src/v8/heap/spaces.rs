//! An isolate's spaces, their lists of pages, and the parts of those that hold objects.

use std::collections::BTreeSet;

use memsampler_facts::AddrRange;
use memsampler_process::{Page as PageState, TargetMemory};

use super::isolate::Isolate;
use super::pages::{PAGE, Page};
use super::release::{NEW, OLD, Release};
use crate::v8::words::{WORD, read_words};

/// A space of 256 GiB.
const MAX_PAGES: usize = 1 << 20;
/// How much of an isolate, of its allocator and of a space is searched for allocation areas.
const ISOLATE_WORDS: usize = 64;
const ALLOCATOR_WORDS: usize = 256;
const SPACE_WORDS: usize = 80;
/// The two halves of the new space, and the fields that follow them.
const NEW_SPACE_WORDS: usize = 44;

/// One space. Each half of the new space is one too.
pub(super) struct Space {
    pub name: &'static str,
    address: u64,
    pub pages: Vec<Page>,
    /// The number of pages at the start of the list that hold objects. Only the new space has others.
    filled_pages: usize,
    /// The bytes that are on no free list.
    allocated: u64,
    /// The part of one page from which the thread allocates next. It holds leftovers, and no objects.
    pub unused: AddrRange,
}

/// The name of the space at `address`, if it is one of `heap`.
pub(super) fn name_of(memory: &dyn TargetMemory, release: &Release, heap: u64, address: u64) -> Option<&'static str> {
    let words = read_words(memory, address, 3).filter(|words| words[1] == heap)?;
    release.spaces.get(words[2] as u32 as usize).copied()
}

/// Whether a space with this name holds machine code.
pub(super) fn is_code(name: &str) -> bool {
    name.starts_with("code")
}

/// Finds the spaces that the isolate's heap or one of the `scanned` pages points to, without their pages.
pub(super) fn find(memory: &dyn TargetMemory, release: &Release, isolate: &Isolate, scanned: &[Page]) -> Vec<Space> {
    let of_pages = scanned.iter().filter(|page| page.heap == isolate.heap).map(|page| page.space);
    let of_heap = isolate.fields.iter().copied().filter(|&word| word >= PAGE && word.is_multiple_of(WORD));
    let addresses: BTreeSet<u64> = of_pages.chain(of_heap).collect();
    let space = |address| {
        let name = name_of(memory, release, isolate.heap, address)?;
        Some(Space { name, address, pages: Vec::new(), filled_pages: 0, allocated: 0, unused: 0..0 })
    };
    addresses.into_iter().filter_map(space).collect()
}

/// Reads the pages of either the young or the other `spaces`. Gives `None` if a list is broken.
pub(super) fn read_lists(
    memory: &dyn TargetMemory,
    release: &Release,
    spaces: &mut [Space],
    young: bool,
) -> Option<()> {
    for space in spaces.iter_mut().filter(|space| space.is_young() == young) {
        space.pages = space.list(memory, release)?;
        space.fill(space.pages.len());
    }
    spaces.iter().any(|space| space.name == OLD && !space.pages.is_empty()).then_some(())
}

/// Finds where the objects of each space end for now.
pub(super) fn find_unused(memory: &dyn TargetMemory, isolate: &Isolate, spaces: &mut [Space]) -> Option<()> {
    let mut common = read_words(memory, isolate.address, ISOLATE_WORDS)?;
    // V8 10 has them at the other end of the isolate's tables.
    common.extend(read_words(memory, isolate.heap.checked_sub(ISOLATE_WORDS as u64 * WORD)?, ISOLATE_WORDS)?);
    common.extend(read_words(memory, isolate.allocator, ALLOCATOR_WORDS)?);
    let mut has_active_half = false;
    for space in spaces.iter_mut().filter(|space| !space.pages.is_empty() && !space.is_large()) {
        let own = read_words(memory, space.address, SPACE_WORDS)?;
        let area = space.allocation_area(&common).or_else(|| space.allocation_area(&own));
        if !space.is_semi_space() {
            space.unused = area.unwrap_or_default();
            space.allocated = space.own_allocated(&own).unwrap_or(space.allocated);
        } else if std::mem::replace(&mut has_active_half, true) {
            // The active half always lies before the idle one.
            space.fill(0);
        } else {
            // Between a collection and the next allocation, only the space itself knows its top.
            let tops = area.map_or_else(|| own[..NEW_SPACE_WORDS].to_vec(), |area| vec![area.start]);
            space.end_at_furthest(&tops)?;
        }
    }
    Some(())
}

impl Space {
    pub fn is_young(&self) -> bool {
        self.name.starts_with("new")
    }

    pub fn is_large(&self) -> bool {
        self.name.contains("large")
    }

    /// With `--minor-ms` the new space has free lists, like the old one.
    fn is_semi_space(&self) -> bool {
        self.name == NEW && self.pages.iter().all(|page| page.allocated == page.area_size())
    }

    /// The pages that hold objects.
    pub fn filled(&self) -> &[Page] {
        &self.pages[..self.filled_pages]
    }

    pub fn committed(&self) -> u64 {
        self.pages.iter().map(Page::size).sum()
    }

    pub fn used(&self) -> u64 {
        self.allocated.saturating_sub(self.unused.end - self.unused.start)
    }

    fn fill(&mut self, pages: usize) {
        self.filled_pages = pages;
        self.allocated = self.filled().iter().map(|page| page.allocated).sum();
    }

    /// The space's own count, which unlike those of its pages leaves out the dead objects that are not yet swept. It
    /// follows the area of one page, that of all pages, and the most that this has been.
    fn own_allocated(&self, words: &[u64]) -> Option<u64> {
        let capacity: u64 = self.pages.iter().map(Page::area_size).sum();
        words.windows(4).find_map(|words| {
            let &[page_area, all, most, allocated] = words else { return None };
            ((PAGE / 4..PAGE).contains(&page_area) && all == capacity && allocated <= all && all <= most)
                .then_some(allocated)
        })
    }

    fn list(&self, memory: &dyn TargetMemory, release: &Release) -> Option<Vec<Page>> {
        let mut pages = Vec::new();
        let mut previous = 0;
        let mut record = read_words(memory, self.address, release.first_page + 1)?.pop()?;
        while record != 0 {
            let is_linked = |page: &Page| page.space == self.address && page.previous == previous;
            let Some(page) = Page::read(memory, &release.header, record).filter(is_linked) else {
                // Other parts of a heap start as a space does, and have no list.
                return (pages.is_empty() && memory.page(record) != PageState::OutOfReach).then_some(pages);
            };
            (pages.len() < MAX_PAGES && (self.is_large() || page.size() <= PAGE)).then_some(())?;
            previous = record;
            record = page.next;
            pages.push(page);
        }
        Some(pages)
    }

    /// The place in the list of the page in whose area, or at whose end, `address` lies.
    fn position_of(&self, address: u64) -> Option<usize> {
        self.pages.iter().position(|page| (page.area.start..=page.area.end).contains(&address))
    }

    /// The rest of a linear allocation area, which is a start, a top and a limit within one page.
    fn allocation_area(&self, words: &[u64]) -> Option<AddrRange> {
        words.windows(3).find_map(|words| {
            let &[start, top, limit] = words else { return None };
            // Three tagged pointers to neighbouring objects look much the same.
            (start | top | limit).is_multiple_of(WORD).then_some(())?;
            (start != 0 && start <= top && top <= limit && limit - start < PAGE).then_some(())?;
            (limit <= self.pages[self.position_of(start)?].area.end).then_some(top..limit)
        })
    }

    /// Ends the objects of a semi-space at the one of `tops` that lies furthest along its list.
    fn end_at_furthest(&mut self, tops: &[u64]) -> Option<()> {
        let (position, top) = tops.iter().filter_map(|&top| Some((self.position_of(top)?, top))).max()?;
        self.fill(position + 1);
        self.unused = top..self.pages[position].area.end;
        Some(())
    }
}
