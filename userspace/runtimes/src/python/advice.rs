//! What to do about each kind of finding.

use crate::api::advice::{Advice, Condition, Tip};

pub(super) const ADVICE: Advice = Advice {
    free: &[Tip {
        when: Condition::Always,
        text: "Something still refers to the objects that this function creates: bound the list, dict or cache that \
               holds them, or close them in a `with` block. What comes from ctypes or a C extension needs its own free.",
    }],
    anonymous_mappings: Some(
        "Python maps arenas for objects of up to 512 bytes, so these are probably small objects that something still \
         refers to; tracemalloc shows which lines made them.",
    ),
    ..Advice::GENERIC
};
