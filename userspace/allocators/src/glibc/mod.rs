//! glibc's malloc.

mod advice;
mod environment;
mod heap;
mod library;
mod own_frames;

use std::fs::File;

use memsampler_process::{Mapping, Process};

use crate::advice::Situation;
use crate::allocator::Allocator;
use crate::heaps::inspector::HeapInspector;
use crate::probes::binary::Functions;
use crate::probes::signature::{EntryPoint, Signature, entry};
use crate::wrapping::Wrapping;

/// `reallocarray`, `strdup`, `free_sized` and `operator new` all end in one of these.
const ENTRY_POINTS: &[EntryPoint] = &[
    entry("malloc", Signature::LEAF_MALLOC),
    entry("calloc", Signature::allocate(2).times(1).leaf()),
    entry("realloc", Signature::resize(1, 2)),
    entry("aligned_alloc", Signature::allocate(2)),
    entry("memalign", Signature::allocate(2)),
    entry("posix_memalign", Signature::POSIX_MEMALIGN),
    entry("valloc", Signature::allocate(1)),
    entry("pvalloc", Signature::allocate(1)),
    entry("free", Signature::FREE),
];

static WRAPPING: Wrapping = Wrapping { has_leaf_malloc: true, ..Wrapping::of("gnu_get_libc_version") };

pub(crate) struct Glibc;

impl Allocator for Glibc {
    fn name(&self) -> &'static str {
        "glibc"
    }

    fn own_frames(&self) -> &'static memsampler_facts::own_frames::OwnFrames {
        &own_frames::OWN_FRAMES
    }

    fn remedy(&self, situation: &Situation<'_>) -> String {
        advice::remedies(situation).join(" ")
    }

    fn entry_points(&self) -> &'static [EntryPoint] {
        ENTRY_POINTS
    }

    /// A thread's cache holds blocks of up to 1,032 bytes.
    fn slow_path(&self) -> Option<EntryPoint> {
        Some(entry("_int_malloc", Signature::allocate(2).slow_path_from(1033)))
    }

    fn prefixes<'data>(&self, functions: &Functions<'data>) -> Vec<&'data str> {
        functions.unprefixed_if(&["__libc_malloc", "__libc_mallopt"])
    }

    fn is_in_c_library(&self) -> bool {
        true
    }

    /// An old loader has a malloc of its own, which it uses only at the start.
    fn is_bootstrap_file(&self, file_name: &str) -> bool {
        library::is_loader(file_name)
    }

    fn expected_file(&self, process: &Process, mappings: &[Mapping]) -> Option<File> {
        library::open(process, mappings)
    }

    fn wrapping(&self) -> Option<&'static Wrapping> {
        Some(&WRAPPING)
    }

    fn heap_inspector(&self) -> Option<Box<dyn HeapInspector>> {
        Some(Box::<heap::Inspector>::default())
    }
}
