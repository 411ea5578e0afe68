//! One process's part of a recording, from whichever source: what is known so far, and its cutting into chunks.

use memsampler_facts::SECOND;
use memsampler_model::{Model, Settings};
use memsampler_recording::Chunk;
use memsampler_recording::schema::{self, End, Event, HeapSnapshot, Quality, Timeline};

use crate::managed::Managed;
use crate::origins::Origins;
use crate::spans::Spans;
use crate::{Sink, heap};

pub(crate) const PROCESS_ID: u32 = 1;
const MAX_WARNINGS: usize = 32;

pub(crate) struct Journal {
    pub(crate) description: schema::Process,
    written_description: schema::Process,
    /// Zero until the recording begins.
    pub(crate) start: u64,
    interval_end: u64,
    pub(crate) origins: Origins,
    pub(crate) managed: Managed,
    pub(crate) spans: Spans,
    pub(crate) model: Model,
    pub(crate) timeline: Timeline,
    /// The bytes of malloc's that the runtime keeps because of memsampler.
    pub(crate) kept_for_us: u64,
    pub(crate) quality: Quality,
    written_quality: Quality,
}

impl Journal {
    pub(crate) fn new(description: schema::Process, managed: Managed) -> Self {
        Self {
            description: schema::Process { id: PROCESS_ID, ..description },
            written_description: schema::Process::default(),
            start: 0,
            interval_end: 0,
            origins: Origins::default(),
            managed,
            spans: Spans::default(),
            model: Model::new(Settings::default()),
            timeline: Timeline::default(),
            kept_for_us: 0,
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

    /// Zero for whatever came before the recording began.
    pub(crate) fn relative(&self, time: u64) -> u64 {
        if self.start == 0 { 0 } else { time.saturating_sub(self.start) }
    }

    pub(crate) fn warn(&mut self, message: String, sink: &mut impl Sink) {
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

    /// Writes the current interval if it ends by `time`, unless the process's last moment is being kept.
    pub(crate) fn close_intervals(&mut self, time: u64, sink: &mut impl Sink) {
        if time >= self.interval_end && self.description.exited.is_none() {
            self.write_interval(self.interval_end, sink);
            self.interval_end = (time - (time - self.interval_end) % SECOND).saturating_add(SECOND);
        }
    }

    pub(crate) fn write_definitions(&mut self, sink: &mut impl Sink) {
        if let Some(definitions) = self.origins.symbolizer.catalog.take_definitions() {
            sink.chunk(Chunk::Definitions(definitions));
        }
    }

    pub(crate) fn write_interval(&mut self, end: u64, sink: &mut impl Sink) {
        if self.description != self.written_description {
            self.written_description = self.description.clone();
            sink.chunk(Chunk::Process(self.description.clone()));
        }
        self.store_spans();
        self.write_definitions(sink);
        sink.chunk(Chunk::Interval(schema::Interval { process: PROCESS_ID, ..self.model.take_interval(end) }));
        if self.timeline != Timeline::default() {
            sink.chunk(Chunk::Timeline(Timeline { process: PROCESS_ID, ..std::mem::take(&mut self.timeline) }));
        }
        self.managed.stored_bytes = 0;
        self.quality.overflowed =
            self.model.overflowed() + self.origins.symbolizer.catalog.overflowed() + self.origins.code.overflowed();
        self.quality.missed_frees = self.model.missed_frees();
        self.quality.dismissed_blocks = self.model.dismissed_blocks();
        if self.quality != self.written_quality {
            self.written_quality = self.quality.clone();
            sink.chunk(Chunk::Quality(self.quality.clone()));
        }
    }

    pub(crate) fn add_snapshot(&mut self, snapshot: &heap::Snapshot, sink: &mut impl Sink) {
        let chunk = heap::chunk(snapshot, &mut self.origins.symbolizer.catalog);
        self.write_definitions(sink);
        sink.chunk(Chunk::HeapSnapshot(HeapSnapshot {
            process: PROCESS_ID,
            time: self.relative(snapshot.time),
            ..chunk
        }));
        snapshot.warnings().into_iter().for_each(|warning| self.warn(warning, sink));
    }

    pub(crate) fn end(&mut self, end: u64, sink: &mut impl Sink) {
        self.quality.unchecked_resident = self.model.settle(end);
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
        let mut journal = Journal::new(schema::Process::default(), Managed::default());
        let mut said = Vec::new();
        (0..100).for_each(|number| journal.warn((number / 2).to_string(), &mut said));
        assert_eq!(said[31..], ["31", "further warnings are left out"]);
        assert_eq!(journal.quality.warnings, said);
    }
}
