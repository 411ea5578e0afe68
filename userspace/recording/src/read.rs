//! A whole recording in memory.

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use crate::chunk::Chunk;
use crate::container::ChunkReader;
use crate::error::{ReadError, damage};
use crate::limits;
use crate::schema::{Contents, Header, HeapSnapshot, Interval, Ledger, Process, Profile, Quality, Timeline};
use crate::tables::Tables;

/// Everything that a recording holds.
#[derive(Debug, Clone, Default)]
pub struct Recording {
    /// How it was made.
    pub header: Header,
    /// What its numbers refer to.
    pub tables: Tables,
    /// Its processes, by id.
    pub processes: BTreeMap<u32, ProcessRecord>,
    /// The latest time in it.
    pub duration: u64,
    /// Why it ends early, if it does.
    pub damage: Option<String>,
    /// The recordings of the other processes of its service. Each has its own tables, and counts time from its own start.
    pub members: BTreeMap<u32, Recording>,
}

/// Everything about one process.
#[derive(Debug, Clone, Default)]
pub struct ProcessRecord {
    /// Its identity and settings.
    pub process: Process,
    /// How its metrics changed, in order.
    pub intervals: Vec<Interval>,
    /// Who owned its memory, in order.
    pub ledgers: Vec<Ledger>,
    /// Its events, collections and finalizer runs.
    pub timeline: Timeline,
    /// Its managed heap, in order.
    pub heap_snapshots: Vec<HeapSnapshot>,
    /// What its heaps held at each look, in order.
    pub contents: Vec<Contents>,
    /// The samples of the pprof file that it was converted from.
    pub profile: Option<Profile>,
    /// How far all this can be trusted.
    pub quality: Quality,
}

impl Recording {
    /// Whether the OOM killer took any of its processes.
    pub fn was_oom_killed(&self) -> bool {
        self.processes.values().any(|record| record.process.oom_killed)
    }

