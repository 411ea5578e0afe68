//! How much memory a recording takes.

use prost::Message;

use crate::read::{ProcessRecord, Recording};
use crate::window::rows;

/// A row of changes has three small numbers and four large ones.
const ROW_BYTES: usize = 3 * 4 + 4 * 8;
/// A stack's caller, leaf and root.
const STACK_BYTES: usize = 3 * 4;
/// Numbers and lists take about this many times as much in memory as in a file.
const EXPANSION: usize = 3;

impl Recording {
    /// A rough estimate of the bytes that it takes in memory, without its members.
    pub fn footprint(&self) -> usize {
        let tables = &self.tables;
        let labels: usize = tables.label_sets().iter().map(|set| of_messages(set)).sum();
        let records: usize = self.processes.values().map(of_record).sum();
        of_messages(tables.modules())
            + of_messages(tables.frames())
            + tables.stack_count() * STACK_BYTES
            + labels
            + records
    }
}

fn of_record(record: &ProcessRecord) -> usize {
    let changes = record.intervals.iter().flat_map(|interval| &interval.changes);
    let changes: usize = changes.map(|changes| size_of_val(changes) + rows(changes) * ROW_BYTES).sum();
    let timeline = &record.timeline;
    let events =
        of_messages(&timeline.events) + of_messages(&timeline.collections) + of_messages(&timeline.finalizer_runs);
    changes
        + events
        + of_messages(&record.ledgers)
        + of_messages(&record.contents)
        + of_messages(&record.heap_snapshots)
}

fn of_messages(messages: &[impl Message]) -> usize {
    size_of_val(messages) + EXPANSION * messages.iter().map(Message::encoded_len).sum::<usize>()
}
