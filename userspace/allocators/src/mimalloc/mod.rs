//! mimalloc.

mod heap;
mod own_frames;

use memsampler_facts::heaps::setting;

use crate::advice::Situation;
use crate::allocator::Allocator;
use crate::heaps::inspector::HeapInspector;
use crate::probes::binary::Functions;
use crate::probes::signature::{EntryPoint, Kind, Signature, entry};
use crate::probes::standard::NEW;
use crate::wrapping::{OwnNew, Wrapping};
#[cfg(any(test, fuzzing))]
pub use heap::synthetic::fuzz;
pub use heap::{Page as MimallocPage, Pages as MimallocPages};

const SIZE: Signature = Signature::allocate(1);
const COUNTED: Signature = Signature::allocate(2).times(1);
const RESIZE: Signature = Signature::resize(1, 2);
const RESIZE_COUNTED: Signature = Signature::resize(1, 3).times(2);

/// The `mi_heap_` functions are left out, since `mi_heap_destroy` frees their blocks without naming them.
const ENTRY_POINTS: &[EntryPoint] = &[
    entry("mi_malloc", SIZE.leaf()),
    entry("mi_zalloc", SIZE.leaf()),
    entry("mi_calloc", COUNTED.leaf()),
    entry("mi_mallocn", COUNTED),
    entry("mi_malloc_small", SIZE),
    entry("mi_zalloc_small", SIZE),
    entry("mi_malloc_aligned", SIZE),
    entry("mi_malloc_aligned_at", SIZE),
    entry("mi_zalloc_aligned", SIZE),
    entry("mi_zalloc_aligned_at", SIZE),
    entry("mi_calloc_aligned", COUNTED),
    entry("mi_calloc_aligned_at", COUNTED),
    entry("mi_aligned_alloc", Signature::allocate(2)),
    entry("mi_memalign", Signature::allocate(2)),
    entry("mi_posix_memalign", Signature::POSIX_MEMALIGN),
    entry("mi_valloc", SIZE),
    entry("mi_pvalloc", SIZE),
    entry("mi_strdup", Signature::of(Kind::Duplicate, 0)),
    entry("mi_strndup", Signature::of(Kind::Duplicate, 0)),
    entry("mi_realloc", RESIZE),
    entry("mi_reallocf", RESIZE),
    entry("mi_rezalloc", RESIZE),
    entry("mi_realloc_aligned", RESIZE),
    entry("mi_realloc_aligned_at", RESIZE),
    entry("mi_rezalloc_aligned", RESIZE),
    entry("mi_reallocn", RESIZE_COUNTED),
    entry("mi_reallocarray", RESIZE_COUNTED),
    entry("mi_recalloc", RESIZE_COUNTED),
    entry("mi_new", NEW),
    entry("mi_new_nothrow", NEW),
    entry("mi_new_aligned", NEW),
    entry("mi_new_aligned_nothrow", NEW),
    entry("mi_new_n", COUNTED.throwing()),
    entry("mi_free", Signature::FREE),
    entry("mi_cfree", Signature::FREE),
    entry("mi_free_size", Signature::FREE),
    entry("mi_free_aligned", Signature::FREE),
    entry("mi_free_size_aligned", Signature::FREE),
];

/// CPython carries a private copy of mimalloc, which is idle in a usual build and never reached through these
/// functions.
fn is_python(functions: &Functions<'_>) -> bool {
    functions.has("Py_Initialize")
}

static WRAPPING: Wrapping = Wrapping {
    deletes_malloc_blocks: true,
    own_new: Some(OwnNew { prefix: "mi_new", sources: ["mi_malloc", "mi_memalign"] }),
    own_strdup_marker: Some("mi_strdup"),
    ..Wrapping::of("mi_malloc")
};

pub(crate) struct Mimalloc;

impl Allocator for Mimalloc {
    fn name(&self) -> &'static str {
        "mimalloc"
    }

    fn own_frames(&self) -> &'static memsampler_facts::own_frames::OwnFrames {
        &own_frames::OWN_FRAMES
    }

    fn remedy(&self, situation: &Situation<'_>) -> String {
        let heap = situation.heap;
        if situation.is_much(heap.cached.unwrap_or(0)) {
            return "Other threads have freed these blocks. Call mi_collect(true) on the thread that allocated them."
                .to_owned();
        }
        // The variable was renamed in 2.1, and mi_collect purges only from 2.2 on.
        situation.if_trimmable(match setting(&heap.settings, "version") {
            _ if heap.file.starts_with("libarrow") => {
                "Set MIMALLOC_PURGE_DELAY=0, or ARROW_DEFAULT_MEMORY_POOL=system."
            }
            Some("2.0") => "Set MIMALLOC_DECOMMIT_DELAY=0, so that it gives pages back in an idle process too.",
            _ => "Set MIMALLOC_PURGE_DELAY=0, so that it gives pages back in an idle process too.",
        })
    }

    fn entry_points(&self) -> &'static [EntryPoint] {
        ENTRY_POINTS
    }

    fn prefixes<'data>(&self, functions: &Functions<'data>) -> Vec<&'data str> {
        if is_python(functions) { Vec::new() } else { functions.unprefixed_if(&["mi_free"]) }
    }

    fn identifying_text(&self, exported: &Functions<'_>) -> Option<&'static str> {
        (!is_python(exported)).then_some("mimalloc: warning: ")
    }

    fn heap_inspector(&self) -> Option<Box<dyn HeapInspector>> {
        Some(Box::<heap::Inspector>::default())
    }

    fn wrapping(&self) -> Option<&'static Wrapping> {
        Some(&WRAPPING)
    }
}
