//! What a core file itself holds, and who wrote it.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::error::CoreError;
use super::notes::Notes;
use super::segments::{Headers, Machine, SMALLEST_PAGE, Segment};

/// Enough for 20,000 threads with the largest sets of registers.
const MAX_NOTES: u64 = 256 << 20;

/// The writer of a core, which decides what an omission means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Writer {
    /// It lists every mapping, and stores all that were written to.
    Kernel,
    /// It stores all mappings that were written to, and lists no others.
    Gcore,
    /// It stores and lists all that can be read, as `createdump --full` does.
    Full,
    /// It picks pages, as createdump does by default.
    Selective,
}

pub(super) struct Dump {
    pub file: File,
    pub length: u64,
    pub expected_length: u64,
    pub machine: Machine,
    /// Sorted and disjoint.
    pub segments: Vec<Segment>,
    pub notes: Notes,
    pub writer: Writer,
    pub page_size: u64,
}

impl Dump {
    pub fn read(file: File) -> Result<Self, CoreError> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(CoreError::NotRegular);
        }
        let length = metadata.len();
        let Headers { machine, segments, notes: place, expected_length } = Headers::read(&file, length)?;
        let mut bytes = vec![0; place.end.min(length).saturating_sub(place.start).min(MAX_NOTES) as usize];
        file.read_exact_at(&mut bytes, place.start)?;
        let notes = Notes::parse(&bytes, machine);
        let page_size = page_size(&notes, &segments);
        let mut dump =
            Self { file, length, expected_length, machine, segments, notes, writer: Writer::Full, page_size };
        dump.writer = dump.recognize_writer(place.start);
        Ok(dump)
    }

    fn recognize_writer(&self, notes_offset: u64) -> Writer {
        let is_partly_stored =
            |range: &Range<u64>| (1..range.end - range.start).contains(&self.declared_bytes(range.clone()));
        if self.notes.begins_with_thread {
            Writer::Kernel
        } else if self.notes.has_gdb_note || self.segments.iter().all(|segment| segment.offset <= notes_offset) {
            Writer::Gcore
        } else if self.notes.files.iter().any(|entry| entry.offset == 0 && is_partly_stored(&entry.range)) {
            Writer::Selective
        } else {
            Writer::Full
        }
    }

    pub fn is_truncated(&self) -> bool {
        self.length < self.expected_length
    }

    /// Whether it is from another kind of machine than this one.
    pub fn is_foreign(&self) -> bool {
        (self.machine == Machine::Arm64) != cfg!(target_arch = "aarch64")
    }

    /// The segments that overlap `range`.
    pub fn segments_within(&self, range: Range<u64>) -> &[Segment] {
        let rest = &self.segments[self.segments.partition_point(|segment| segment.range.end <= range.start)..];
        &rest[..rest.partition_point(|segment| segment.range.start < range.end)]
    }

    /// How many bytes of `range` the writer meant to store.
    pub fn declared_bytes(&self, range: Range<u64>) -> u64 {
        let within = |one: &Segment| one.declared_end.min(range.end).saturating_sub(one.range.start.max(range.start));
        self.segments_within(range.clone()).iter().map(within).sum()
    }

    /// The segment that has the byte at `address`.
    pub fn holder_of(&self, address: u64) -> Option<&Segment> {
        let segment = self.segments.get(self.segments.partition_point(|segment| segment.range.end <= address))?;
        (segment.range.start..segment.held_end).contains(&address).then_some(segment)
    }

    /// Reads up to the end of one segment. Gives `None` if the core lacks the byte at `address`.
    pub fn read_held(&self, address: u64, buffer: &mut [u8]) -> Option<usize> {
        let segment = self.holder_of(address)?;
        let length = (buffer.len() as u64).min(segment.held_end - address) as usize;
        Some(self.file.read_at(&mut buffer[..length], segment.offset + (address - segment.range.start)).unwrap_or(0))
    }

    /// The core's copy of the smallest page at `address`.
    pub fn page_at(&self, address: u64) -> Option<Vec<u8>> {
        let mut page = vec![0; SMALLEST_PAGE as usize];
        (self.read_held(address, &mut page)? == page.len()).then_some(page)
    }
}

/// The size that the process was told, if every mapping agrees with it.
fn page_size(notes: &Notes, segments: &[Segment]) -> u64 {
    let ranges = segments.iter().map(|segment| &segment.range).chain(notes.files.iter().map(|entry| &entry.range));
    let all_bounds = ranges.fold(0, |bits, range| bits | range.start | range.end);
    let is_sound = |size: &u64| [16 << 10, 64 << 10].contains(size) && all_bounds.is_multiple_of(*size);
    notes.auxiliary_value(libc::AT_PAGESZ).filter(is_sound).unwrap_or(SMALLEST_PAGE)
}
