//! Bounds the recording that is made from a trace. A few bytes of one can stand for a second with kilobytes of events.

use memsampler_recording::schema::{Changes, Event, Label};
use memsampler_recording::{Chunk, Recording};
use prost::Message;

use crate::sink::Sink;

/// A change's stack, labels, second of birth, value, objects, samples and variance.
const ROW_BYTES: usize = 44;

pub(super) struct Store {
    recording: Recording,
    bytes: usize,
    max_bytes: usize,
    unstored_events: u64,
}

fn event_bytes(event: &Event) -> usize {
    size_of::<Event>() + event.fields.len() * size_of::<Label>() + event.encoded_len()
}

/// About the memory that the chunk adds. The other kinds replace earlier ones, or come from tables with limits.
fn chunk_bytes(chunk: &Chunk) -> usize {
    match chunk {
        Chunk::Interval(interval) => {
            let changes =
                interval.changes.iter().map(|changes| 2 * size_of::<Changes>() + ROW_BYTES * changes.values.len());
            size_of_val(interval) + changes.sum::<usize>()
        }
        Chunk::Timeline(timeline) => {
            let events: usize = timeline.events.iter().map(event_bytes).sum();
            events + 2 * size_of_val(&timeline.collections[..]) + size_of_val(&timeline.finalizer_runs[..])
        }
        _ => 0,
    }
}

impl Store {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { recording: Recording::default(), bytes: 0, max_bytes, unstored_events: 0 }
    }

    /// Whether the rest of the trace must stay unread.
    pub(super) fn is_full(&self) -> bool {
        self.bytes > self.max_bytes
    }

    pub(super) fn finish(mut self) -> Recording {
        for record in self.recording.processes.values_mut() {
            record.quality.unstored_events += self.unstored_events;
        }
        self.recording
    }
}

impl Sink for Store {
    fn chunk(&mut self, mut chunk: Chunk) {
        // Single events give way first. Their sums by stack stay exact.
        if let Chunk::Timeline(timeline) = &mut chunk
            && self.bytes > self.max_bytes / 4
        {
            self.unstored_events += std::mem::take(&mut timeline.events).len() as u64;
        }
        self.bytes += chunk_bytes(&chunk);
        self.recording.chunk(chunk);
    }

    fn warning(&mut self, _message: &str) {}
}
