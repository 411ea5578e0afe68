//! musl's malloc.

mod own_frames;

use crate::{Allocator, EntryPoint, Functions, Shape, entry};

/// Its other entry points call these, as any allocator's may.
const ENTRY_POINTS: &[EntryPoint] = &[entry("malloc", Shape::allocate(1).leaf()), entry("free", Shape::free(1))];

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

    /// The first is in a static program, and the second is the stage of its dynamic linker that it exports.
    fn prefixes<'data>(&self, functions: &Functions<'data>) -> Vec<&'data str> {
        ["__libc_malloc_impl", "__dls3"].iter().flat_map(|marker| functions.unprefixed_if(&[marker])).take(1).collect()
    }
}
