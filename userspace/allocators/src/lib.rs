//! What memsampler knows about each allocator: where it lives, and which functions to probe.

pub mod advice;
mod binary;
mod code;
mod contents;
mod custom;
pub mod glibc;
mod homes;
mod inventory;
mod jemalloc;
mod mimalloc;
mod musl;
mod signature;
mod standard;
mod tcmalloc;

use std::fs::File;

use memsampler_process::{Mapping, Process};

pub use binary::Functions;
#[cfg(any(test, fuzzing))]
pub use contents::fuzz;
pub use contents::{Contents, Probe, Returns};
pub use custom::CustomFunction;
pub use homes::{Home, find, may_load_another};
pub use inventory::Inventory;
pub use signature::{Kind, Shape, Signature};

/// A function through which programs get or return memory.
#[derive(Debug, Clone, Copy)]
pub struct EntryPoint {
    /// Its symbol, without the prefix of a particular build.
    pub name: &'static str,
    /// Its arguments.
    pub signature: Signature,
}

const fn entry(name: &'static str, shape: Shape) -> EntryPoint {
    EntryPoint { name, signature: Signature::Other(shape) }
}

/// One allocator.
pub trait Allocator: Sync {
    /// As reports name it.
    fn name(&self) -> &'static str;

    /// The frames that are its own, and not the program's.
    fn own_frames(&self) -> &'static memsampler_facts::own_frames::OwnFrames;

    /// What to do about memory that it keeps.
    fn advice(&self) -> Option<&'static advice::Advice> {
        None
    }

    /// Its entry points. Where two are one function, the first names it.
    fn entry_points(&self) -> &'static [EntryPoint];

    /// What precedes the names of its entry points, once for each copy of it in a file with these functions.
    fn prefixes<'data>(&self, functions: &Functions<'data>) -> Vec<&'data str>;

    /// Text that gives it away in a file without symbols.
    fn telltale(&self, _exported: &Functions<'_>) -> Option<&'static str> {
        None
    }

    /// Opens the file that is about to be loaded for it, in a process that has only just begun.
    fn locate(&self, _process: &Process, _mappings: &[Mapping]) -> Option<File> {
        None
    }
}

/// Every supported allocator, in the order to look for them. The replacements also define some of glibc's own names.
pub static ALLOCATORS: &[&dyn Allocator] =
    &[&jemalloc::Jemalloc, &tcmalloc::Tcmalloc, &mimalloc::Mimalloc, &musl::Musl, &glibc::Glibc];

/// Whether a newly loaded file may change which allocators the process uses. Any library may have one linked in.
pub fn is_allocator(mapping: &Mapping) -> bool {
    !mapping.is_anonymous() && !mapping.shared && !mapping.file_name().ends_with(".dll")
}
