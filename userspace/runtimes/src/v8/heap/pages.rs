//! Recognizes V8's pages by their headers.

use memsampler_facts::AddrRange;
use memsampler_process::{TargetMemory, TargetView};

use super::release::Header;
use crate::api::resident_memory::runs_within;
use crate::v8::words::{WORD, read_words};

/// The size of an ordinary page, and the alignment of every page.
pub(super) const PAGE: u64 = 256 << 10;
/// Enough for the record of a page in every release.
const HEADER_WORDS: usize = 40;
/// V8 refuses to make an object of this size.
const MAX_PAGE: u64 = 4 << 30;
/// A page of code starts with a header and a guard, each rounded up to one of the kernel's pages.
const MAX_HEADER: u64 = (128 << 10) + 4096;

/// One of V8's pages. A page for a large object holds only that object, and has any size.
#[derive(Debug, Clone)]
pub(super) struct Page {
    pub range: AddrRange,
    /// Where its objects may lie.
    pub area: AddrRange,
    /// The bytes of the area that are on no free list.
    pub allocated: u64,
    /// Its isolate's `Heap`, or zero for a read-only page, which all isolates share.
    pub heap: u64,
    pub space: u64,
    /// Whether any of its objects may refer to a young one.
    pub refers_to_young: bool,
    /// The records of its neighbours in its space's list.
    pub next: u64,
    pub previous: u64,
}

/// The start of the page that holds the object at `address`.
pub(super) fn page_of(address: u64) -> u64 {
    address & !(PAGE - 1)
}

impl Page {
    /// Reads the page that `record` describes.
    pub fn read(memory: &dyn TargetMemory, header: &Header, record: u64) -> Option<Self> {
        Self::parse(header, &read_words(memory, record, HEADER_WORDS)?)
    }

    fn parse(header: &Header, words: &[u64]) -> Option<Self> {
        let area = words[header.area_start]..words[header.area_end];
        let start = page_of(area.start);
        let size = words[header.size];
        let page = Self {
            range: start..start.checked_add(size)?,
            area,
            allocated: words[header.allocated],
            heap: words[header.heap],
            space: words[header.space],
            refers_to_young: words[header.remembered_set] != 0,
            next: words[header.next],
            previous: words[header.next + 1],
        };
        let knows_itself = words[header.own_address] == start || (page.heap == 0 && page.space == 0);
        (knows_itself && page.is_sound()).then_some(page)
    }

    fn is_sound(&self) -> bool {
        let Self { range, area, .. } = self;
        range.start != 0
            && (1..=MAX_HEADER).contains(&(area.start - range.start))
            && area.start < area.end
            && area.end <= range.end
            && self.size() <= MAX_PAGE
            && self.size().is_multiple_of(4096)
            && (area.start | area.end).is_multiple_of(WORD)
            && self.allocated <= self.area_size()
    }

    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn area_size(&self) -> u64 {
        self.area.end - self.area.start
    }
}

/// Finds the pages of all isolates, and those that V8 keeps for reuse, in order.
pub(super) fn scan(target: &TargetView<'_>, header: &Header) -> Vec<Page> {
    let mut pages: Vec<Page> = Vec::new();
    let mappings = target.mappings.iter().filter(|mapping| mapping.readable && mapping.is_anonymous());
    for run in mappings.flat_map(|mapping| runs_within(target.resident, mapping.start..mapping.end)) {
        let first = run.start.checked_next_multiple_of(PAGE).unwrap_or(run.end);
        for address in (first..run.end).step_by(PAGE as usize) {
            if pages.last().is_none_or(|last| last.range.end <= address) {
                pages.extend(page_at(target.memory, header, address));
            }
        }
    }
    pages
}

/// The page that starts at `address`, which is resident.
fn page_at(memory: &dyn TargetMemory, header: &Header, address: u64) -> Option<Page> {
    let mut words = [0u64; HEADER_WORDS];
    memory.read_present(address, bytemuck::cast_slice_mut(&mut words));
    let page = if header.is_apart {
        let [flags, record, ..] = words;
        let is_plausible = flags >> 32 == 0 && record != 0 && record.is_multiple_of(WORD);
        is_plausible.then(|| Page::read(memory, header, record))??
    } else {
        Page::parse(header, &words)?
    };
    (page.range.start == address).then_some(page)
}
