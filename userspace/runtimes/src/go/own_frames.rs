//! The frames that are the runtime's own.

use memsampler_facts::own_frames::OwnFrames;

pub(super) const OWN_FRAMES: OwnFrames = OwnFrames {
    // A Go program holds Go's runtime, and the glue of cgo.
    linked_functions: &["runtime.", "runtime/", "internal/", "syscall.", "_cgo_", "x_cgo_", "crosscall"],
    ..OwnFrames::NONE
};
