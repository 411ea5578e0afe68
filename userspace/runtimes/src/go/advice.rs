//! What to do about each kind of finding.

use crate::api::advice::{Advice, Condition, Tip};

pub(super) const ADVICE: Advice = Advice {
    free: &[Tip {
        when: Condition::Always,
        text: "Go's collector does not free C's memory. Pair each C.malloc, C.CString and C.CBytes with C.free, and \
               call the library's own release function.",
    }],
    anonymous_mappings: Some(
        "Go maps its own heap, so these are probably Go objects or goroutine stacks. Its heap and goroutine profiles \
         show which; `memsampler report` reads them.",
    ),
    maps_its_heap: true,
    ..Advice::GENERIC
};
