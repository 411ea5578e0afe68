//! Which allocators one process has.

use std::collections::BTreeSet;

use memsampler_process::{FileId, TargetView};

use super::inspector::Heap;
use crate::probes::files::{AllocatorFile, code_files, files_of};
use crate::registry;

/// With less memory than this left without an owner, no heap that matters is missing.
const MIN_MISSING_HEAP: u64 = 1 << 20;

/// Which allocators one process has. It searches again only when the set of mapped code files has changed.
#[derive(Debug, Default)]
pub struct Inventory {
    files: Vec<FileId>,
    /// The names of those whose heap must be missing if no inspector finds it.
    expected: BTreeSet<&'static str>,
    /// Whether one is linked into the code that calls it, where the shim cannot wrap it.
    pub has_linked_in: bool,
}

impl Inventory {
    /// Brings it up to date with the mappings of `target`.
    pub fn update(&mut self, target: &TargetView<'_>) {
        let files: Vec<FileId> = code_files(target.mappings).map(|mapping| mapping.file).collect();
        if files == self.files {
            return;
        }
        let found = files_of(target);
        let names = found.iter().flat_map(|file| file.contents.allocators.iter().copied());
        let expected = names.filter(|name| !is_readable_c_library(name)).collect();
        *self = Self { files, expected, has_linked_in: found.iter().any(AllocatorFile::has_linked_in) };
    }

    /// The allocators that have a heap which could not be read, while `unowned` bytes in RAM or swap have no owner.
    pub fn unread(&self, heaps: &[Heap], unowned: u64) -> UnreadAllocators {
        // A library may hold an allocator that is never called, and so has no heap to find.
        let expected = self.expected.iter().copied().filter(|_| unowned >= MIN_MISSING_HEAP);
        let missing = expected.filter(|&name| heaps.iter().all(|heap| heap.allocator != name));
        let all: BTreeSet<_> =
            missing.chain(heaps.iter().filter(|heap| heap.usage.is_none()).map(|heap| heap.allocator)).collect();
        let others = all.iter().filter(|name| !is_readable_c_library(name)).map(|&name| name.to_owned()).collect();
        UnreadAllocators { all, others }
    }
}

/// The names of the allocators whose heaps could not be read.
#[derive(Debug)]
pub struct UnreadAllocators {
    /// Every one.
    pub all: BTreeSet<&'static str>,
    /// Those that are no C library with an inspector.
    pub others: Vec<String>,
}

/// A C library is there even if its malloc is never called, and its inspector can tell.
fn is_readable_c_library(name: &str) -> bool {
    registry::by_name(name).is_some_and(|allocator| allocator.is_in_c_library() && allocator.heap_inspector().is_some())
}
