//! A copy of the pages that the next scavenge would change, taken all at once.
//!
//! A scavenge moves the young objects and rewrites the old fields that refer to them. So the young pages are copied
//! together with the old ones that have such fields. The others can wait: only a mark-compact moves their objects.

use std::collections::BTreeMap;

use memsampler_process::{Page as PageState, TargetMemory};

use super::pages::Page;
use super::survey::Survey;
use crate::v8::words::{WORD, read_words};

/// The most that is copied of the young pages, and again of the old ones.
const MAX_YOUNG: u64 = 128 << 20;
const MAX_OLD: u64 = 48 << 20;

/// The areas of some pages, by their starts.
#[derive(Default)]
pub(super) struct PageCopies(BTreeMap<u64, Vec<u64>>);

/// The target's memory, as it was at the time of the copy where that has it.
pub(super) struct CopiedMemory<'a> {
    pub copies: &'a PageCopies,
    pub rest: &'a dyn TargetMemory,
}

impl PageCopies {
    pub fn take(memory: &dyn TargetMemory, survey: &Survey) -> Self {
        let pages = |is_young: bool, is_large: bool| {
            let spaces = survey.spaces.iter().filter(move |space| space.is_young() == is_young);
            spaces.filter(move |space| space.is_large() == is_large).flat_map(|space| space.filled())
        };
        let mut copies = Self::default();
        copies.add(memory, pages(true, false), MAX_YOUNG);
        let old = pages(false, false).chain(pages(false, true)).filter(|page| page.refers_to_young);
        // Large objects stay where they are even while they are young, so they come last.
        copies.add(memory, old.chain(pages(true, true)), MAX_OLD);
        copies
    }

    /// Copies those of `pages` that fit in `room`.
    fn add<'a>(&mut self, memory: &dyn TargetMemory, pages: impl Iterator<Item = &'a Page>, mut room: u64) {
        for page in pages {
            let Some(left) = room.checked_sub(page.area_size()) else { continue };
            room = left;
            let words = read_words(memory, page.area.start, (page.area_size() / WORD) as usize);
            self.0.extend(words.map(|words| (page.area.start, words)));
        }
    }

    pub fn area(&self, page: &Page) -> Option<&[u64]> {
        self.0.get(&page.area.start).map(Vec::as_slice)
    }
}

impl TargetMemory for CopiedMemory<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let copy = self.copies.0.range(..=address).next_back();
        let copied = copy.map(|(start, words)| bytemuck::cast_slice::<_, u8>(words).read(address - start, buffer));
        copied.filter(|&count| count > 0).unwrap_or_else(|| self.rest.read(address, buffer))
    }

    fn page(&self, address: u64) -> PageState {
        self.rest.page(address)
    }
}
