//! Reads the heap of gperftools' tcmalloc from outside, without stopping the process or needing symbols.
//!
//! The structures are those of `span.h`, `pagemap.h`, `central_freelist.h` and `thread_cache.h` on 64-bit targets.
//! `in_use` agrees with the property `generic.current_allocated_bytes`.
//! `docs/internals/other-allocators.md` explains the method and its limits.

mod caches;
mod classes;
mod locate;
mod measure;
mod page_map;
mod span;
#[cfg(any(test, fuzzing))]
pub(super) mod synthetic;

use memsampler_facts::AddrRange;
use memsampler_process::{TargetMemory, TargetView};

use crate::heaps::inspector::{BlockListing, BlockState, Heap, HeapInspector};
use crate::heaps::memory::Memory;
use crate::heaps::variables;
use classes::Classes;
use locate::Globals;

/// Reads one process's heap again and again, remembering where the variables were.
#[derive(Debug, Default)]
pub(super) struct Inspector {
    globals: Option<Globals>,
    /// The starts of the areas that were searched in vain.
    searched: Vec<u64>,
    /// The readings since those areas last changed.
    readings: u64,
}

impl HeapInspector for Inspector {
    fn read(&mut self, target: &TargetView<'_>) -> Vec<Heap> {
        let memory = Memory::new(target);
        // After an exec the old addresses mean nothing.
        self.globals.take_if(|globals| {
            globals.thread_variables.is_empty() || Classes::at(&memory, globals.classes.address).is_none()
        });
        if self.globals.is_none() {
            self.globals = self.search(&memory);
        }
        let Some(globals) = &self.globals else { return Vec::new() };
        let root = globals.classes.address;
        let (ranges, usage) = measure::usage(target, &memory, globals).unzip();
        let file = memory.file_with_variable(root).unwrap_or_default();
        vec![Heap { root, file, ranges: ranges.unwrap_or_default(), usage, ..Heap::default() }]
    }

    fn blocks(&mut self, target: &TargetView<'_>, visit: &mut dyn FnMut(AddrRange) -> bool) -> BlockListing {
        self.globals.as_ref().and_then(|globals| measure::blocks(target, globals, visit)).unwrap_or_default()
    }

    fn select(&mut self, memory: &dyn TargetMemory, root: u64) {
        self.globals = Globals::find_near(&Memory::without_mappings(memory), root);
    }

    fn block_state(&self, memory: &dyn TargetMemory, address: u64, _size: u64) -> BlockState {
        let memory = Memory::without_mappings(memory);
        let state = || self.state(&memory, address).unwrap_or(BlockState::Unknown);
        match state() {
            // One torn copy could show a live block as free.
            BlockState::Freed => state(),
            other => other,
        }
    }

    fn environment_settings(&self, environment: &[(String, String)]) -> Vec<(String, String)> {
        variables::with_prefixes(environment, &["TCMALLOC_"])
    }
}

impl Inspector {
    /// Searches ever more seldom while nothing is found. tcmalloc fills its tables soon after it is loaded.
    fn search(&mut self, memory: &Memory) -> Option<Globals> {
        let areas = locate::data_areas(memory);
        let starts: Vec<u64> = areas.iter().map(|area| area.start).collect();
        self.readings = if starts == self.searched { self.readings + 1 } else { 1 };
        self.searched = starts;
        if !self.readings.is_power_of_two() {
            return None;
        }
        let globals = areas.iter().find_map(|area| Globals::find(memory, locate::find_classes(memory, area)?, area))?;
        self.searched.clear();
        Some(globals)
    }

    fn state(&self, memory: &Memory, address: u64) -> Option<BlockState> {
        let Globals { classes, page_map, .. } = self.globals.as_ref()?;
        // The page of a live block's first byte is always entered, so only a free span can be missed.
        let span = page_map.span_at(memory, classes, address)?;
        let is_held = span.free_blocks(memory, classes)?.is_held(address);
        Some(if is_held { BlockState::MaybeLive } else { BlockState::Freed })
    }
}
