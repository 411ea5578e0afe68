//! What to do about memory that jemalloc keeps.

use memsampler_facts::heaps::setting;

use crate::advice::{FRAGMENTED, Situation};

const DEFRAGMENT: &str = "The free memory shares its pages with live keys. Run CONFIG SET activedefrag yes.";
const RELOAD: &str = "The free memory shares its pages with live keys. activedefrag needs the bundled jemalloc, which this \
                      build lacks, so reload the data, by a restart or a failover.";

pub(super) fn remedy(situation: &Situation<'_>) -> String {
    let heap = situation.heap;
    let is_set = |key, value| setting(&heap.settings, key) == Some(value);
    let variable = setting(&heap.settings, "variable").unwrap_or("MALLOC_CONF");
    // These servers have commands for it, and can move their own blocks.
    let is_redis = ["redis-", "valkey-"].iter().any(|start| situation.program.starts_with(start));
    match (situation.is_much(heap.trimmable), is_redis) {
        (true, true) => "Run MEMORY PURGE, which gives the free pages back at once.".to_owned(),
        (false, true) if heap.file.starts_with("libjemalloc") => RELOAD.to_owned(),
        (false, true) => DEFRAGMENT.to_owned(),
        (false, false) => FRAGMENTED.to_owned(),
        _ if is_set("dirty_decay_ms", "-1") => {
            format!("dirty_decay_ms:-1 tells jemalloc never to give pages back. Remove it from {variable}.")
        }
        _ if is_set("background_thread", "true") => {
            format!(
                "Its background thread gives the pages back over time. dirty_decay_ms:0 in {variable} does so at once."
            )
        }
        _ => format!(
            "jemalloc gives pages back only while the program allocates. Set {variable}=background_thread:true, so that it \
             does so in an idle process too."
        ),
    }
}
