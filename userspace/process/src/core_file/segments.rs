//! The ELF header and the program headers of a core.

use std::fs::File;
use std::io::{BufReader, Read};
use std::ops::Range;

use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as Little, pod};
use rustix::fs::SeekFrom;

use super::error::CoreError;

/// Above every user address, and low enough that an address plus a size never overflows.
pub(super) const ADDRESS_LIMIT: u64 = 1 << 56;
/// Above any `vm.max_map_count` in use.
pub(super) const MAX_SEGMENTS: usize = 4 << 20;
pub(super) const SMALLEST_PAGE: u64 = 4096;
/// `PN_XNUM`, which stands for any count that does not fit in the ELF header.
const MANY_SEGMENTS: usize = 0xffff;
const COMPRESSORS: [(&[u8], &str); 5] = [
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\x04\x22\x4d\x18", "lz4"),
    (b"\xfd7zXZ", "xz"),
    (b"\x1f\x8b", "gzip"),
    (b"BZh", "bzip2"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Machine {
    X86_64,
    Arm64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Access {
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
}

impl Access {
    pub const READ_ONLY: Self = Self { readable: true, writable: false, executable: false };

    pub fn of(header: &ProgramHeader64<Little>) -> Self {
        let has = |flag| header.p_flags(Little) & flag == flag;
        Self { readable: has(elf::PF_R), writable: has(elf::PF_W), executable: has(elf::PF_X) }
    }
}

/// A `PT_LOAD`, in whole pages.
#[derive(Debug, Clone)]
pub(super) struct Segment {
    pub range: Range<u64>,
    pub access: Access,
    /// Where its bytes begin in the core.
    pub offset: u64,
    /// The end of the addresses whose bytes the writer meant to store.
    pub declared_end: u64,
    /// The end of those that are there, which is less in a truncated core.
    pub held_end: u64,
}

pub(super) struct Headers {
    pub machine: Machine,
    /// Sorted and disjoint.
    pub segments: Vec<Segment>,
    /// Where the notes are in the core.
    pub notes: Range<u64>,
    /// The length that the core has if it is whole.
    pub expected_length: u64,
}

impl Headers {
    /// Reads the headers of a file of `length` bytes.
    pub fn read(file: &File, length: u64) -> Result<Self, CoreError> {
        let mut start = Vec::new();
        rustix::fs::seek(file, SeekFrom::Start(0)).map_err(std::io::Error::from)?;
        file.take(size_of::<FileHeader64<Little>>() as u64).read_to_end(&mut start)?;
        let header = file_header(&start)?;
        let machine = match header.e_machine(Little) {
            elf::EM_X86_64 => Machine::X86_64,
            elf::EM_AARCH64 => Machine::Arm64,
            _ => return Err(CoreError::OtherMachine),
        };
        let mut headers = Self { machine, segments: Vec::new(), notes: 0..0, expected_length: 0 };
        for entry in program_headers(file, header)? {
            headers.add(&entry, length)?;
        }
        headers.segments.sort_by_key(|segment| segment.range.start);
        headers.check(length).map(|()| headers)
    }

    fn add(&mut self, header: &ProgramHeader64<Little>, length: u64) -> Result<(), CoreError> {
        let (offset, stored) = header.file_range(Little);
        let stored_end = offset.checked_add(stored).filter(|&end| end < ADDRESS_LIMIT);
        let stored_end = stored_end.ok_or(CoreError::Damaged("a segment is too large"))?;
        if stored > 0 {
            self.expected_length = self.expected_length.max(stored_end);
        }
        if header.p_type(Little) == elf::PT_NOTE && self.notes.is_empty() {
            self.notes = offset..stored_end;
        }
        let start = header.p_vaddr(Little);
        let size = header.p_memsz(Little);
        // `[vsyscall]` is listed, but is no mapping of the process.
        if header.p_type(Little) != elf::PT_LOAD || size == 0 || start >= ADDRESS_LIMIT {
            return Ok(());
        }
        if size > ADDRESS_LIMIT - start || stored > size || !(start | size | stored).is_multiple_of(SMALLEST_PAGE) {
            return Err(CoreError::Damaged("a segment is not made of pages"));
        }
        let held = stored.min(length.saturating_sub(offset));
        self.segments.push(Segment {
            range: start..start + size,
            access: Access::of(header),
            offset,
            declared_end: start + stored,
            held_end: start + held - held % SMALLEST_PAGE,
        });
        Ok(())
    }

    /// Segments that shared their bytes would let a small file cost any amount of work.
    fn check(&self, length: u64) -> Result<(), CoreError> {
        if self.segments.windows(2).any(|pair| pair[0].range.end > pair[1].range.start) {
            return Err(CoreError::Damaged("its segments overlap"));
        }
        match self.segments.iter().map(|segment| segment.held_end - segment.range.start).sum::<u64>() {
            0 => Err(CoreError::Empty),
            held if held > length => Err(CoreError::Damaged("its segments share their bytes")),
            _ => Ok(()),
        }
    }
}

fn file_header(start: &[u8]) -> Result<&FileHeader64<Little>, CoreError> {
    if let Some((_, program)) = COMPRESSORS.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(CoreError::Compressed(program));
    }
    match start {
        [] => return Err(CoreError::Empty),
        _ if start.starts_with(b"ProblemType: ") => return Err(CoreError::Apport),
        _ if !start.starts_with(b"\x7fELF") => return Err(CoreError::NotACore),
        _ if start.len() < size_of::<FileHeader64<Little>>() => return Err(CoreError::Empty),
        _ => {}
    }
    let header = FileHeader64::<Little>::parse(start).ok().filter(|header| header.is_little_endian());
    let header = header.ok_or(CoreError::OtherMachine)?;
    if header.e_type(Little) == elf::ET_CORE { Ok(header) } else { Err(CoreError::NotACore) }
}

/// The true count of many segments is in a section header at the end, which a truncated core lacks. So such a table is
/// read until it meets the bytes that it describes, or an entry that is none.
fn program_headers(file: &File, header: &FileHeader64<Little>) -> Result<Vec<ProgramHeader64<Little>>, CoreError> {
    const SIZE: usize = size_of::<ProgramHeader64<Little>>();
    let count = usize::from(header.e_phnum(Little));
    let mut position = header.e_phoff(Little);
    if usize::from(header.e_phentsize(Little)) != SIZE || rustix::fs::seek(file, SeekFrom::Start(position)).is_err() {
        return Err(CoreError::Damaged("its table of segments cannot be found"));
    }
    let mut reader = BufReader::new(file);
    let mut entries = Vec::new();
    let mut first_data = u64::MAX;
    while entries.len() < count || (count == MANY_SEGMENTS && position < first_data) {
        let mut bytes = [0; SIZE];
        reader.read_exact(&mut bytes).map_err(|_| CoreError::Empty)?;
        let Ok((entry, _)) = pod::from_bytes::<ProgramHeader64<Little>>(&bytes) else { break };
        if entries.len() >= count && entry.p_type(Little) == elf::PT_NULL {
            break;
        }
        if entries.len() == MAX_SEGMENTS {
            return Err(CoreError::Damaged("it has too many segments"));
        }
        if entry.p_filesz(Little) > 0 {
            first_data = first_data.min(entry.p_offset(Little));
        }
        entries.push(*entry);
        position += SIZE as u64;
    }
    Ok(entries)
}
