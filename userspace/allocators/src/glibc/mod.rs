//! glibc's malloc.

mod advice;
mod own_frames;

pub mod heap;

use std::fs::File;
use std::path::Path;

use memsampler_process::{Mapping, Process};

use crate::{Allocator, EntryPoint, Functions, Signature};

/// `reallocarray`, `strdup`, `free_sized` and `operator new` all end in one of these.
const ENTRY_POINTS: &[EntryPoint] = &[
    EntryPoint { name: "malloc", signature: Signature::Malloc },
    EntryPoint { name: "calloc", signature: Signature::Calloc },
    EntryPoint { name: "realloc", signature: Signature::Realloc },
    EntryPoint { name: "aligned_alloc", signature: Signature::Aligned },
    EntryPoint { name: "memalign", signature: Signature::Aligned },
    EntryPoint { name: "posix_memalign", signature: Signature::PosixMemalign },
    EntryPoint { name: "valloc", signature: Signature::Paged },
    EntryPoint { name: "pvalloc", signature: Signature::Paged },
    EntryPoint { name: "free", signature: Signature::Free },
];

/// For an image that was put together file by file, with the loader elsewhere.
const USUAL_FOLDERS: [&str; 4] = ["/lib/x86_64-linux-gnu", "/lib/aarch64-linux-gnu", "/lib64", "/usr/lib"];

pub(crate) struct Glibc;

impl Allocator for Glibc {
    fn name(&self) -> &'static str {
        "glibc"
    }

    fn own_frames(&self) -> &'static memsampler_facts::own_frames::OwnFrames {
        &own_frames::OWN_FRAMES
    }

    fn advice(&self) -> Option<&'static crate::advice::Advice> {
        Some(&advice::ADVICE)
    }

    fn entry_points(&self) -> &'static [EntryPoint] {
        ENTRY_POINTS
    }

    fn prefixes<'data>(&self, functions: &Functions<'data>) -> Vec<&'data str> {
        functions.unprefixed_if(&["__libc_malloc", "__libc_mallopt"])
    }

    fn locate(&self, process: &Process, mappings: &[Mapping]) -> Option<File> {
        let named = |test: fn(&str) -> bool| mappings.iter().find(|mapping| test(mapping.file_name()));
        // Just after exec only the loader is mapped, and glibc keeps the two side by side.
        let loader = named(is_loader)?;
        if let Some(library) = named(is_library) {
            return process.open_mapped(library).ok();
        }
        let mut folders = Path::new(&loader.name).parent().into_iter().chain(USUAL_FOLDERS.map(Path::new));
        folders.find_map(|folder| process.open_file(&folder.join("libc.so.6")).ok())
    }
}

/// Whether a file of this name is glibc.
pub fn is_library(file_name: &str) -> bool {
    file_name == "libc.so.6" || (file_name.starts_with("libc-2.") && file_name.ends_with(".so"))
}

pub(crate) fn is_loader(file_name: &str) -> bool {
    file_name.starts_with("ld-linux") || file_name.starts_with("ld-2.")
}
