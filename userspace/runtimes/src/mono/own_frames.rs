//! The frames that are the runtime's own.

use memsampler_facts::own_frames::OwnFrames;

pub(super) const OWN_FRAMES: OwnFrames =
    OwnFrames { namespaces: &["Mono."], hosts: &["mono", "mono-sgen", "libmonosgen-"], ..OwnFrames::NONE };
