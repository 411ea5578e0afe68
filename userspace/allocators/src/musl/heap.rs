//! Reads the heap of mallocng, which is musl's malloc from 1.2.1, without stopping the process or needing symbols.
//!
//! The structures are those of `src/malloc/mallocng/meta.h` on 64-bit targets. It has no caches, and no way to be asked
//! for memory back. `docs/internals/other-allocators.md` explains the method and its limits.

mod areas;
mod group;
#[cfg(any(test, fuzzing))]
pub(super) mod synthetic;

use memsampler_facts::AddrRange;
use memsampler_process::{Page, TargetMemory, TargetView};

use crate::heaps::inspector::{BlockListing, BlockState, Heap, HeapInspector, Usage};
use crate::heaps::memory::Memory;
use crate::heaps::ranges;
use crate::heaps::window::Window;
use group::{FREED_MARK, Group, Slot, Source};

/// Reads one process's heap. Finding it is so cheap that nothing is remembered.
#[derive(Debug, Default)]
pub(super) struct Inspector {}

impl HeapInspector for Inspector {
    fn read(&mut self, target: &TargetView<'_>) -> Vec<Heap> {
        let memory = Memory::new(target);
        let firsts = areas::find(&memory);
        if firsts.is_empty() {
            return Vec::new();
        }
        let mut totals = Totals::default();
        let areas = areas::walk(&memory, &firsts, &mut |group| totals.add(&memory, &group));
        let heap = areas.map(|areas| totals.into_heap(&memory, &areas)).unwrap_or_default();
        vec![Heap { file: file_name(target), ..heap }]
    }

    fn blocks(&mut self, target: &TargetView<'_>, visit: &mut dyn FnMut(AddrRange) -> bool) -> BlockListing {
        let memory = Memory::new(target);
        let mut groups = Vec::new();
        let Some(areas) = areas::walk(&memory, &areas::find(&memory), &mut |group| groups.push(group)) else {
            return BlockListing::default();
        };
        groups.sort_unstable_by_key(|group| group.start);
        let mut window = Window::new(&memory);
        let mut unread = Vec::new();
        let mut goes_on = true;
        for group in &groups {
            if !goes_on {
                unread.push(group.range());
                continue;
            }
            goes_on = group.slots(true).all(|slot| {
                match Slot::read(&mut window, slot.clone()) {
                    Some(Slot::Block(block)) => return visit(block),
                    Some(Slot::Group | Slot::Freed) => {}
                    // Its whole group has been unmapped since.
                    None if target.running.is_some() && target.memory.page(slot.start - 1) == Page::Absent => {}
                    None => unread.push(slot),
                }
                true
            });
        }
        BlockListing { knows_caches: true, unread: ranges::merged(unread), metadata: ranges::merged(areas) }
    }

    fn block_state(&self, memory: &dyn TargetMemory, address: u64, _size: u64) -> BlockState {
        let mark = address.wrapping_sub(3);
        // malloc writes the header, so the page of a live block's header is never absent.
        if memory.page(mark) == Page::Absent {
            return BlockState::Freed;
        }
        match memory.u8_at(mark) {
            Some(FREED_MARK) => BlockState::Freed,
            Some(_) => BlockState::MaybeLive,
            None => BlockState::Unknown,
        }
    }

    fn environment_settings(&self, _environment: &[(String, String)]) -> Vec<(String, String)> {
        Vec::new()
    }
}

/// The shared library, which is also the dynamic linker, or else the program.
fn file_name(target: &TargetView<'_>) -> String {
    let is_library = |name: &str| name.starts_with("ld-musl-") || name == "libc.so";
    let library = target.mappings.iter().find(|mapping| is_library(mapping.file_name()));
    let file = library.or_else(|| target.mappings.iter().find(|mapping| target.is_program(mapping)));
    file.map(|mapping| mapping.file_name().to_owned()).unwrap_or_default()
}

/// The sums over the groups so far.
#[derive(Default)]
struct Totals {
    mappings: Vec<AddrRange>,
    /// The slots in use, among them those that have a nested group.
    held: u64,
    /// The latter.
    nested: u64,
    free: u64,
    free_resident: u64,
    lone_blocks: u64,
}

impl Totals {
    fn add(&mut self, memory: &Memory, group: &Group) {
        match (group.mapping(), self.mappings.last_mut()) {
            // The kernel puts each mapping below the one before, so joining them here leaves few to sort.
            (Some(mapping), Some(last)) if mapping.end == last.start => last.start = mapping.start,
            (mapping, _) => self.mappings.extend(mapping),
        }
        self.held = self.held.saturating_add(group.held_bytes());
        self.free = self.free.saturating_add(group.free_bytes());
        self.lone_blocks += u64::from(group.is_lone);
        if group.source == Source::Nested {
            self.nested += group.outer_slot_size();
        }
        if group.free_bytes() > 0 && group.source != Source::Donated {
            self.free_resident = self.free_resident.saturating_add(free_resident(memory, group));
        }
    }

    fn into_heap(mut self, memory: &Memory, areas: &[AddrRange]) -> Heap {
        let metadata = memory.resident_bytes(areas);
        self.mappings.extend_from_slice(areas);
        let ranges = ranges::merged(self.mappings.iter().map(|range| memory.whole_pages(range)).collect());
        let mut usage = Usage {
            in_use: self.held.saturating_sub(self.nested),
            free: self.free,
            free_resident: self.free_resident.saturating_add(metadata),
            metadata: Some(metadata),
            ..Usage::default()
        };
        usage.split_resident(memory.resident_bytes(&ranges));
        Heap { ranges, mapped_blocks: self.lone_blocks, usage: Some(usage), ..Heap::default() }
    }
}

fn free_resident(memory: &Memory, group: &Group) -> u64 {
    let range = group.range();
    if ranges::containing(memory.resident, range.start).is_some_and(|run| run.end >= range.end) {
        return group.free_bytes();
    }
    group.slots(false).map(|slot| memory.resident_bytes(&[slot])).sum()
}
