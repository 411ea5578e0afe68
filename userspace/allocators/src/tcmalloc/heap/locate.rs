//! Finds tcmalloc's variables by their shape, since none is exported.

use memchr::memmem;
use memsampler_facts::AddrRange;

use super::caches::{self, CENTRAL_CLASS, CENTRAL_SIZE, CENTRAL_SPANS};
use super::classes::{Classes, FIRST_SIZES};
use super::page_map::PageMap;
use super::span::Span;
use crate::heaps::copy::sparse_words;
use crate::heaps::memory::Memory;
use crate::heaps::ranges;

/// The root of the page map is a variable, so a file with tcmalloc has at least this much zero-filled data.
const MIN_VARIABLES: u64 = 512 << 10;
/// A statically linked program's data can be any size.
const MAX_VARIABLES: u64 = 64 << 20;
/// The linker keeps one library's variables within this distance of each other.
const MAX_DISTANCE: u64 = 4 << 20;
const PIECE: u64 = 256 << 10;

#[derive(Debug, Clone)]
pub(super) struct Globals {
    pub(super) classes: Classes,
    /// The array of central lists.
    pub(super) central: u64,
    pub(super) page_map: PageMap,
    /// The variables that point to a thread's cache, among them the head of the list of all.
    pub(super) thread_variables: Vec<u64>,
}

/// The data of each file that has enough of it to hold tcmalloc.
pub(super) fn data_areas(memory: &Memory) -> Vec<AddrRange> {
    let pairs = memory.mappings.windows(2).filter(|pair| {
        let is_data = pair[0].is_private_file() && pair[0].writable;
        let is_zero_filled = pair[1].start == pair[0].end && pair[1].is_anonymous() && pair[1].writable;
        is_data && is_zero_filled && pair[1].size() >= MIN_VARIABLES
    });
    pairs.map(|pair| pair[0].start..pair[1].end.min(pair[1].start.saturating_add(MAX_VARIABLES))).collect()
}

/// Searches `area` for the table of size classes.
pub(super) fn find_classes(memory: &Memory, area: &AddrRange) -> Option<Classes> {
    let needle = FIRST_SIZES.map(u32::to_ne_bytes).concat();
    let mut bytes = Vec::new();
    for run in ranges::within(memory.resident, area.clone()) {
        for start in run.clone().step_by(PIECE as usize) {
            bytes.resize((run.end - start).min(PIECE + needle.len() as u64) as usize, 0);
            if memory.read(start, &mut bytes).is_none() {
                continue;
            }
            let found =
                memmem::find_iter(&bytes, &needle).find_map(|offset| Classes::at(memory, start + offset as u64));
            if found.is_some() {
                return found;
            }
        }
    }
    None
}

/// A copy of the variables near the table of classes.
struct Variables {
    start: u64,
    words: Vec<u64>,
}

impl Variables {
    /// The variables within `area` that are near the table of classes.
    fn read(memory: &Memory, classes: &Classes, area: &AddrRange) -> Option<Self> {
        let start = classes.address.saturating_sub(MAX_DISTANCE).max(area.start).next_multiple_of(8);
        let end = (classes.address + MAX_DISTANCE).min(area.end);
        Some(Self { start, words: sparse_words(memory, start, end.checked_sub(start)? as usize / 8)? })
    }

    /// The words that may point to tcmalloc's structures, each after its own address. The many pointers of the central
    /// lists are left out, and so are the heads of empty lists, which point to themselves.
    fn pointers(&self, central: AddrRange) -> impl Iterator<Item = (u64, u64)> {
        let words = (self.start..).step_by(8).zip(self.words.iter().copied());
        let pointers = words.filter(|&(address, word)| word >= 1 << 16 && word % 8 == 0 && word.abs_diff(address) > 64);
        pointers.filter(move |(address, _)| !central.contains(address))
    }

    /// The index of the array of central lists, each of which knows its class.
    fn find_central(&self, classes: &Classes) -> Option<usize> {
        (0..self.words.len()).find(|&start| {
            let field = |number: usize| self.words.get(start + number * CENTRAL_SIZE as usize / 8 + CENTRAL_CLASS);
            classes.numbered().all(|(number, _)| field(number) == Some(&(number as u64)))
        })
    }

    /// Some span that is in a central list.
    fn any_span(&self, memory: &Memory, classes: &Classes, central: usize) -> Option<Span> {
        let lists = classes.numbered().map(|(number, _)| central + number * CENTRAL_SIZE as usize / 8);
        let mut descriptors = lists.flat_map(|list| CENTRAL_SPANS.map(|field| self.words.get(list + field))).flatten();
        descriptors.find_map(|&descriptor| Span::read(memory, classes, descriptor))
    }
}

impl Globals {
    /// Finds the other variables near the table of classes, within `area`.
    pub(super) fn find(memory: &Memory, classes: Classes, area: &AddrRange) -> Option<Self> {
        let variables = Variables::read(memory, &classes, area)?;
        let globals = Self::among(memory, classes, &variables)?;
        let is_cache = |word: u64| caches::thread_cache(memory, &globals.classes, word).is_some();
        let to_caches = variables.pointers(globals.central_lists()).filter(|&(_, word)| is_cache(word));
        let thread_variables = to_caches.map(|(variable, _)| variable).collect();
        Some(Self { thread_variables, ..globals })
    }

    /// As [`Self::find`], from the address of the table of classes alone, and without the threads' caches.
    pub(super) fn find_near(memory: &Memory, classes_address: u64) -> Option<Self> {
        let classes = Classes::at(memory, classes_address)?;
        let variables = Variables::read(memory, &classes, &(0..u64::MAX))?;
        Self::among(memory, classes, &variables)
    }

    fn among(memory: &Memory, classes: Classes, variables: &Variables) -> Option<Self> {
        let index = variables.find_central(&classes)?;
        let span = variables.any_span(memory, &classes, index)?;
        let central = variables.start + 8 * index as u64;
        let mut pointers = variables.pointers(central_lists(central, &classes));
        let page_map = pointers.find_map(|(slot, leaf)| PageMap::with_leaf(memory, &classes, slot, leaf, &span))?;
        Some(Self { classes, central, page_map, thread_variables: Vec::new() })
    }

    /// The whole array of central lists.
    pub(super) fn central_lists(&self) -> AddrRange {
        central_lists(self.central, &self.classes)
    }
}

fn central_lists(start: u64, classes: &Classes) -> AddrRange {
    start..start + classes.array_length as u64 * CENTRAL_SIZE
}
