//! Reads mimalloc's heap from outside, without stopping the process or needing symbols.
//!
//! The structures are those of `include/mimalloc/types.h` in versions 2 and 3, on 64-bit targets.
//! `docs/internals/other-allocators.md` explains the method and its limits.

mod arena;
mod delayed;
mod page;
mod pages;
mod search;
mod segment;
#[cfg(any(test, fuzzing))]
pub(super) mod synthetic;

use memsampler_facts::AddrRange;
use memsampler_facts::heaps::Setting;
use memsampler_process::{TargetMemory, TargetView};

use crate::heaps::inspector::{BlockListing, BlockState, Heap, HeapInspector};
use crate::heaps::memory::Memory;
use crate::heaps::variables;
use arena::Arena;
pub use page::Page;
use page::Parts;
pub use pages::Pages;
use segment::{SEGMENT_ALIGNMENT, Segment};

/// Reads one process's heap again and again, remembering where its arenas were.
#[derive(Debug, Default)]
pub(super) struct Inspector {
    arenas: Vec<Arena>,
}

impl HeapInspector for Inspector {
    fn read(&mut self, target: &TargetView<'_>) -> Vec<Heap> {
        let memory = Memory::new(target);
        let Some(pages) = Pages::read_memory(&memory, &std::mem::take(&mut self.arenas)) else { return Vec::new() };
        let heap = Heap {
            root: pages.arenas.first().map_or(0, |arena| arena.subprocess),
            file: pages.landmarks.iter().find_map(|&address| memory.file_with_variable(address)).unwrap_or_default(),
            ranges: pages.ranges().to_vec(),
            arenas: pages.arenas.len() as u32,
            usage: Some(pages.usage(&memory)),
            settings: pages.pages().first().map(version_setting).into_iter().collect(),
            ..Heap::default()
        };
        self.arenas = pages.arenas;
        vec![heap]
    }

    fn select(&mut self, memory: &dyn TargetMemory, root: u64) {
        self.arenas = Arena::all_of(&Memory::without_mappings(memory), root);
    }

    fn blocks(&mut self, target: &TargetView<'_>, visit: &mut dyn FnMut(AddrRange) -> bool) -> BlockListing {
        let Some(pages) = Pages::read_memory(&Memory::new(target), &self.arenas) else {
            return BlockListing::default();
        };
        let unread = pages.blocks(target, &|_| true, &mut |_, block| visit(block));
        BlockListing { knows_caches: pages.knows_delayed, unread, metadata: Vec::new() }
    }

    fn block_state(&self, memory: &dyn TargetMemory, address: u64, _size: u64) -> BlockState {
        let memory = Memory::without_mappings(memory);
        match self.state(&memory, address) {
            // One torn copy could show a live block as free.
            BlockState::Freed => self.state(&memory, address),
            state => state,
        }
    }

    fn environment_settings(&self, environment: &[(String, String)]) -> Vec<(String, String)> {
        variables::with_prefixes(environment, &["MIMALLOC_", "ARROW_DEFAULT_MEMORY_POOL"])
    }
}

/// The versions differ in how they can be made to give memory back.
fn version_setting(page: &Page) -> Setting {
    Setting { key: "version".to_owned(), value: page.versions().to_owned() }
}

impl Inspector {
    fn state(&self, memory: &Memory, address: u64) -> BlockState {
        let mut parts = Parts::default();
        if let Some(arena) = self.arenas.iter().find(|arena| arena.range.contains(&address)) {
            arena.read_around(memory, address, &mut parts);
        } else if let Some(segment) = Segment::at(memory, address.saturating_sub(1) & !(SEGMENT_ALIGNMENT - 1)) {
            // A block with a very large alignment starts a whole segment after its header.
            segment.read(memory, &mut parts);
        }
        let is_in = |ranges: &[AddrRange]| ranges.iter().any(|range| range.contains(&address));
        match parts.pages.iter().find(|page| page.extent.contains(&address)) {
            Some(page) => match page.free_blocks(memory, &[]) {
                Some(free) if !free.is_held(address) => BlockState::Freed,
                _ => BlockState::MaybeLive,
            },
            None if is_in(&parts.ranges) && !is_in(&parts.unread) => BlockState::Freed,
            None => BlockState::Unknown,
        }
    }
}
