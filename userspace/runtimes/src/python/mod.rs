//! CPython.

mod advice;
mod own_frames;

pub(crate) static RUNTIME: crate::api::descriptor::Runtime =
    crate::api::descriptor::Runtime { titles: &["Python"], own_frames: own_frames::OWN_FRAMES, advice: advice::ADVICE };
