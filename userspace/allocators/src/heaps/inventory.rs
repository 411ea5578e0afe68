//! Which allocators one process has.

use std::collections::BTreeSet;

use memsampler_process::{FileId, Mapping, Process};

use crate::probes::Returns;
use crate::probes::files::{AllocatorFile, code_files, find_files};
use crate::registry;

/// Which allocators one process has. It searches again only when the set of mapped code files has changed.
#[derive(Debug, Default)]
pub struct Inventory {
    files: Vec<FileId>,
    /// The names of those whose heap cannot be read.
    pub others: Vec<&'static str>,
    /// Whether one is linked into the code that calls it, where the shim cannot wrap it.
    pub has_linked_in: bool,
}

impl Inventory {
    /// Brings it up to date with `mappings`.
    pub fn update(&mut self, process: &Process, mappings: &[Mapping]) {
        let files: Vec<FileId> = code_files(mappings).map(|mapping| mapping.file).collect();
        if files == self.files {
            return;
        }
        let found = find_files(process, mappings, &[], Returns::default()).unwrap_or_default();
        let names = found.iter().flat_map(|file| file.contents.allocators.iter().copied());
        let others = names.filter(|name| !has_inspector(name)).collect::<BTreeSet<_>>().into_iter().collect();
        *self = Self { files, others, has_linked_in: found.iter().any(AllocatorFile::has_linked_in) };
    }
}

fn has_inspector(name: &str) -> bool {
    registry::by_name(name).is_some_and(|allocator| allocator.heap_inspector().is_some())
}
