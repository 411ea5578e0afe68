//! glibc's malloc.

pub mod heap;

use std::fs::File;
use std::path::Path;

use memsampler_process::{Mapping, Process};
use object::{Object, ObjectSymbol};

use crate::{Allocator, EntryPoint, Signature};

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
const USUAL_FOLDERS: [&str; 3] = ["/lib/x86_64-linux-gnu", "/lib64", "/usr/lib"];

pub(crate) struct Glibc;

impl Allocator for Glibc {
    fn entry_points(&self) -> &'static [EntryPoint] {
        ENTRY_POINTS
    }

    fn locate(&self, process: &Process, mappings: &[Mapping]) -> Option<File> {
        let named = |test: fn(&str) -> bool| mappings.iter().find(|mapping| test(mapping.file_name()));
        if let Some(library) = named(is_library) {
            return process.open_mapped(library).ok();
        }
        // Just after exec only the loader is mapped, and glibc keeps the two side by side.
        if let Some(loader) = named(|name| name.starts_with("ld-linux") || name.starts_with("ld-2.")) {
            let mut folders = Path::new(&loader.name).parent().into_iter().chain(USUAL_FOLDERS.map(Path::new));
            return folders.find_map(|folder| process.open_file(&folder.join("libc.so.6")).ok());
        }
        process.open_proc("exe").ok().filter(is_linked_in)
    }
}

/// Whether a file of this name is glibc.
pub fn is_library(file_name: &str) -> bool {
    file_name == "libc.so.6" || (file_name.starts_with("libc-2.") && file_name.ends_with(".so"))
}

fn is_linked_in(executable: &File) -> bool {
    let cache = object::ReadCache::new(executable);
    object::File::parse(&cache).is_ok_and(|elf| elf.symbols().any(|symbol| symbol.name() == Ok("__libc_malloc")))
}
