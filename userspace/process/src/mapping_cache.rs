//! Finds the file mapping at an address without reading `/proc/PID/maps` for each one.

use crate::clock::{now, thread_cpu_time};
use crate::maps::Mapping;

/// A process with more keeps those around the address that was asked for.
const MAX_MAPPINGS: usize = 8192;
/// The check of a single mapping sees no change of offset and none to anonymous memory, so the list is read again after this many ns.
const MAX_AGE: u64 = 1_000_000_000;
/// Listing takes at most one part in this many of the time, however many addresses are asked for in vain.
const TIME_SHARE: u64 = 50;
/// That share can be saved up for this many ns, and then spent at once.
const MAX_SAVED: u64 = 10_000_000_000;

/// All readers of a process share one, and with it the limit on listing.
#[derive(Debug, Default)]
pub(crate) struct MappingCache {
    /// In address order. Anonymous reservations are left out, since a JIT compiler maps its file into those.
    mappings: Vec<Mapping>,
    listed_at: u64,
    /// The listings so far have used up their share of the time until then.
    paid_until: u64,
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
        let found = if (known.is_some() && is_recent) || now() < self.paid_until {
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
        // Processor time leaves out the waits of a busy machine, which are no reason to go without a file.
        let started = thread_cpu_time();
        let mut mappings = read_maps();
        mappings.retain(|mapping| mapping.accessible() || !mapping.is_anonymous());
        let middle = mappings.partition_point(|mapping| mapping.end <= address);
        let first = middle.saturating_sub(MAX_MAPPINGS / 2);
        self.mappings = mappings.drain(first..).take(MAX_MAPPINGS).collect();
        let cost = thread_cpu_time() - started;
        self.paid_until = self.paid_until.max(self.listed_at.saturating_sub(MAX_SAVED)) + TIME_SHARE * cost;
    }
}
