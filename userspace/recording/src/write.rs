//! A whole recording back into a file.

use std::io::{self, Write};

use crate::chunk::{BATCH, Chunk};
use crate::container::Writer;
use crate::read::{ProcessRecord, Recording};
use crate::schema::{End, Process, Quality, Timeline};

impl Recording {
    /// Writes the whole recording, with its numbering unchanged. A recording that was read only in part gets no `End`
    /// chunk, so that it still reads as incomplete.
    pub fn write_whole(&self, output: impl Write) -> io::Result<()> {
        let mut writer = Writer::new(output)?;
        let members = self.members.iter().flat_map(|(&id, member)| {
            member.own_chunks().chain(member.end()).map(move |chunk| Chunk::Member(id, Box::new(chunk)))
        });
        self.own_chunks().chain(members).chain(self.end()).try_for_each(|chunk| writer.write(&chunk))?;
        writer.output().flush()
    }

    fn own_chunks(&self) -> impl Iterator<Item = Chunk> {
        let start = [Chunk::Header(self.header.clone())].into_iter();
        let records = self.processes.iter().flat_map(|(&id, record)| record.chunks(id));
        start.chain(self.tables.definitions().map(Chunk::Definitions)).chain(records)
    }

    fn end(&self) -> Option<Chunk> {
        self.damage.is_none().then_some(Chunk::End(End { time: self.duration }))
    }
}

impl ProcessRecord {
    /// Splits the record into chunks that are each within the size limit, with `process` as its id.
    pub fn chunks(&self, process: u32) -> impl Iterator<Item = Chunk> {
        let Timeline { events, collections, finalizer_runs, .. } = &self.timeline;
        let empty = move || Timeline { process, ..Timeline::default() };
        let timelines = (events.chunks(BATCH).map(move |some| Timeline { events: some.to_vec(), ..empty() }))
            .chain(collections.chunks(BATCH).map(move |some| Timeline { collections: some.to_vec(), ..empty() }))
            .chain(finalizer_runs.chunks(BATCH).map(move |some| Timeline { finalizer_runs: some.to_vec(), ..empty() }));
        std::iter::once(Chunk::Process(Process { id: process, ..self.process.clone() }))
            .chain(self.intervals.iter().cloned().map(Chunk::Interval))
            .chain(self.ledgers.iter().cloned().map(Chunk::Ledger))
            .chain(timelines.map(Chunk::Timeline))
            .chain(self.heap_snapshots.iter().cloned().map(Chunk::HeapSnapshot))
            .chain(self.contents.iter().cloned().map(Chunk::Contents))
            .chain(self.profile.clone().map(Chunk::Profile))
            .chain([Chunk::Quality(Quality { process, ..self.quality.clone() })])
    }
}
