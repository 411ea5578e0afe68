//! What memsampler knows about each allocator: where it lives, and which functions to probe.

pub mod glibc;

use std::fs::File;

use memsampler_process::{Mapping, Process};

/// How an allocator function takes its arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signature {
    /// `f(size)`, which calls no other entry point.
    Malloc,
    /// `f(count, size)`, which calls no other entry point.
    Calloc,
    /// `f(block, size)`.
    Realloc,
    /// `f(alignment, size)`.
    Aligned,
    /// `f(&block, alignment, size)`, which returns 0 on success.
    PosixMemalign,
    /// `f(size)`, which may call another entry point.
    Paged,
    /// `f(block)`.
    Free,
    /// `f(block, size, weight, function)`: the shim has chosen a sample.
    ShimSample,
    /// `f(block)`: a block that the shim reported as freed lives on, because its realloc failed.
    ShimKept,
}

impl Signature {
    /// Whether the call's result must be seen too.
    pub fn has_result(self) -> bool {
        !matches!(self, Self::Free | Self::ShimSample | Self::ShimKept)
    }
}

/// A function through which programs get or return memory.
#[derive(Debug, Clone, Copy)]
pub struct EntryPoint {
    /// Its symbol.
    pub name: &'static str,
    /// Its arguments.
    pub signature: Signature,
}

/// One allocator.
pub trait Allocator: Sync {
    /// Its entry points. Where two are one function, the first names it.
    fn entry_points(&self) -> &'static [EntryPoint];

    /// Opens the file that holds it in this process, or that is about to be loaded for it.
    fn locate(&self, process: &Process, mappings: &[Mapping]) -> Option<File>;
}

/// Every supported allocator, in the order to look for them.
pub static ALLOCATORS: &[&dyn Allocator] = &[&glibc::Glibc];

/// The name of a loaded library that replaces malloc and that memsampler cannot probe.
pub fn unsupported_replacement(mappings: &[Mapping]) -> Option<&str> {
    mappings.iter().map(Mapping::file_name).find(|name| is_unsupported(name))
}

/// Whether a newly loaded file may change which allocator the process uses.
pub fn is_allocator(mapping: &Mapping) -> bool {
    glibc::is_library(mapping.file_name()) || is_unsupported(mapping.file_name())
}

fn is_unsupported(file_name: &str) -> bool {
    ["libjemalloc", "libtcmalloc", "libmimalloc", "ld-musl"].iter().any(|prefix| file_name.starts_with(prefix))
}
