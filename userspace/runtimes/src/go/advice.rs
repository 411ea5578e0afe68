//! What to do about each kind of finding.

use memsampler_facts::heaps::{GcState, setting};

use crate::api::advice::{Advice, Condition, Countable, Tip};

pub(super) const ADVICE: Advice = Advice {
    free: &[Tip {
        when: Condition::Always,
        text: "Go's collector does not free C's memory. Pair each C.malloc, C.CString and C.CBytes with C.free, and \
               call the library's own release function.",
    }],
    held: &[Tip {
        when: Condition::Always,
        text: "Delete entries from the map or slice when they are done with, or bound it. A part of a slice or string \
               keeps the whole array: copy it, with bytes.Clone or strings.Clone.",
    }],
    release,
    tasks: Some((
        Countable { plural: "goroutines", fewest_new: 100, too_many: 10_000 },
        "Give each goroutine a way to end: select on a context beside each send and receive, close the channels that \
         it ranges over, and close each response's Body.",
    )),
    ..Advice::NONE
};

fn release(heap: &GcState) -> Option<&'static str> {
    Some(match setting(&heap.settings, "GOGC") {
        Some("off") => {
            "GOGC=off lets the heap grow up to GOMEMLIMIT. Lower that, or call debug.FreeOSMemory() after a peak."
        }
        _ => {
            "Go gives it back over some minutes. debug.FreeOSMemory() after a peak does so at once, and GOMEMLIMIT \
             keeps the peak lower."
        }
    })
}
