//! Which allocators one process has.

use std::collections::BTreeSet;

use memsampler_process::{FileId, Mapping, Process};

use crate::contents::C_LIBRARIES;
use crate::homes::{Home, code_files, find};

/// Which allocators one process has. It looks again only when other code is mapped.
#[derive(Debug, Default)]
pub struct Inventory {
    files: Vec<FileId>,
    /// The names of all but glibc's, whose heap alone can be read.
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
        let homes = find(process, mappings, &[], crate::Returns::default()).unwrap_or_default();
        let names = homes.iter().flat_map(|home| home.contents.allocators.iter().copied());
        let others = names.filter(|name| *name != C_LIBRARIES[0]).collect::<BTreeSet<_>>().into_iter().collect();
        *self = Self { files, others, has_linked_in: homes.iter().any(Home::has_linked_in) };
    }
}
