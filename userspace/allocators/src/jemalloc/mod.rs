//! jemalloc.

mod advice;
pub(crate) mod heap;
mod own_frames;

use crate::advice::Situation;
use crate::allocator::Allocator;
use crate::heaps::inspector::HeapInspector;
use crate::probes::binary::Functions;
use crate::probes::signature::{EntryPoint, Signature, entry};
use crate::wrapping::Wrapping;

/// `xallocx` is left out: it never moves a block, which only keeps its first size.
const ENTRY_POINTS: &[EntryPoint] = &[
    entry("malloc", Signature::allocate(1).leaf()),
    entry("calloc", Signature::allocate(2).times(1).leaf()),
    entry("realloc", Signature::resize(1, 2)),
    entry("aligned_alloc", Signature::allocate(2).leaf()),
    entry("memalign", Signature::allocate(2).leaf()),
    entry("posix_memalign", Signature::POSIX_MEMALIGN.leaf()),
    entry("valloc", Signature::allocate(1).leaf()),
    entry("pvalloc", Signature::allocate(1).leaf()),
    entry("mallocx", Signature::allocate(1).leaf()),
    entry("rallocx", Signature::resize(1, 2)),
    entry("free", Signature::FREE),
    entry("free_sized", Signature::FREE),
    entry("free_aligned_sized", Signature::FREE),
    entry("dallocx", Signature::FREE),
    entry("sdallocx", Signature::FREE),
];

/// Two of these show a copy of jemalloc. The linker may have dropped some, and a mere wrapper seldom has more than one.
const MARKERS: [&str; 4] = ["mallocx", "rallocx", "sdallocx", "mallctl"];
const MAX_COPIES: usize = 4;

static WRAPPING: Wrapping = Wrapping { has_leaf_malloc: true, deletes_malloc_blocks: true, ..Wrapping::of("mallctl") };

pub(crate) struct Jemalloc;

impl Allocator for Jemalloc {
    fn name(&self) -> &'static str {
        "jemalloc"
    }

    fn own_frames(&self) -> &'static memsampler_facts::own_frames::OwnFrames {
        &own_frames::OWN_FRAMES
    }

    fn remedy(&self, situation: &Situation<'_>) -> String {
        advice::remedy(situation)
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

    fn identifying_text(&self, _exported: &Functions<'_>) -> Option<&'static str> {
        Some("<jemalloc>: ")
    }

    fn wrapping(&self) -> Option<&'static Wrapping> {
        Some(&WRAPPING)
    }

    fn heap_inspector(&self) -> Option<Box<dyn HeapInspector>> {
        Some(Box::<heap::Inspector>::default())
    }
}
