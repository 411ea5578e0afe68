//! jemalloc.

mod own_frames;

use crate::{Allocator, EntryPoint, Functions, Shape, Signature, entry};

/// `xallocx` is left out: it never moves a block, which only keeps its first size.
const ENTRY_POINTS: &[EntryPoint] = &[
    entry("malloc", Shape::allocate(1).leaf()),
    entry("calloc", Shape::allocate(2).times(1).leaf()),
    entry("realloc", Shape::resize(1, 2)),
    entry("aligned_alloc", Shape::allocate(2).leaf()),
    entry("memalign", Shape::allocate(2).leaf()),
    entry("posix_memalign", Signature::PosixMemalign.shape().leaf()),
    entry("valloc", Shape::allocate(1).leaf()),
    entry("pvalloc", Shape::allocate(1).leaf()),
    entry("mallocx", Shape::allocate(1).leaf()),
    entry("rallocx", Shape::resize(1, 2)),
    entry("free", Shape::free(1)),
    entry("free_sized", Shape::free(1)),
    entry("free_aligned_sized", Shape::free(1)),
    entry("dallocx", Shape::free(1)),
    entry("sdallocx", Shape::free(1)),
];

/// The linker may have dropped some of these, and a mere wrapper has seldom more than one.
const MARKERS: [&str; 4] = ["mallocx", "rallocx", "sdallocx", "mallctl"];
const MAX_COPIES: usize = 4;

pub(crate) struct Jemalloc;

impl Allocator for Jemalloc {
    fn name(&self) -> &'static str {
        "jemalloc"
    }

    fn own_frames(&self) -> &'static memsampler_facts::own_frames::OwnFrames {
        &own_frames::OWN_FRAMES
    }

    fn entry_points(&self) -> &'static [EntryPoint] {
        ENTRY_POINTS
    }

    /// A build may choose any prefix: `je_` is the usual one, and Rust's crate takes `_rjem_`.
    fn prefixes<'data>(&self, functions: &Functions<'data>) -> Vec<&'data str> {
        let is_copy =
            |prefix: &&str| MARKERS.iter().filter(|marker| functions.has(&format!("{prefix}{marker}"))).count() >= 2;
        let candidates = functions.names().filter_map(|name| MARKERS.iter().find_map(|end| name.strip_suffix(end)));
        let mut prefixes: Vec<&str> = candidates.filter(is_copy).collect();
        prefixes.extend(functions.has("je_malloc_default").then_some("").filter(|_| prefixes.is_empty()));
        prefixes.sort_unstable();
        prefixes.dedup();
        prefixes.truncate(MAX_COPIES);
        prefixes
    }

    fn telltale(&self, _exported: &Functions<'_>) -> Option<&'static str> {
        Some("<jemalloc>: ")
    }
}
