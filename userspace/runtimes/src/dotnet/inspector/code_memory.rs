//! The memory that assemblies take outside the GC's heap.

use std::collections::BTreeSet;

use memsampler_facts::AddrRange;
use memsampler_process::{Mapping, TargetView};
use rustc_hash::FxHashMap;

use super::located::Located;
use crate::api::words::merged;
use crate::dotnet::clr::loader_heaps;

/// A program with more collectible contexts than this has the loader heaps of the rest found by their marks.
const MAX_ALLOCATORS: usize = 256;

#[derive(Default)]
pub(super) struct Code {
    pub assemblies: Option<u64>,
    /// The copies of assemblies that no file on disk backs.
    pub images: Vec<AddrRange>,
    pub loader_heaps: Vec<AddrRange>,
}

/// Remembers the assemblies that can never be unloaded, so that a census reads only the new ones.
#[derive(Default)]
pub(super) struct CodeMemory {
    /// The images in memory, by the assembly's entry in the list.
    permanent: FxHashMap<u64, Vec<AddrRange>>,
}

impl CodeMemory {
    pub fn read(&mut self, target: &TargetView<'_>, located: &Located) -> Option<Code> {
        let memory = target.memory;
        let list = located.assemblies?;
        let entries = list.entries(memory)?;
        let global_allocator = located.modules.allocator(memory, located.modules.core_library);
        let mut allocators = BTreeSet::new();
        let mut images = Vec::new();
        // The newest assembly may be half loaded, or be newer than the list of mappings.
        let mut is_settled = true;
        for &entry in &entries {
            if let Some(known) = self.permanent.get(&entry) {
                images.extend_from_slice(known);
                continue;
            }
            let Some(module) = list.module(memory, entry) else { continue };
            let all = located.modules.images(memory, module);
            is_settled &= all.iter().all(|image| target.mapping_at(image.range.start).is_some());
            let own: Vec<AddrRange> = all.iter().filter_map(|image| pages_in_memory(target, &image.range)).collect();
            images.extend_from_slice(&own);
            match located.modules.allocator(memory, module) {
                Some(allocator) if Some(allocator) != global_allocator => drop(allocators.insert(allocator)),
                Some(_) if is_settled && Some(&entry) != entries.last() => drop(self.permanent.insert(entry, own)),
                _ => {}
            }
        }
        let allocators = global_allocator.into_iter().chain(allocators).take(MAX_ALLOCATORS);
        let loader_heaps = allocators.flat_map(|allocator| loader_heaps::reservations(target, allocator)).collect();
        Some(Code { assemblies: Some(entries.len() as u64), images: merged(images), loader_heaps })
    }
}

/// The pages of an image, unless it is a mapped file or lies in a block from malloc.
fn pages_in_memory(target: &TargetView<'_>, image: &AddrRange) -> Option<AddrRange> {
    let ends = [target.mapping_at(image.start)?, target.mapping_at(image.end - 1)?];
    let is_copy = image.start.is_multiple_of(target.page_size) && ends.into_iter().all(is_in_memory);
    is_copy.then(|| image.start..image.end.next_multiple_of(target.page_size))
}

fn is_in_memory(mapping: &Mapping) -> bool {
    let is_memory_file = ["/dev/zero", "/memfd:", "/dev/shm/"].iter().any(|start| mapping.name.starts_with(start));
    mapping.is_anonymous() || (is_memory_file && mapping.name.ends_with("(deleted)"))
}
