//! Reads glibc's heap from outside, without stopping the process or needing symbols.
//!
//! The structures are those of `malloc/malloc.c` and `malloc/arena.c` on 64-bit targets. The totals agree with
//! `mallinfo2`: `in_use` is `uordblks + hblkhd`, `free` is `fordblks`, and `mapped_blocks` is `hblks`. `docs/internals/glibc.md`
//! explains the method and its limits.

mod arena;
mod backoff;
mod bins;
mod block;
mod chunk;
mod chunk_sink;
mod fastbins;
mod free_space;
mod listing;
mod locate;
mod mapped;
mod measure;
mod params;
mod salvage;
mod scattered;
mod segments;
#[cfg(test)]
mod synthetic;
mod thread_cache;
mod walk;

use memsampler_facts::AddrRange;
use memsampler_facts::heaps::Setting;
use memsampler_facts::ledger::MallocSettings;
use memsampler_process::{Mapping, TargetMemory, TargetView};

use super::environment;
use crate::heaps::inspector::{BlockListing, BlockState, Heap, HeapInspector, Usage};
use crate::heaps::memory::Memory;
use crate::heaps::ranges;
use backoff::Backoff;
use listing::Lister;
use locate::{Globals, Missing};
use salvage::Salvage;

/// Reads one process's heap again and again, remembering where things were.
#[derive(Debug, Default)]
pub(super) struct Inspector {
    globals: Option<Globals>,
    is_layout_certain: bool,
    scattered: scattered::Finder,
    mapped: mapped::Finder,
    salvage: Option<Salvage>,
}

impl HeapInspector for Inspector {
    fn read(&mut self, target: &TargetView<'_>) -> Vec<Heap> {
        let data_mappings = locate::data_mappings(target.mappings, target.program_inode);
        let backoff = target.running.map(Backoff::of).unwrap_or_default();
        let memory = Memory::new(target);
        let heap = self.read_memory(&memory, &backoff, &data_mappings);
        let is_unread = heap.as_ref().is_none_or(|heap| heap.usage.is_none());
        let needs_salvage = is_unread && target.running.is_none() && salvage::lacks_globals(&memory, &data_mappings);
        self.salvage = needs_salvage.then(|| Salvage::find(&memory)).flatten();
        self.salvage.as_ref().map(|salvage| salvage.heap(&memory)).or(heap).into_iter().collect()
    }

    fn blocks(&mut self, target: &TargetView<'_>, visit: &mut dyn FnMut(AddrRange) -> bool) -> BlockListing {
        if let Some(salvage) = &self.salvage {
            return salvage.blocks(&Memory::new(target), visit);
        }
        let backoff = target.running.map(Backoff::of).unwrap_or_default();
        self.list_blocks(&Memory::new(target), &backoff, visit).unwrap_or_default()
    }

    fn block_state(&self, memory: &dyn TargetMemory, address: u64, size: u64) -> BlockState {
        block::state(memory, address, size)
    }

    fn environment_settings(&self, environment: &[(String, String)]) -> Vec<(String, String)> {
        environment::settings(environment)
    }
}

impl Inspector {
    fn list_blocks(
        &mut self,
        memory: &Memory,
        backoff: &Backoff,
        visit: &mut dyn FnMut(AddrRange) -> bool,
    ) -> Option<BlockListing> {
        let globals = self.globals?;
        let params = globals.params.read(memory)?;
        let mut lister = Lister::new(memory, backoff);
        for arena in globals.main.ring(memory)? {
            let extent = measure::consistent_extent(backoff, || match arena == globals.main {
                true => segments::of_main(memory, arena, &params, &mut self.scattered),
                false => segments::of_thread(memory, arena, &params),
            })?;
            lister.add_arena(arena, extent);
        }
        let mapped = self.mapped.find(memory, globals.params, &lister.address_space());
        let mut listing = lister.finish(&mapped, visit);
        listing.metadata.push(globals.main.address..globals.main.address + globals.main.layout.size());
        Some(listing)
    }

    fn read_memory(&mut self, memory: &Memory, backoff: &Backoff, data_mappings: &[&Mapping]) -> Option<Heap> {
        // After an exec the old addresses mean nothing.
        let known = self.globals.take().filter(|_| self.is_layout_certain);
        let known = known.and_then(|globals| globals.confirm(memory, data_mappings));
        if known.is_none() {
            *self = Self::default();
        }
        let (globals, arenas) = match known.map_or_else(|| Globals::find(memory, data_mappings), Ok) {
            Ok(found) => found,
            Err(Missing::Unused) => return None,
            Err(Missing::Unreadable) => return Some(Heap::default()),
        };
        let Some(params) = globals.params.read(memory) else { return Some(Heap::default()) };
        self.globals = Some(globals);
        // Until the main arena has memory, two layouts of `mp_` look alike.
        self.is_layout_certain = params.sbrk_base != 0;

        let mut usage = Usage::default();
        let mut ranges = Vec::new();
        for &arena in &arenas {
            let read_extent = || match arena == globals.main {
                true => segments::of_main(memory, arena, &params, &mut self.scattered),
                false => segments::of_thread(memory, arena, &params),
            };
            let Some((owned, part)) = measure::arena(memory, backoff, arena, read_extent) else {
                return Some(Heap::default());
            };
            ranges.extend(owned);
            usage.add(part);
        }
        let mut ranges = ranges::merged(ranges);

        let blocks = self.mapped.find(memory, globals.params, &ranges);
        usage.in_use += blocks.totals.bytes;
        if !blocks.certain {
            usage.unread += memory.resident_bytes(&blocks.ranges);
        }
        ranges.extend(blocks.ranges);
        let ranges = ranges::merged(ranges);
        usage.split_resident(memory.resident_bytes(&ranges));

        let malloc_settings = globals.params.settings(memory);
        // A replacement malloc may leave glibc's set up, but empty.
        (!ranges.is_empty() || usage.in_use > 0).then_some(Heap {
            ranges,
            arenas: arenas.len() as u32,
            mapped_blocks: blocks.totals.count,
            usage: Some(usage),
            file: memory.mapping_at(globals.main.address).map(Mapping::file_name).unwrap_or_default().to_owned(),
            settings: malloc_settings.map(named_settings).unwrap_or_default(),
            malloc_settings,
            ..Heap::default()
        })
    }
}

/// The settings that the program or its user has fixed, under the names of their variables.
fn named_settings(settings: MallocSettings) -> Vec<Setting> {
    let values = [
        ("MALLOC_ARENA_MAX", settings.arena_max, settings.arena_max > 0),
        ("MALLOC_TRIM_THRESHOLD_", settings.trim_threshold, settings.has_fixed_thresholds),
        ("MALLOC_MMAP_THRESHOLD_", settings.mmap_threshold, settings.has_fixed_thresholds),
    ];
    let fixed = values.into_iter().filter(|&(_, _, is_fixed)| is_fixed);
    fixed.map(|(key, value, _)| Setting { key: key.to_owned(), value: value.to_string() }).collect()
}
