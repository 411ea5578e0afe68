//! The tcmalloc of gperftools.

mod heap;
mod own_frames;

use crate::advice::Situation;
use crate::allocator::Allocator;
use crate::heaps::inspector::HeapInspector;
use crate::probes::binary::Functions;
use crate::probes::signature::{EntryPoint, Signature, entry};
use crate::probes::standard::NEW;
use crate::wrapping::{OwnNew, Wrapping};
#[cfg(any(test, fuzzing))]
pub use heap::synthetic::fuzz;

/// The standard names are aliases of these.
const ENTRY_POINTS: &[EntryPoint] = &[
    entry("tc_malloc", Signature::allocate(1).leaf()),
    entry("tc_malloc_skip_new_handler", Signature::allocate(1).leaf()),
    entry("tc_calloc", Signature::allocate(2).times(1).leaf()),
    entry("tc_realloc", Signature::resize(1, 2)),
    entry("tc_memalign", Signature::allocate(2)),
    entry("tc_posix_memalign", Signature::POSIX_MEMALIGN),
    entry("tc_valloc", Signature::allocate(1)),
    entry("tc_pvalloc", Signature::allocate(1)),
    entry("tc_new", NEW),
    entry("tc_newarray", NEW),
    entry("tc_new_nothrow", NEW),
    entry("tc_newarray_nothrow", NEW),
    entry("tc_new_aligned", NEW),
    entry("tc_newarray_aligned", NEW),
    entry("tc_new_aligned_nothrow", NEW),
    entry("tc_newarray_aligned_nothrow", NEW),
    entry("tc_free", Signature::FREE),
    entry("tc_cfree", Signature::FREE),
    entry("tc_free_sized", Signature::FREE),
    entry("tc_delete", Signature::FREE),
    entry("tc_deletearray", Signature::FREE),
    entry("tc_delete_sized", Signature::FREE),
    entry("tc_deletearray_sized", Signature::FREE),
    entry("tc_delete_nothrow", Signature::FREE),
    entry("tc_deletearray_nothrow", Signature::FREE),
    entry("tc_delete_aligned", Signature::FREE),
    entry("tc_deletearray_aligned", Signature::FREE),
    entry("tc_delete_sized_aligned", Signature::FREE),
    entry("tc_deletearray_sized_aligned", Signature::FREE),
    entry("tc_delete_aligned_nothrow", Signature::FREE),
    entry("tc_deletearray_aligned_nothrow", Signature::FREE),
];

static WRAPPING: Wrapping = Wrapping {
    deletes_malloc_blocks: true,
    // Only the debugging build exports this.
    strict_build_marker: Some("_Z19__malloctrace_writePKcm"),
    own_new: Some(OwnNew { prefix: "tc_new", sources: ["tc_malloc", "tc_memalign"] }),
    ..Wrapping::of("tc_malloc")
};

pub(crate) struct Tcmalloc;

impl Allocator for Tcmalloc {
    fn name(&self) -> &'static str {
        "tcmalloc"
    }

    fn own_frames(&self) -> &'static memsampler_facts::own_frames::OwnFrames {
        &own_frames::OWN_FRAMES
    }

    fn remedy(&self, situation: &Situation<'_>) -> String {
        situation.if_trimmable(
            "Set TCMALLOC_AGGRESSIVE_DECOMMIT=1, or call MallocExtension::instance()->ReleaseFreeMemory() after a peak.",
        )
    }

    fn entry_points(&self) -> &'static [EntryPoint] {
        ENTRY_POINTS
    }

    fn prefixes<'data>(&self, functions: &Functions<'data>) -> Vec<&'data str> {
        functions.unprefixed_if(&["tc_malloc", "tc_free"])
    }

    fn identifying_text(&self, _exported: &Functions<'_>) -> Option<&'static str> {
        // The name of a property would not do, since a program that only calls tcmalloc has that too.
        Some("Bytes in page heap freelist")
    }

    fn heap_inspector(&self) -> Option<Box<dyn HeapInspector>> {
        Some(Box::<heap::Inspector>::default())
    }

    fn wrapping(&self) -> Option<&'static Wrapping> {
        Some(&WRAPPING)
    }
}
