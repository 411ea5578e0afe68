//! Finds the file mapping at an address without reading `/proc/PID/maps` for each one.

use crate::clock::{now, thread_cpu_time};
use crate::maps::Mapping;

/// The most mappings that are cached. Of a process with more, those around the requested address are kept.
const MAX_MAPPINGS: usize = 8192;
/// The nanoseconds after which the list is read again. Checking a single mapping notices neither a new offset nor a
/// change to anonymous memory.
const MAX_AGE: u64 = 1_000_000_000;
/// Reading the list takes at most one part in this many of the time, however many lookups miss.
const TIME_SHARE: u64 = 50;
/// Time that was not used for reading can be saved up over this many nanoseconds, and then spent at once.
const MAX_BURST: u64 = 10_000_000_000;

/// The cached mappings of one process. All its readers share one cache, and with it the limit on reading time.
#[derive(Debug, Default)]
pub(crate) struct MappingCache {
    /// The mappings in address order. Anonymous reservations are left out, since a JIT compiler later maps its file
    /// into them.
    mappings: Vec<Mapping>,
    listed_at: u64,
    /// The list is not read again before this time, because earlier reads have used up their share.
    throttled_until: u64,
}

impl MappingCache {
    /// Returns the file mapping at `address`. It calls `read_maps` only if the cached list is stale and time allows.
    pub(crate) fn file_mapping_at(
        &mut self,
        address: u64,
        is_still_mapped: impl Fn(&Mapping) -> bool,
        read_maps: impl FnOnce() -> Vec<Mapping>,
    ) -> Option<Mapping> {
        let is_recent = now() - self.listed_at < MAX_AGE;
        let known = self.find(address).filter(|mapping| mapping.is_anonymous() || is_still_mapped(mapping));
        let found = if (known.is_some() && is_recent) || now() < self.throttled_until {
            known
        } else {
            self.refresh(address, read_maps);
            self.find(address)
        };
        found.filter(|mapping| !mapping.is_anonymous()).cloned()
    }

    fn find(&self, address: u64) -> Option<&Mapping> {
        let index = self.mappings.partition_point(|mapping| mapping.end <= address);
        self.mappings.get(index).filter(|mapping| mapping.contains(address))
    }

    fn refresh(&mut self, address: u64, read_maps: impl FnOnce() -> Vec<Mapping>) {
        self.listed_at = now();
        // The cost is measured in CPU time. On a busy machine, elapsed time would count waits and throttle lookups for
        // no reason.
        let started = thread_cpu_time();
        let mut mappings = read_maps();
        mappings.retain(|mapping| mapping.accessible() || !mapping.is_anonymous());
        let middle = mappings.partition_point(|mapping| mapping.end <= address);
        let first = middle.saturating_sub(MAX_MAPPINGS / 2);
        self.mappings = mappings.drain(first..).take(MAX_MAPPINGS).collect();
        let cost = thread_cpu_time() - started;
        self.throttled_until = self.throttled_until.max(self.listed_at.saturating_sub(MAX_BURST)) + TIME_SHARE * cost;
    }
}
