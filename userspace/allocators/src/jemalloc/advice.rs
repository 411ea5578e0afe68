//! What to do about memory that jemalloc keeps.

use memsampler_facts::heaps::setting;

use crate::advice::{FRAGMENTED, Situation};

pub(super) fn remedies(situation: &Situation<'_>) -> Vec<&'static str> {
    let heap = situation.heap;
    let is_set = |key, value| setting(&heap.settings, key) == Some(value);
    // These servers have commands for it, and can move their own blocks.
    let is_redis = ["redis-", "valkey-"].iter().any(|start| situation.program.starts_with(start));
    vec![match (situation.is_much(heap.trimmable), is_redis) {
        (true, true) => "Run MEMORY PURGE, which gives the free pages back at once.",
        (false, true) => {
            "The free memory shares its pages with live keys. Run CONFIG SET activedefrag yes, which needs a build with \
             the bundled jemalloc; or else reload the data, by a restart or a failover."
        }
        (false, false) => FRAGMENTED,
        _ if is_set("dirty_decay_ms", "-1") => {
            "dirty_decay_ms:-1 tells jemalloc never to give pages back. Remove it from MALLOC_CONF."
        }
        _ if is_set("background_thread", "true") => "Lower dirty_decay_ms in MALLOC_CONF, to 1000 for one second.",
        _ => {
            "jemalloc gives pages back only while the program allocates. Set MALLOC_CONF=background_thread:true, so that \
             it does so in an idle process too."
        }
    }]
}
