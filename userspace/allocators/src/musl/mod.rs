//! musl's malloc.

mod heap;
mod own_frames;

use crate::allocator::Allocator;
use crate::heaps::inspector::HeapInspector;
use crate::probes::binary::Functions;
use crate::probes::signature::{EntryPoint, Signature, entry};
#[cfg(any(test, fuzzing))]
pub use heap::synthetic::fuzz;

/// musl's other entry points call these two. Their standard names are probed in any case.
const ENTRY_POINTS: &[EntryPoint] = &[entry("malloc", Signature::allocate(1).leaf()), entry("free", Signature::FREE)];

pub(crate) struct Musl;

impl Allocator for Musl {
    fn name(&self) -> &'static str {
        "musl"
    }

    fn own_frames(&self) -> &'static memsampler_facts::own_frames::OwnFrames {
        &own_frames::OWN_FRAMES
    }

    fn entry_points(&self) -> &'static [EntryPoint] {
        ENTRY_POINTS
    }

    /// The first marker is in a static program. The second is a stage of the dynamic linker, which the shared library
    /// exports.
    fn prefixes<'data>(&self, functions: &Functions<'data>) -> Vec<&'data str> {
        ["__libc_malloc_impl", "__dls3"].iter().flat_map(|marker| functions.unprefixed_if(&[marker])).take(1).collect()
    }

    fn heap_inspector(&self) -> Option<Box<dyn HeapInspector>> {
        Some(Box::<heap::Inspector>::default())
    }

    fn is_in_c_library(&self) -> bool {
        true
    }
}
