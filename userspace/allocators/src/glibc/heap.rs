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
mod fastbins;
mod free_space;
mod locate;
mod mapped;
mod measure;
mod params;
mod scattered;
mod segments;
#[cfg(test)]
mod synthetic;
mod walk;

use memsampler_process::{Mapping, TargetMemory, TargetView};

use super::environment;
use crate::heaps::inspector::{BlockState, Heap, HeapInspector, Usage};
use crate::heaps::memory::Memory;
use crate::heaps::ranges;
use backoff::Backoff;
use locate::{Globals, Missing};

/// Reads one process's heap again and again, remembering where things were.
#[derive(Debug, Default)]
pub(super) struct Inspector {
    globals: Option<Globals>,
    scattered: scattered::Finder,
    mapped: mapped::Finder,
}

impl HeapInspector for Inspector {
    fn read(&mut self, target: &TargetView<'_>) -> Option<Heap> {
        let data_mappings = locate::data_mappings(target.mappings, target.program_inode);
        let backoff = target.running.map(Backoff::of).unwrap_or_default();
        self.read_memory(&Memory::new(target), &backoff, &data_mappings)
    }

    fn block_state(&self, memory: &dyn TargetMemory, address: u64, size: u64) -> BlockState {
        block::state(memory, address, size)
    }

    fn environment_settings(&self, environment: &[(String, String)]) -> Vec<(String, String)> {
        environment::settings(environment)
    }
}

impl Inspector {
    fn read_memory(&mut self, memory: &Memory, backoff: &Backoff, data_mappings: &[&Mapping]) -> Option<Heap> {
        // After an exec the old addresses mean nothing.
        let known = self.globals.take().and_then(|globals| globals.confirm(memory, data_mappings));
        if known.is_none() {
            *self = Self::default();
        }
        let (globals, arenas) = match known.map_or_else(|| Globals::find(memory, data_mappings), Ok) {
            Ok(found) => found,
            Err(Missing::Unused) => return None,
            Err(Missing::Unreadable) => return Some(Heap::default()),
        };
        let Some(params) = globals.params.read(memory) else { return Some(Heap::default()) };
        // Until the main arena has memory, two layouts of `mp_` look alike.
        self.globals = Some(globals).filter(|_| params.sbrk_base != 0);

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

        // A replacement malloc may leave glibc's set up, but empty.
        (!ranges.is_empty() || usage.in_use > 0).then_some(Heap {
            ranges,
            arenas: arenas.len() as u32,
            mapped_blocks: blocks.totals.count,
            usage: Some(usage),
            settings: globals.params.settings(memory),
            ..Heap::default()
        })
    }
}
