//! V8, in Node.js.

mod advice;
mod own_frames;

pub(crate) static RUNTIME: crate::api::descriptor::Runtime = crate::api::descriptor::Runtime {
    titles: &["Node.js"],
    own_frames: own_frames::OWN_FRAMES,
    advice: advice::ADVICE,
};
