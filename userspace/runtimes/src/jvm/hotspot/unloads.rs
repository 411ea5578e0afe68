//! Notices when classes are unloaded, since their addresses may then be given to others.

use memsampler_process::now;

use crate::jvm::hotspot::memory::Memory;
use crate::jvm::hotspot::tables::Tables;

/// A JVM has about 250 performance counters.
const MAX_COUNTERS: u64 = 4096;

#[derive(Clone, Copy)]
pub(crate) struct Unloads {
    /// The address of the JVM's count of unloaded classes.
    counter: Option<u64>,
    count: Option<u32>,
    /// The count did not change between this time and `checked`.
    since: u64,
    checked: u64,
}

impl Unloads {
    pub fn new(tables: &Tables, memory: &impl Memory, time: u64) -> Self {
        let mut unloads = Self { counter: find_counter(tables, memory), count: None, since: time, checked: time };
        unloads.check(tables, memory);
        unloads
    }

    /// Says whether classes may have gone since the last check.
    pub fn check(&mut self, tables: &Tables, memory: &impl Memory) -> bool {
        self.checked = now();
        // Under -XX:-UsePerfData, any collection may have unloaded some.
        let collections = || {
            let heap = tables.global(memory, "Universe::_collectedHeap").unwrap_or(0);
            if heap == 0 { Some(0) } else { memory.int(heap, tables.at("CollectedHeap::_total_collections")?) }
        };
        let count = self.counter.map_or_else(collections, |counter| memory.word(counter, 0).map(|count| count as i32));
        let count = count.map(i32::cast_unsigned);
        let has_changed = count.is_none() || count != self.count;
        if has_changed {
            self.count = count;
            self.since = if count == Some(0) { 0 } else { now() };
        }
        has_changed
    }

    pub fn is_checked_after(&self, time: u64) -> bool {
        self.checked >= time
    }

    /// Whether every class that was there at `time` was still there at the last check.
    pub fn none_since(&self, time: u64) -> bool {
        self.since <= time
    }
}

/// Finds the address of the count of unloaded classes, among the performance counters that `jstat` shows.
pub(crate) fn find_counter(tables: &Tables, memory: &impl Memory) -> Option<u64> {
    let prologue = tables.global(memory, "PerfMemory::_prologue")?;
    let field = |base: u64, name: &str| memory.count(base, tables.at(name)?);
    let mut entry = prologue.wrapping_add(field(prologue, "PerfDataPrologue::entry_offset")?);
    for _ in 0..field(prologue, "PerfDataPrologue::num_entries")?.min(MAX_COUNTERS) {
        let name = memory.text(entry.wrapping_add(field(entry, "PerfDataEntry::name_offset")?))?;
        if name == "java.cls.unloadedClasses" {
            return Some(entry.wrapping_add(field(entry, "PerfDataEntry::data_offset")?));
        }
        entry = entry.wrapping_add(field(entry, "PerfDataEntry::entry_length")?);
    }
    None
}
