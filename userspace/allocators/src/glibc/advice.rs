//! What to do about memory that glibc keeps.

use crate::advice::{Advice, Setting};

pub(super) static ADVICE: Advice = Advice {
    few_arenas: 2,
    arena_limit: Setting {
        variable: "MALLOC_ARENA_MAX",
        tunable: "glibc.malloc.arena_max",
        advice: "Set MALLOC_ARENA_MAX=2, so that threads reuse each other's memory.",
    },
    trim_threshold: Setting {
        variable: "MALLOC_TRIM_THRESHOLD_",
        tunable: "glibc.malloc.trim_threshold",
        advice: "Set MALLOC_TRIM_THRESHOLD_=131072, which also keeps large blocks out of the arenas.",
    },
    tunables_variable: "GLIBC_TUNABLES",
    alternative: "jemalloc",
};
