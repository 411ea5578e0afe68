//! The frames that are the allocator's own.

use memsampler_facts::own_frames::OwnFrames;

pub(super) static OWN_FRAMES: OwnFrames =
    OwnFrames { allocator_files: &["libmimalloc"], allocator_functions: &["mi_", "_mi_"], ..OwnFrames::NONE };
