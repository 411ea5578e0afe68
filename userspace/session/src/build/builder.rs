//! Holds what is known of one process, live or from a trace, and cuts it into the chunks of a recording.

use memsampler_facts::SECOND;
use memsampler_model::{Model, Settings};
use memsampler_recording::Chunk;
use memsampler_recording::schema::{self, End, Event, HeapSnapshot, Quality, Timeline};

use memsampler_runtimes::heap::Snapshot;

use super::heap_chunk::heap_chunk;
use super::origins::Origins;
use super::runtime_stacks::RuntimeStacks;
use super::spans::state::Spans;
use crate::sink::Sink;

pub(crate) const PROCESS_ID: u32 = 1;
const MAX_WARNINGS: usize = 32;
/// Where empty intervals are skipped, one is still written this often, to say how far the recording has got.
const HEARTBEAT: u64 = 60 * SECOND;

pub(crate) struct RecordingBuilder {
    pub(crate) description: schema::Process,
    written_description: schema::Process,
    /// Zero until the recording begins.
    pub(crate) start: u64,
    interval_end: u64,
    pub(crate) skips_empty_intervals: bool,
    /// The end of the last interval that was written.
    written_until: Option<u64>,
    /// The bytes of events' payloads in the current interval.
    pub(crate) stored_payload_bytes: usize,
    pub(crate) origins: Origins,
    pub(crate) runtime_stacks: RuntimeStacks,
    pub(crate) spans: Spans,
    pub(crate) model: Model,
    pub(crate) timeline: Timeline,
    /// The bytes of malloc's that the runtime keeps because of memsampler.
    pub(crate) diagnostics_bytes: u64,
    pub(crate) quality: Quality,
    written_quality: Quality,
}

impl RecordingBuilder {
    pub(crate) fn new(description: schema::Process, runtime_stacks: RuntimeStacks) -> Self {
        Self {
            description: schema::Process { id: PROCESS_ID, ..description },
            written_description: schema::Process::default(),
            start: 0,
            interval_end: 0,
            skips_empty_intervals: false,
            written_until: None,
            stored_payload_bytes: 0,
            origins: Origins::new(),
            runtime_stacks,
            spans: Spans::default(),
            model: Model::new(Settings::default()),
            timeline: Timeline::default(),
            diagnostics_bytes: 0,
            quality: Quality { process: PROCESS_ID, ..Quality::default() },
            written_quality: Quality::default(),
        }
    }

    /// Starts the recording's clock.
    pub(crate) fn begin(&mut self, settings: Settings) {
        self.start = settings.start;
        self.interval_end = settings.start.saturating_add(SECOND);
        self.model = Model::new(settings);
    }

    /// The time since the start, which is zero for whatever came before the recording began.
    pub(crate) fn relative(&self, time: u64) -> u64 {
        if self.start == 0 { 0 } else { time.saturating_sub(self.start) }
    }

    pub(crate) fn warn(&mut self, message: String, sink: &mut dyn Sink) {
        if self.quality.warnings.len() <= MAX_WARNINGS && !self.quality.warnings.contains(&message) {
            let is_full = self.quality.warnings.len() == MAX_WARNINGS;
            let message = if is_full { "further warnings are left out".into() } else { message };
            sink.warning(&message);
            self.quality.warnings.push(message);
        }
    }

    pub(crate) fn mark(&mut self, time: u64, name: &str) {
        self.timeline.events.push(Event { time: self.relative(time), name: name.to_owned(), ..Event::default() });
    }

    /// Writes the current interval if it ends by `time`, unless the process has exited: the last interval shows its last moment.
    pub(crate) fn close_intervals(&mut self, time: u64, sink: &mut dyn Sink) {
        if time >= self.interval_end && self.description.exited.is_none() {
            self.write_interval(self.interval_end, sink);
            self.interval_end = (time - (time - self.interval_end) % SECOND).saturating_add(SECOND);
        }
    }

    pub(crate) fn write_definitions(&mut self, sink: &mut dyn Sink) {
        if let Some(definitions) = self.origins.symbolizer.catalog.take_definitions() {
            sink.chunk(Chunk::Definitions(definitions));
        }
    }

    pub(crate) fn write_interval(&mut self, end: u64, sink: &mut dyn Sink) {
        if self.description != self.written_description {
            self.written_description = self.description.clone();
            sink.chunk(Chunk::Process(self.description.clone()));
        }
        self.store_spans();
        self.write_definitions(sink);
        let interval = schema::Interval { process: PROCESS_ID, ..self.model.take_interval(end) };
        let is_heartbeat_due = self.written_until.is_none_or(|time| interval.end >= time + HEARTBEAT);
        if !self.skips_empty_intervals || !interval.changes.is_empty() || is_heartbeat_due {
            self.written_until = Some(interval.end);
            sink.chunk(Chunk::Interval(interval));
        }
        if self.timeline != Timeline::default() {
            sink.chunk(Chunk::Timeline(Timeline { process: PROCESS_ID, ..std::mem::take(&mut self.timeline) }));
        }
        self.stored_payload_bytes = 0;
        self.origins.code.take_warnings().into_iter().for_each(|warning| self.warn(warning, sink));
        self.quality.overflowed =
            self.model.overflowed() + self.origins.symbolizer.catalog.overflowed() + self.origins.code.overflowed();
        self.quality.missed_frees = self.model.missed_frees();
        self.quality.dismissed_blocks = self.model.dismissed_blocks();
        if self.quality != self.written_quality {
            self.written_quality = self.quality.clone();
            sink.chunk(Chunk::Quality(self.quality.clone()));
        }
    }

    pub(crate) fn add_snapshot(&mut self, snapshot: &Snapshot, sink: &mut dyn Sink) {
        let chunk = heap_chunk(snapshot, &mut self.origins.symbolizer.catalog);
        self.write_definitions(sink);
        sink.chunk(Chunk::HeapSnapshot(HeapSnapshot {
            process: PROCESS_ID,
            time: self.relative(snapshot.time),
            ..chunk
        }));
        snapshot.warnings().into_iter().for_each(|warning| self.warn(warning, sink));
    }

    pub(crate) fn end(&mut self, end: u64, sink: &mut dyn Sink) {
        self.quality.unchecked_resident = self.model.settle(end);
        self.skips_empty_intervals = false;
        self.write_interval(end, sink);
        sink.chunk(Chunk::End(End { time: self.relative(end) }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Sink for Vec<String> {
        fn chunk(&mut self, _: Chunk) {}

        fn warning(&mut self, message: &str) {
            self.push(message.into());
        }
    }

    #[test]
    fn the_last_warning_says_that_there_were_more() {
        let mut builder = RecordingBuilder::new(schema::Process::default(), RuntimeStacks::default());
        let mut said = Vec::new();
        (0..100).for_each(|number| builder.warn((number / 2).to_string(), &mut said));
        assert_eq!(said[31..], ["31", "further warnings are left out"]);
        assert_eq!(builder.quality.warnings, said);
    }
}
