//! All that the rest of memsampler knows about a runtime.

use memsampler_facts::own_frames::OwnFrames;

use super::advice::Advice;
use super::control::Control;
use super::detection::Detection;
use super::frames::Frames;
use super::heap::Heap;
use super::names::Names;
use super::trace::TraceFormat;

/// The descriptor of one runtime.
///
/// A runtime starts from `Runtime::new` and fills the slots that it needs. Each slot has a constant `NONE` to start from.
pub struct Runtime {
    /// How its name begins in a recording, where a version follows.
    pub titles: &'static [&'static str],
    /// The frames that are its own, and not the program's.
    pub own_frames: OwnFrames,
    /// What to do about each kind of finding.
    pub advice: Advice,
    /// How to tell that a process has it.
    pub(crate) detection: Detection,
    /// How to unwind its frames, where the native unwinder cannot.
    pub(crate) frames: Frames,
    /// Where the names of its functions come from.
    pub(crate) names: Names,
    /// Where its heap lies, and how to read it.
    pub(crate) heap: Heap,
    /// What it does when it is asked to.
    pub(crate) control: Control,
    /// The format of the trace files that its own tools write.
    pub(crate) trace_format: Option<TraceFormat>,
}

impl Runtime {
    /// A runtime whose other slots are all empty.
    pub(crate) const fn new(titles: &'static [&'static str], own_frames: OwnFrames, advice: Advice) -> Self {
        Self {
            titles,
            own_frames,
            advice,
            detection: Detection::NONE,
            frames: Frames::NONE,
            names: Names::NONE,
            heap: Heap::NONE,
            control: Control::NONE,
            trace_format: None,
        }
    }
}
