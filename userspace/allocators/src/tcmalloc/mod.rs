//! The tcmalloc of gperftools.

mod own_frames;

use crate::standard::NEW;
use crate::{Allocator, EntryPoint, Functions, Shape, Signature, entry};

const FREE: Shape = Shape::free(1);

/// The standard names are aliases of these.
const ENTRY_POINTS: &[EntryPoint] = &[
    entry("tc_malloc", Shape::allocate(1).leaf()),
    entry("tc_malloc_skip_new_handler", Shape::allocate(1).leaf()),
    entry("tc_calloc", Shape::allocate(2).times(1).leaf()),
    entry("tc_realloc", Shape::resize(1, 2)),
    entry("tc_memalign", Shape::allocate(2)),
    entry("tc_posix_memalign", Signature::PosixMemalign.shape()),
    entry("tc_valloc", Shape::allocate(1)),
    entry("tc_pvalloc", Shape::allocate(1)),
    entry("tc_new", NEW),
    entry("tc_newarray", NEW),
    entry("tc_new_nothrow", NEW),
    entry("tc_newarray_nothrow", NEW),
    entry("tc_new_aligned", NEW),
    entry("tc_newarray_aligned", NEW),
    entry("tc_new_aligned_nothrow", NEW),
    entry("tc_newarray_aligned_nothrow", NEW),
    entry("tc_free", FREE),
    entry("tc_cfree", FREE),
    entry("tc_free_sized", FREE),
    entry("tc_delete", FREE),
    entry("tc_deletearray", FREE),
    entry("tc_delete_sized", FREE),
    entry("tc_deletearray_sized", FREE),
    entry("tc_delete_nothrow", FREE),
    entry("tc_deletearray_nothrow", FREE),
    entry("tc_delete_aligned", FREE),
    entry("tc_deletearray_aligned", FREE),
    entry("tc_delete_sized_aligned", FREE),
    entry("tc_deletearray_sized_aligned", FREE),
    entry("tc_delete_aligned_nothrow", FREE),
    entry("tc_deletearray_aligned_nothrow", FREE),
];

pub(crate) struct Tcmalloc;

impl Allocator for Tcmalloc {
    fn name(&self) -> &'static str {
        "tcmalloc"
    }

    fn own_frames(&self) -> &'static memsampler_facts::own_frames::OwnFrames {
        &own_frames::OWN_FRAMES
    }

    fn entry_points(&self) -> &'static [EntryPoint] {
        ENTRY_POINTS
    }

    fn prefixes<'data>(&self, functions: &Functions<'data>) -> Vec<&'data str> {
        functions.unprefixed_if(&["tc_malloc", "tc_free"])
    }

    fn telltale(&self, _exported: &Functions<'_>) -> Option<&'static str> {
        // Not the name of a property, which a program that only uses tcmalloc has too.
        Some("Bytes in page heap freelist")
    }
}
