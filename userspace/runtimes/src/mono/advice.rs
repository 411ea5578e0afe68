//! What to do about each kind of finding.

use crate::api::advice::{Advice, Condition, Tip};

pub(super) const ADVICE: Advice = Advice {
    free: &[Tip {
        when: Condition::Managed,
        text: "Pair each native allocation with its free, in a finally block or a SafeHandle, and dispose the objects \
               that own native memory.",
    }],
    ..Advice::NONE
};
