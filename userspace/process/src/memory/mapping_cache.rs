//! Finds the file mapping at an address without reading `/proc/PID/maps` for each one.

use crate::{Mapping, Process, now};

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
    pub(super) fn file_mapping_at(&mut self, process: &Process, address: u64) -> Option<Mapping> {
        let is_recent = now() - self.listed_at < MAX_AGE;
        let known = self.find(address).filter(|mapping| mapping.is_anonymous() || is_still_mapped(process, mapping));
        let found = if (known.is_some() && is_recent) || now() < self.paid_until {
            known
        } else {
            self.list(process, address);
            self.find(address)
        };
        found.filter(|mapping| !mapping.is_anonymous()).cloned()
    }

    fn find(&self, address: u64) -> Option<&Mapping> {
        let index = self.mappings.partition_point(|mapping| mapping.end <= address);
        self.mappings.get(index).filter(|mapping| mapping.contains(address))
    }

    fn list(&mut self, process: &Process, address: u64) {
        self.listed_at = now();
        // Processor time leaves out the waits of a busy machine, which are no reason to go without a file.
        let started = crate::thread_cpu_time();
        let mut mappings = process.maps().unwrap_or_default();
        mappings.retain(|mapping| mapping.accessible() || !mapping.is_anonymous());
        let middle = mappings.partition_point(|mapping| mapping.end <= address);
        let first = middle.saturating_sub(MAX_MAPPINGS / 2);
        self.mappings = mappings.drain(first..).take(MAX_MAPPINGS).collect();
        let cost = crate::thread_cpu_time() - started;
        self.paid_until = self.paid_until.max(self.listed_at.saturating_sub(MAX_SAVED)) + TIME_SHARE * cost;
    }
}

/// Whether a file of the same name still has exactly these addresses.
fn is_still_mapped(process: &Process, mapping: &Mapping) -> bool {
    let link = format!("map_files/{:x}-{:x}", mapping.start, mapping.end);
    match rustix::fs::readlinkat(&process.dir, link, Vec::new()) {
        Ok(path) => path.to_string_lossy() == mapping.name,
        // Only the main thread has these links, so without it the age of the list has to do.
        Err(_) => process.has_lost_main_thread(),
    }
}
