//! Reads glibc's heap from outside, without stopping the process or needing symbols.
//!
//! `docs/glibc.md` explains the method and its limits. The structures are those of `malloc/malloc.c` and
//! `malloc/arena.c` on 64-bit targets.

mod arena;
mod bins;
mod block;
mod chunk;
mod fastbins;
mod locate;
mod mapped;
mod measure;
mod memory;
mod pace;
mod params;
mod scattered;
mod segments;
mod spans;
#[cfg(test)]
mod synthetic;
mod tally;
mod walk;
mod window;

use std::ops::Range;

use memsampler_facts::ledger::MallocSettings;
use memsampler_process::{Mapping, Process, page_size};

pub use block::{BlockProbe, BlockState};
use locate::{Missing, Roots};
use memory::Memory;
use pace::Pace;

/// What glibc's malloc holds in one process.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Heap {
    /// The allocator's address space, sorted, disjoint and in whole pages: the brk heap, each arena heap with its
    /// `PROT_NONE` tail, and each separately mapped block.
    pub ranges: Vec<Range<u64>>,
    /// The number of arenas, or 0 if they could not be listed.
    pub arenas: u32,
    /// The number of separately mapped blocks, as `mallinfo2`'s `hblks`.
    pub mapped_blocks: u64,
    /// `None` if the allocator's own state could not be read.
    pub usage: Option<Usage>,
    /// The settings in force.
    pub settings: Option<MallocSettings>,
}

/// How the heap is used, in bytes.
///
/// `in_use_resident`, `free_resident` and `unread` sum to the resident bytes of [`Heap::ranges`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// As `mallinfo2`'s `uordblks + hblkhd`.
    pub in_use: u64,
    /// As `mallinfo2`'s `fordblks`.
    pub free: u64,
    /// The part of `in_use` that is in RAM.
    pub in_use_resident: u64,
    /// The part of `free` that is in RAM.
    pub free_resident: u64,
    /// The part of `free_resident` that `malloc_trim(0)` would return.
    pub trimmable: u64,
    /// Resident bytes that stayed torn after retries, or whose headers are swapped out or corrupt.
    pub unread: u64,
    /// Bytes of arenas, resident or not, that are in neither `in_use` nor `free`. Each is too low by at most this.
    pub unread_size: u64,
}

/// Reads one process's heap again and again, remembering where things were.
#[derive(Debug, Default)]
pub struct HeapReader {
    roots: Option<Roots>,
    scattered: scattered::Finder,
    mapped: mapped::Finder,
}

impl HeapReader {
    /// Reads the heap, or returns `None` if the process does not use glibc's malloc.
    ///
    /// `mappings` come from [`Process::smaps`]. `resident` holds the sorted, disjoint runs of pages that are in RAM.
    /// A page outside them is read only once `pagemap` shows that it has since arrived, so nothing is faulted in.
    pub fn read(&mut self, process: &Process, mappings: &[Mapping], resident: &[Range<u64>]) -> Option<Heap> {
        let homes = locate::homes(process, mappings);
        let Ok(target) = process.memory() else {
            return (!homes.is_empty()).then(Heap::default);
        };
        let memory = Memory::new(&target, page_size(), mappings, resident);
        self.read_memory(&memory, &Pace::of(process), &homes)
    }

    fn read_memory(&mut self, memory: &Memory, pace: &Pace, homes: &[&Mapping]) -> Option<Heap> {
        // After an exec the old addresses mean nothing.
        let known = self.roots.take().and_then(|roots| roots.confirm(memory, homes));
        if known.is_none() {
            *self = Self::default();
        }
        let (roots, arenas) = match known.map_or_else(|| Roots::find(memory, homes), Ok) {
            Ok(found) => found,
            Err(Missing::Unused) => return None,
            Err(Missing::Unreadable) => return Some(Heap::default()),
        };
        let Some(params) = roots.params.read(memory) else { return Some(Heap::default()) };
        // Until the main arena has memory, two layouts of `mp_` look alike.
        self.roots = Some(roots).filter(|_| params.sbrk_base != 0);

        let mut usage = Usage::default();
        let mut ranges = Vec::new();
        for &arena in &arenas {
            let survey = || match arena == roots.main {
                true => segments::of_main(memory, arena, &params, &mut self.scattered),
                false => segments::of_thread(memory, arena, &params),
            };
            let Some((owned, part)) = measure::arena(memory, pace, arena, survey) else {
                return Some(Heap::default());
            };
            ranges.extend(owned);
            usage.add(part);
        }
        let mut ranges = spans::merged(ranges);

        let blocks = self.mapped.find(memory, roots.params, &ranges);
        usage.in_use += blocks.totals.bytes;
        if !blocks.certain {
            usage.unread += memory.resident_bytes(&blocks.ranges);
        }
        ranges.extend(blocks.ranges);
        let ranges = spans::merged(ranges);
        usage.settle(memory.resident_bytes(&ranges));

        // A replacement malloc may leave glibc's set up, but empty.
        (!ranges.is_empty() || usage.in_use > 0).then_some(Heap {
            ranges,
            arenas: arenas.len() as u32,
            mapped_blocks: blocks.totals.count,
            usage: Some(usage),
            settings: roots.params.settings(memory),
        })
    }
}

impl Usage {
    fn add(&mut self, arena: Self) {
        self.in_use += arena.in_use;
        self.free += arena.free;
        self.free_resident += arena.free_resident;
        self.trimmable += arena.trimmable;
        self.unread += arena.unread;
        self.unread_size += arena.unread_size;
    }

    /// Whatever is resident, and neither free nor unread, is in use.
    fn settle(&mut self, resident: u64) {
        self.free_resident = self.free_resident.min(resident);
        self.trimmable = self.trimmable.min(self.free_resident);
        self.unread = self.unread.min(resident - self.free_resident);
        self.in_use_resident = resident - self.free_resident - self.unread;
    }
}
