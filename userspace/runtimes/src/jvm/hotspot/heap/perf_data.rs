//! The counters that `jstat` shows, read from the JVM's memory, so that no file is needed.

use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::memory::Memory;

/// A JVM has about 200.
const MAX_COUNTERS: u64 = 4096;

/// The address of a counter's value. There is none with `-XX:-UsePerfData`.
pub(super) fn find_counter(jvm: Jvm<'_>, name: &str) -> Option<u64> {
    let start = jvm.global("PerfMemory::_start")?;
    let mut entry = start.checked_add(jvm.count(start, "PerfDataPrologue::entry_offset")?)?;
    for _ in 0..jvm.count(start, "PerfDataPrologue::num_entries")?.min(MAX_COUNTERS) {
        let place = |field| entry.checked_add(jvm.count(entry, field)?);
        if jvm.memory.text(place("PerfDataEntry::name_offset")?)? == name {
            return place("PerfDataEntry::data_offset");
        }
        entry = place("PerfDataEntry::entry_length")?;
    }
    None
}
