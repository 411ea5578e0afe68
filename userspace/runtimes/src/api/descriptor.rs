//! All that the rest of memsampler knows about a runtime.

use memsampler_facts::own_frames::OwnFrames;

use super::advice::Advice;

/// The descriptor of one runtime.
pub struct Runtime {
    /// How its name begins in a recording, where a version follows.
    pub titles: &'static [&'static str],
    /// The frames that are its own, and not the program's.
    pub own_frames: OwnFrames,
    /// What to do about each kind of finding.
    pub advice: Advice,
}
