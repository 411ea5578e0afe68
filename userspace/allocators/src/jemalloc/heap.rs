//! Reads the heaps of jemalloc 5.1 to 5.3 from outside, without stopping the process or needing symbols.
//!
//! The structures are those of `include/jemalloc/internal/` on 64-bit targets. `in_use` and `cached` add up to
//! `stats.allocated`. `docs/internals/jemalloc.md` explains the method and its limits.

mod base;
mod block;
mod cache_bins;
mod caches;
mod extent;
mod instance;
mod listing;
mod locate;
mod measure;
mod retry;
mod rtree;
mod scan;
mod settings;
#[cfg(any(test, fuzzing))]
pub(crate) mod synthetic;
mod words;

use std::hash::{DefaultHasher, Hash, Hasher};

use memsampler_facts::AddrRange;
use memsampler_process::{Process, TargetMemory, TargetView};

use crate::heaps::inspector::{BlockListing, BlockState, Heap, HeapInspector};
use crate::heaps::ranges;
use block::Checker;
use instance::Instance;
use locate::StaticData;
use retry::Retry;
use scan::Target;

const MAX_INSTANCES: usize = 8;

/// Reads one process's heaps again and again, remembering where things were.
#[derive(Debug, Default)]
pub(crate) struct Inspector {
    instances: Vec<Instance>,
    /// A hash of where the files' static data lay at the last reading. It changes when a file is loaded.
    layout: u64,
    search: Retry,
    /// Whether the last reading found jemalloc's structures.
    is_present: bool,
    /// The number of threads when they were last searched for a background thread, and the result.
    background_thread: Option<(u32, Option<bool>)>,
    checker: Option<Checker>,
}

impl HeapInspector for Inspector {
    fn read(&mut self, view: &TargetView<'_>) -> Vec<Heap> {
        let data = locate::static_data(view.mappings, view.page_size);
        let layout = hash_of(&data);
        if std::mem::replace(&mut self.layout, layout) != layout {
            self.search = Retry::default();
            self.instances.retain(|instance| data.iter().any(|data| instance.is_in(data)));
        }
        let is_search_due = self.search.is_due();
        if data.is_empty() || !(self.is_present || is_search_due) {
            return Vec::new();
        }
        let target = Target::new(view);
        self.is_present = !target.base.ranges.is_empty();
        if !self.is_present {
            self.instances.clear();
            return Vec::new();
        }
        let mut heaps = self.read_instances(&target, &data, is_search_due);
        self.add_background_thread(view.running, &mut heaps);
        heaps
    }

    fn blocks(&mut self, view: &TargetView<'_>, visit: &mut dyn FnMut(AddrRange) -> bool) -> BlockListing {
        let target = Target::new(view);
        let mut listing = BlockListing { knows_caches: !self.instances.is_empty(), ..BlockListing::default() };
        self.instances.iter().all(|instance| instance.list(&target, &mut listing, visit));
        listing.unread = ranges::merged(listing.unread);
        listing.metadata = target.base.ranges;
        listing
    }

    fn select(&mut self, _memory: &dyn TargetMemory, root: u64) {
        self.checker = Checker::decode(root);
    }

    fn block_state(&self, memory: &dyn TargetMemory, address: u64, _size: u64) -> BlockState {
        self.checker.map_or(BlockState::Unknown, |checker| checker.state(memory, address))
    }

    fn environment_settings(&self, environment: &[(String, String)]) -> Vec<(String, String)> {
        settings::from_environment(environment)
    }
}

impl Inspector {
    fn read_instances(&mut self, target: &Target, data: &[StaticData], is_search_due: bool) -> Vec<Heap> {
        let mut unclaimed = target.base.arenas();
        let mut heaps: Vec<Heap> = self.instances.iter_mut().map(|one| one.read(target, &mut unclaimed)).collect();
        // Another copy may be there only while some arena belongs to none that is known.
        let mut by_size: Vec<&StaticData> = data.iter().filter(|_| is_search_due).collect();
        by_size.sort_by_key(|data| ranges::length(&data.range));
        for data in by_size {
            if unclaimed.is_empty() {
                break;
            }
            for tree in locate::trees(&target.memory, &target.base, &data.range) {
                if self.instances.len() < MAX_INSTANCES && self.instances.iter().all(|known| known.tree != tree) {
                    let mut instance = Instance::new(target, tree, data);
                    heaps.push(instance.read(target, &mut unclaimed));
                    self.instances.push(instance);
                }
            }
        }
        if heaps.is_empty() {
            heaps.push(Heap::default());
        }
        // What is left are arenas that have never allocated, unless it belongs to a copy that could not be read.
        let rest = target.base.of_arenas(&unclaimed);
        let index = heaps.iter().position(|heap| heap.usage.is_none()).unwrap_or_default();
        measure::add_metadata(&target.memory, &mut heaps[index], rest);
        heaps
    }

    fn add_background_thread(&mut self, process: Option<&Process>, heaps: &mut [Heap]) {
        let Some((process, status)) = process.and_then(|process| Some((process, process.status().ok()?))) else {
            return;
        };
        let known = self.background_thread.filter(|&(threads, _)| threads == status.threads);
        let found = known.map_or_else(|| settings::has_background_thread(process), |(_, found)| found);
        self.background_thread = Some((status.threads, found));
        // A thread's name does not tell which copy it serves.
        let Some(is_running) = found.filter(|&is_running| !is_running || heaps.len() == 1) else { return };
        for heap in heaps {
            heap.settings.push(settings::setting("background_thread", is_running));
        }
    }
}

fn hash_of(data: &[StaticData]) -> u64 {
    let mut hasher = DefaultHasher::new();
    data.iter().for_each(|data| (data.file.file, data.range.start).hash(&mut hasher));
    hasher.finish()
}
