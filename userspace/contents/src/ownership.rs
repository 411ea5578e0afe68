//! Whether a file is the application's, a library's or a runtime's.

use memsampler_allocators::ALLOCATORS;
use memsampler_facts::own_frames::OwnFrames;
use memsampler_process::Mapping;
use memsampler_runtimes::RUNTIMES;

const SYSTEM_FOLDERS: &[&str] = &["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"];

/// Whose code a file is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Author {
    Application,
    Library,
    /// The C or C++ library or an allocator. That a block points into one says nothing about the block.
    Support,
    Runtime,
}

fn runtimes() -> impl Iterator<Item = &'static OwnFrames> {
    RUNTIMES.iter().map(|runtime| &runtime.own_frames)
}

fn starts_with(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}

/// Whether a symbol belongs to a runtime that is linked into the program.
pub(crate) fn is_linked_in_runtime(symbol: &str) -> bool {
    runtimes().any(|own| starts_with(symbol, own.linked_functions))
}

pub(crate) fn author_of(mapping: &Mapping, is_program: bool) -> Author {
    let file = mapping.file_name();
    let is_host = |host: &&str| file.strip_prefix(host).is_some_and(|rest| !rest.starts_with(char::is_alphabetic));
    let is_of = |own: &OwnFrames| {
        own.hosts.iter().any(is_host)
            || starts_with(file, own.files)
            || own.folders.iter().any(|folder| mapping.name.contains(folder))
    };
    let is_allocator = ALLOCATORS.iter().any(|allocator| starts_with(file, allocator.own_frames().allocator_files));
    if runtimes().any(is_of) {
        Author::Runtime
    } else if is_program {
        Author::Application
    } else if is_allocator || starts_with(file, &["libstdc++", "libc++", "libgcc_s"]) {
        Author::Support
    } else if starts_with(&mapping.name, SYSTEM_FOLDERS) {
        Author::Library
    } else {
        Author::Application
    }
}
