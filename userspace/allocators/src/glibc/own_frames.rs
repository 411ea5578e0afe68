//! The frames that are the allocator's own.

use memsampler_facts::own_frames::OwnFrames;

pub(super) static OWN_FRAMES: OwnFrames = OwnFrames {
    allocator_files: &["libc.so", "libc-2.", "ld-linux"],
    // A static program holds the C library's own start-up code and allocator.
    linked_functions: &["_start", "__libc_", "_int_", "sysmalloc", "start_thread", "__clone", "_dl_"],
    ..OwnFrames::NONE
};
