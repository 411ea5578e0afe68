//! What to do about each kind of finding.

use crate::api::advice::{Advice, Condition, Tip};

pub(super) const ADVICE: Advice = Advice {
    free: &[Tip {
        when: Condition::Always,
        text: "Something still refers to the Buffers or native objects that this function creates: bound the array, \
               Map or listener list that holds them, or close them. If an addon allocates the blocks, it must free them.",
    }],
    anonymous_mappings: Some(
        "V8 maps its own heap, so these are probably JavaScript objects. Compare two heap snapshots \
         (v8.writeHeapSnapshot) to see what holds them.",
    ),
    ..Advice::GENERIC
};
