//! The heap's own numbers at one census.

use std::time::Duration;

use memsampler_facts::heaps::{GcState, Space};
use memsampler_process::{CachedMemory, TargetView};

use crate::jvm::hotspot::heap::collector::{Collections, Collector};
use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::heap::loaders::Loaders;
use crate::jvm::hotspot::heap::pools::{self, Pool, Pools};
use crate::jvm::hotspot::heap::statics::Statics;
use crate::jvm::hotspot::heap::{handles, perf_data, settings, usage};
use crate::jvm::hotspot::memory::Memory;

const ATTEMPTS: u32 = 4;
/// The time between attempts, in which a short pause ends.
const WAIT: Duration = Duration::from_millis(10);
const MAX_COPIED: u64 = 64 << 20;

/// Reads the numbers, and remembers where those are that had to be searched for.
#[derive(Default)]
pub(super) struct StateReader {
    pools: Pools,
    /// The counter of the pauses in G1's concurrent cycles, of which each cycle has two.
    cycle_pauses: Option<u64>,
    /// The counter of Shenandoah's cycles, which it leaves out of the heap's own count.
    cycles: Option<u64>,
}

impl StateReader {
    /// Gives nothing during a long pause, in which the spaces hold two copies of some objects and none of others.
    pub fn read(
        &mut self,
        jvm: Jvm<'_>,
        collector: Collector,
        loaders: &Loaders,
        target: &TargetView<'_>,
    ) -> Option<GcState> {
        for _ in 0..ATTEMPTS {
            let before = Collections::read(jvm)?;
            let cached = CachedMemory::new(jvm.memory, MAX_COPIED);
            let state = self.read_once(jvm.with(&cached), collector, loaders, target);
            let is_steady = !before.is_paused && Collections::read(jvm) == Some(before);
            if target.running.is_none() || (is_steady && state.is_some()) {
                return state;
            }
            std::thread::sleep(WAIT);
        }
        None
    }

    fn read_once(
        &mut self,
        jvm: Jvm<'_>,
        collector: Collector,
        loaders: &Loaders,
        target: &TargetView<'_>,
    ) -> Option<GcState> {
        if self.pools.is_empty() {
            self.pools = Pools::find(jvm, collector, target);
            self.cycle_pauses = (self.pools.counter_of(jvm, "G1 Concurrent GC"))
                .or_else(|| perf_data::find_counter(jvm, "sun.gc.collector.2.invocations"));
            self.cycles = self.pools.counter_of(jvm, "Shenandoah Cycles");
        }
        let collections = self.collections(jvm)?;
        let spaces = usage::spaces(jvm, collector)?;
        let limit = jvm.size("MaxHeapSize")?;
        let used = spaces.iter().map(|space| space.used).sum();
        let committed = Some(spaces.iter().map(capacity).sum()).filter(|&committed| committed <= limit)?;
        let eden = spaces.iter().find(|space| space.name == usage::EDEN);
        let statics = Statics::new(jvm, collector, loaders);
        let mode = if self.pools.has(Pool::Young) { ", generational" } else { "" };
        Some(GcState {
            runtime: "Java".to_owned(),
            collector: format!("{}{mode}", collector.name()),
            used,
            committed,
            limit: Some(limit),
            live: self.live(jvm, collector, limit).filter(|&live| live <= limit),
            old: eden.map(|eden| used - eden.used).or_else(|| Some(self.left_in_generations(jvm)?.min(used))),
            collections: Some(collections.all),
            full_collections: self.full_collections(jvm, collector, collections),
            budget: eden.map(capacity),
            awaiting_finalizer: statics.as_ref().and_then(Statics::awaiting_finalizer),
            handles: handles::count_jni_globals(jvm),
            code_units: loaders.classes(),
            external: statics.as_ref().and_then(Statics::direct_bytes),
            settings: settings::read(jvm, collector, statics.as_ref()),
            spaces,
            ..GcState::default()
        })
    }

    pub fn collections(&self, jvm: Jvm<'_>) -> Option<Collections> {
        let collections = Collections::read(jvm)?;
        let cycles = self.cycles.and_then(|counter| jvm.memory.word(counter, 0));
        Some(Collections { all: cycles.unwrap_or(collections.all), ..collections })
    }

    fn live(&self, jvm: Jvm<'_>, collector: Collector, limit: u64) -> Option<u64> {
        if self.pools.has(Pool::Young) {
            // The JVM also sets this figure when it starts, and Shenandoah sets it after a young collection too.
            self.pools.left_in(jvm, Pool::Young)?;
            let is_of_whole_heap = collector != Collector::Shenandoah && Collections::read(jvm)?.full > 0;
            return pools::used_at_last_collection(jvm, limit).filter(|_| is_of_whole_heap);
        }
        // A full collection leaves objects in eden when the old generation has no room for them.
        let in_eden = self.pools.left_in(jvm, Pool::Eden).unwrap_or(0);
        self.pools.left_in(jvm, Pool::Whole).or_else(|| self.pools.left_in(jvm, Pool::Old)?.checked_add(in_eden))
    }

    /// What the last collection of any kind left, under a generational concurrent collector.
    fn left_in_generations(&self, jvm: Jvm<'_>) -> Option<u64> {
        self.pools.left_in(jvm, Pool::Young)?.checked_add(self.pools.left_in(jvm, Pool::Old).unwrap_or(0))
    }

    fn full_collections(&self, jvm: Jvm<'_>, collector: Collector, collections: Collections) -> Option<u64> {
        match collector {
            Collector::G1 => {
                let pauses = self.cycle_pauses.and_then(|counter| jvm.memory.word(counter, 0)).unwrap_or(0);
                Some((collections.full.saturating_add(pauses / 2)).min(collections.all))
            }
            _ if self.pools.has(Pool::Whole) => Some(collections.all),
            Collector::Shenandoah => None,
            _ => Some(collections.full),
        }
    }
}

fn capacity(space: &Space) -> u64 {
    space.used + space.free
}