    /// The recording itself, and then those of the other processes of its service.
    pub fn with_members(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.members.values())
    }

    /// Reads up to the last whole chunk. Fails if the contents would take far more memory than the file's size
    /// justifies.
    pub fn read(input: impl Read) -> Result<Self, ReadError> {
        let mut reader = ChunkReader::new(input)?;
        let mut recording = match reader.next() {
            Ok(Some(Chunk::Header(header))) => Self { header, ..Self::default() },
            Ok(_) => return Err(ReadError::Damaged("it has no header".into())),
            Err(error @ ReadError::TooLarge(_)) => return Err(error),
            Err(error) => return Err(ReadError::Damaged(error.to_string())),
        };
        recording.damage = match recording.read_chunks(&mut reader) {
            Err(error @ ReadError::TooLarge(_)) => return Err(error),
            outcome => outcome.err().map(|error| format!("at byte {}, {error}", reader.offset)),
        };
        for member in recording.members.values_mut() {
            member.damage.clone_from(&recording.damage);
        }
        let checked = recording.with_members().try_for_each(|one| limits::check(&one.tables));
        checked.map_err(|why| ReadError::TooLarge(why.into()))?;
        Ok(recording)
    }

    /// Reads only the header and the first process of a file that [`Recording::write_whole`] wrote, which is quick
    /// however large it is.
    pub fn read_outline(input: impl Read + Seek) -> Result<Self, ReadError> {
        let mut reader = ChunkReader::new(input)?;
        let Some(Chunk::Header(header)) = reader.next()? else {
            return Err(ReadError::Damaged("it has no header".into()));
        };
        let mut outline = Self { header, ..Self::default() };
        reader.skip_all(Chunk::Definitions(Default::default()).encode().0)?;
        if let Some(process @ Chunk::Process(_)) = reader.next()? {
            outline.add(process).map_err(damage)?;
        }
        Ok(outline)
    }

    fn read_chunks(&mut self, reader: &mut ChunkReader<impl Read>) -> Result<(), ReadError> {
        while let Some(chunk) = reader.next()? {
            let is_last = matches!(chunk, Chunk::End(_));
            self.add(chunk).map_err(damage)?;
            if is_last {
                return Ok(());
            }
        }
        Err(damage("the file ends before the recording did"))
    }

    /// Adds one chunk.
    pub fn add(&mut self, chunk: Chunk) -> Result<(), &'static str> {
        match chunk {
            Chunk::Header(header) => self.header = header,
            Chunk::Definitions(definitions) => self.tables.extend(definitions)?,
            Chunk::Process(process) => self.record(process.id).process = process.clone(),
            Chunk::Quality(quality) => self.record(quality.process).quality = quality.clone(),
            Chunk::Interval(interval) => {
                self.duration = self.duration.max(interval.end);
                self.record(interval.process).intervals.push(interval);
            }
            Chunk::Timeline(more) => {
                let timeline = &mut self.record(more.process).timeline;
                timeline.events.extend(more.events);
                timeline.collections.extend(more.collections);
                timeline.finalizer_runs.extend(more.finalizer_runs);
            }
            Chunk::HeapSnapshot(snapshot) => self.record(snapshot.process).heap_snapshots.push(snapshot),
            Chunk::Contents(contents) => self.record(contents.process).contents.push(contents),
            Chunk::Ledger(ledger) => self.record(ledger.process).ledgers.push(ledger),
            Chunk::Profile(profile) => {
                let record = self.record(profile.process);
                record.profile = Some(profile);
            }
            Chunk::End(end) => self.duration = self.duration.max(end.time),
            Chunk::Member(id, chunk) => {
                if self.members.len() >= limits::MAX_MEMBERS && !self.members.contains_key(&id) {
                    return Err("it holds too many processes");
                }
                self.members.entry(id).or_default().add(*chunk)?;
            }
        }
        Ok(())
    }

    fn record(&mut self, process: u32) -> &mut ProcessRecord {
        self.processes.entry(process).or_default()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Writer;
    use crate::limits::MAX_DEPTH;
    use crate::schema::{Definitions, End, Frame, Renamed};

    const INTERVALS: u64 = 5;

    fn named(name: &str) -> Frame {
        Frame { name: name.into(), ..Frame::default() }
    }

    /// A recording, and the offset at which each of its intervals is whole.
    fn sample() -> (Vec<u8>, Vec<usize>) {
        let mut writer = Writer::new(Vec::new()).unwrap();
        writer.write(&Chunk::Header(Header::default())).unwrap();
        let frames = vec![named("main"), named("")];
        let stacks = Definitions { frames, stack_callers: vec![0, 1], stack_frames: vec![1, 2], ..Default::default() };
        writer.write(&Chunk::Definitions(stacks)).unwrap();
        writer.write_raw(999, b"a chunk from the future").unwrap();
        let ends = (1..=INTERVALS).map(|end| {
            writer.write(&Chunk::Interval(Interval { process: 1, end, ..Interval::default() })).unwrap();
            writer.output().len()
        });
        let ends = ends.collect();
        let renamed = vec![Renamed { id: 2, frame: Some(named("Late.Name()")) }];
        writer.write(&Chunk::Definitions(Definitions { renamed, ..Definitions::default() })).unwrap();
        writer.write(&Chunk::End(End { time: INTERVALS })).unwrap();
        (writer.output().clone(), ends)
    }

    #[test]
    fn skips_unknown_chunks_and_applies_late_names() {
        let recording = Recording::read(&sample().0[..]).unwrap();
        assert_eq!((recording.damage, recording.duration), (None, INTERVALS));
        let names: Vec<&str> = recording.tables.stack(2).map(|frame| frame.name.as_str()).collect();
        assert_eq!(names, ["Late.Name()", "main"]);
    }

    #[test]
    fn a_file_cut_anywhere_opens_up_to_its_last_whole_chunk() {
        let (bytes, ends) = sample();
        for length in ends[0]..bytes.len() {
            let recording = Recording::read(&bytes[..length]).unwrap();
            assert_eq!(recording.duration as usize, ends.iter().filter(|&&end| end <= length).count());
            assert!(recording.damage.is_some());
        }
    }

    #[test]
    fn a_member_keeps_its_own_tables_and_its_end_is_not_the_files() {
        let mut service = Recording::read(&sample().0[..]).unwrap();
        let mut member = service.clone();
        member.tables.extend(Definitions { frames: vec![named("work")], ..Definitions::default() }).unwrap();
        member.duration = 99;
        service.members = [(7, member.clone()), (8, member)].into();
        let mut bytes = Vec::new();
        service.write_whole(&mut bytes).unwrap();
        let read = Recording::read(&bytes[..]).unwrap();
        let shapes: Vec<_> = read.with_members().map(|one| (one.tables.frames().len(), one.duration)).collect();
        assert_eq!((shapes, read.damage), (vec![(2, INTERVALS), (3, 99), (3, 99)], None));
        assert!(Recording::read(&bytes[..bytes.len() - 1]).unwrap().members[&7].damage.is_some());
    }

    #[test]
    fn members_are_bounded_and_do_not_nest() {
        let end = || Box::new(Chunk::End(End::default()));
        let nested =
            after_a_header(|writer| writer.write(&Chunk::Member(1, Box::new(Chunk::Member(2, end())))).unwrap());
        assert!(nested.unwrap().members.is_empty());
        let many = after_a_header(|writer| (0..9000).for_each(|id| writer.write(&Chunk::Member(id, end())).unwrap()));
        assert!(many.unwrap().damage.unwrap().contains("too many processes"));
    }

    #[test]
    fn a_newer_version_is_refused_by_name() {
        let mut bytes = sample().0;
        bytes[8] = 7;
        assert!(Recording::read(&bytes[..]).unwrap_err().to_string().contains("version 7"));
    }

    #[test]
    fn a_stack_cannot_be_its_own_caller() {
        let cycle = Definitions {
            frames: vec![named("f")],
            stack_callers: vec![1],
            stack_frames: vec![1],
            ..Default::default()
        };
        assert!(Tables::default().extend(cycle).is_err());
    }

    fn after_a_header(write: impl FnOnce(&mut Writer<Vec<u8>>)) -> Result<Recording, ReadError> {
        let mut writer = Writer::new(Vec::new()).unwrap();
        writer.write(&Chunk::Header(Header::default())).unwrap();
        write(&mut writer);
        Recording::read(&writer.output()[..])
    }

    #[test]
    fn a_small_file_that_stands_for_gigabytes_is_refused() {
        // Empty changes in an interval, and events that each have one empty label.
        for (kind, field) in [(4, &b"\x22\0"[..]), (5, b"\x12\x02\x42\0")] {
            let outcome = after_a_header(|writer| writer.write_raw(kind, &field.repeat(8 << 20)).unwrap());
            assert!(outcome.map(drop).unwrap_err().to_string().contains("MiB of memory"));
        }
    }

    #[test]
    fn a_field_that_overruns_its_message_is_not_decoded() {
        let outcome = after_a_header(|writer| writer.write_raw(5, b"\x12\x02\x42\x02\x18\0").unwrap());
        assert!(outcome.unwrap().damage.unwrap().contains("malformed"));
    }

    #[test]
    fn a_stack_opens_whole_or_is_refused() {
        let chain = |depth: usize, name_bytes: usize| {
            let stack_callers = (0..depth as u32).collect();
            let stack_frames = vec![1; depth];
            let frames = vec![named(&"x".repeat(name_bytes))];
            let chunk = Chunk::Definitions(Definitions { frames, stack_callers, stack_frames, ..Default::default() });
            let tables =
                after_a_header(|writer| writer.write(&chunk).unwrap()).map_err(|error| error.to_string())?.tables;
            Ok::<_, String>((tables.stack(depth as u32).count(), tables.frames()[0].name.len()))
        };
        assert_eq!([chain(MAX_DEPTH, 1), chain(64, 1 << 20)], [Ok((MAX_DEPTH, 1)), Ok((64, 1 << 20))]);
        assert!(chain(MAX_DEPTH + 1, 1).unwrap_err().contains("65,535 frames"));
        assert!(chain(65, 1 << 20).unwrap_err().contains("64 MiB"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_changed_byte_goes_unnoticed(place: prop::sample::Index, flip in 1..=255u8) {
            let mut bytes = sample().0;
            *place.get_mut(&mut bytes) ^= flip;
            prop_assert!(Recording::read(&bytes[..]).map_or(true, |recording| recording.damage.is_some()));
        }
    }
}
