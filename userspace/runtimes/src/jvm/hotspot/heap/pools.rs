//! What was left after the last collections, from the `MemoryPool`s behind `MemoryPoolMXBean.getCollectionUsage`.
//!
//! No table describes them. The collector holds them or points to them, and each is recognized by its name.

use memsampler_process::TargetView;

use crate::jvm::hotspot::heap::collector::{self, Collector};
use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::memory::Memory;
use crate::jvm::hotspot::vm::is_libjvm;

/// Places in a `MemoryPool`, in words. A usage is the initial, the used, the committed and the largest size.
const NAME: usize = 1;
const INITIAL_SIZE: usize = 3;
const MANAGERS: std::ops::Range<usize> = 6..11;
const USAGE_AFTER_COLLECTION: usize = 16;
const WORDS: usize = 20;
/// Offsets in a `GCMemoryManager`.
const MANAGER_NAME: u64 = 96;
/// Newer versions have one more field before the count.
const MANAGER_COLLECTIONS: [u64; 2] = [112, 120];
/// This far after the count is a pointer to the record of the last collection, which begins with the same count.
const LAST_RECORD: u64 = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pool {
    Eden,
    /// The young generation of a concurrent collector.
    Young,
    Old,
    Whole,
}

fn pool_named(name: &str) -> Option<Pool> {
    Some(match name {
        "G1 Eden Space" | "PS Eden Space" | "Eden Space" => Pool::Eden,
        "ZGC Young Generation" | "Shenandoah Young Gen" => Pool::Young,
        "G1 Old Gen" | "PS Old Gen" | "Tenured Gen" | "ZGC Old Generation" | "Shenandoah Old Gen" => Pool::Old,
        "ZHeap" | "Shenandoah" => Pool::Whole,
        _ => return None,
    })
}

#[derive(Default)]
pub(super) struct Pools(Vec<(Pool, u64)>);

impl Pools {
    pub fn find(jvm: Jvm<'_>, collector: Collector, target: &TargetView<'_>) -> Self {
        let size = |names: &[&str]| names.iter().find_map(|name| jvm.tables.size(name));
        let heap_size = match collector {
            Collector::G1 => size(&["G1CollectedHeap"]),
            Collector::Parallel => size(&["ParallelScavengeHeap"]),
            Collector::Serial => size(&["SerialHeap"]),
            Collector::Shenandoah => size(&["ShenandoahHeap"]),
            Collector::Z { is_generational: false } => size(&["XCollectedHeap", "ZCollectedHeap"]),
            Collector::Z { is_generational: true } => size(&["ZCollectedHeap"]),
            Collector::Epsilon => None,
        };
        let generational = size(&["ShenandoahGenerationalHeap"]).filter(|_| has_generational_shenandoah(jvm));
        let monitor = collector::g1_monitor(jvm).filter(|_| collector == Collector::G1);
        let owners = [jvm.heap().zip(generational.or(heap_size)), monitor.zip(size(&["G1MonitoringSupport"]))];
        let mut candidates = Vec::new();
        for (owner, size) in owners.into_iter().flatten() {
            for (word, index) in jvm.memory.words(owner, size).into_iter().zip(0u64..) {
                match target.mapping_at(word) {
                    // The word may be the table of virtual functions of a pool that lies in its owner.
                    Some(mapping) if is_libjvm(mapping) => candidates.push(owner.wrapping_add(8 * index)),
                    Some(mapping) if mapping.writable => candidates.push(word),
                    _ => {}
                }
            }
        }
        Self(candidates.into_iter().filter_map(|address| Some((recognize(jvm, address)?, address))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, pool: Pool) -> bool {
        self.0.iter().any(|(found, _)| *found == pool)
    }

    /// The address of the count of collections that a `GarbageCollectorMXBean` of this name gives.
    pub fn counter_of(&self, jvm: Jvm<'_>, name: &str) -> Option<u64> {
        let managers = |&(_, pool): &(Pool, u64)| jvm.memory.words(pool, 8 * MANAGERS.end as u64);
        let name_of = |manager| jvm.memory.text(jvm.memory.pointer(manager, MANAGER_NAME)?);
        let mut managers = self.0.iter().flat_map(|pool| managers(pool).into_iter().skip(MANAGERS.start));
        let manager = managers.find(|&manager| name_of(manager).as_deref() == Some(name))?;
        MANAGER_COLLECTIONS.into_iter().map(|offset| manager.wrapping_add(offset)).find(|&counter| {
            let record = jvm.memory.pointer(counter, LAST_RECORD);
            record
                .and_then(|record| jvm.memory.word(record, 0))
                .is_some_and(|count| jvm.memory.word(counter, 0) == Some(count))
        })
    }

    /// The bytes that the pool had after the last collection that covered it, if there was one.
    pub fn left_in(&self, jvm: Jvm<'_>, pool: Pool) -> Option<u64> {
        let (_, address) = self.0.iter().find(|(found, _)| *found == pool)?;
        let [_, used, committed] = usage_after_collection(jvm, *address)?;
        (committed > 0).then_some(used)
    }
}

fn has_generational_shenandoah(jvm: Jvm<'_>) -> bool {
    let mode = jvm.size("ShenandoahGCMode").and_then(|text| jvm.memory.text(text));
    jvm.is_on("UseShenandoahGC") && mode.as_deref() == Some("generational")
}

fn recognize(jvm: Jvm<'_>, address: u64) -> Option<Pool> {
    let pool = pool_named(&jvm.memory.text(jvm.memory.pointer(address, 8 * NAME as u64)?)?)?;
    usage_after_collection(jvm, address).map(|_| pool)
}

fn usage_after_collection(jvm: Jvm<'_>, pool: u64) -> Option<[u64; 3]> {
    let words = jvm.memory.words(pool, 8 * WORDS as u64);
    let usage @ [initial, used, committed] = *words.get(USAGE_AFTER_COLLECTION..)?.first_chunk()?;
    (initial == words[INITIAL_SIZE] && used <= committed).then_some(usage)
}

/// `CollectedHeap::_used_at_last_gc`, which the generational ZGC sets after a major collection. It
/// follows the capacity at that time, and the two are the only sizes before `_reserved`.
pub(super) fn used_at_last_collection(jvm: Jvm<'_>, limit: u64) -> Option<u64> {
    let words = jvm.memory.words(jvm.heap()?, jvm.tables.at("CollectedHeap::_reserved")?);
    let is_usage = |pair: &&[u64]| (1..=pair[0]).contains(&pair[1]) && pair[0] <= limit && pair[0].is_multiple_of(4096);
    words.windows(2).find(is_usage).map(|pair| pair[1])
}
