//! An assembly's PE file in the target's memory.

use memsampler_facts::AddrRange;
use memsampler_process::TargetMemory;
use memsampler_symbolize::pdb::Id;
use memsampler_symbolize::pdb::tables::{MAX_HEADER, Schema, TABLES, stream_range};
use object::read::pe::{ImageNtHeaders, PeFile};
use object::{LittleEndian, pe};

use super::metadata::{Metadata, Pool};

/// The headers of the file, and those of its metadata, are each smaller than this.
const HEADER_BYTES: usize = 1024;
const MAX_DEBUG_ENTRIES: usize = 16;
/// The type and the minor version of the debug entry that names a portable PDB.
const CODE_VIEW: u32 = 2;
const PORTABLE_PDB: u16 = 0x504d;

/// An assembly's file in memory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Image {
    pub range: AddrRange,
    /// Whether each section is at its own address. Otherwise the bytes are in the order of the file.
    pub is_mapped: bool,
}

impl Image {
    /// The addresses of `size` bytes that the file's headers place at `relative`.
    fn locate(&self, memory: &dyn TargetMemory, relative: u32, size: u32) -> Option<AddrRange> {
        let offset = if self.is_mapped { relative } else { self.headers(memory, |file| file.offset_of(relative))? };
        let start = self.range.start + u64::from(offset);
        Some(start..start + u64::from(size)).filter(|range| range.end <= self.range.end)
    }

    /// The addresses of one of the file's data directories.
    fn directory(&self, memory: &dyn TargetMemory, number: usize) -> Option<AddrRange> {
        let (relative, size) = self.headers(memory, |file| file.directory(number))?;
        self.locate(memory, relative, size)
    }

    fn headers<T>(&self, memory: &dyn TargetMemory, read: impl FnOnce(&dyn Headers) -> Option<T>) -> Option<T> {
        let bytes = prefix(memory, self.range.start, HEADER_BYTES);
        // An assembly for any processor has 32-bit headers.
        match PeFile::<pe::ImageNtHeaders32>::parse(&bytes[..]) {
            Ok(file) => read(&file),
            Err(_) => read(&PeFile::<pe::ImageNtHeaders64>::parse(&bytes[..]).ok()?),
        }
    }

    /// The id of the assembly's PDB, and the path that the compiler wrote it to.
    pub fn pdb(&self, memory: &dyn TargetMemory) -> Option<(Id, String)> {
        let directory = self.directory(memory, pe::IMAGE_DIRECTORY_ENTRY_DEBUG)?;
        let entries = directory.step_by(size_of::<pe::ImageDebugDirectory>()).take(MAX_DEBUG_ENTRIES);
        // A ReadyToRun image also has an entry for the symbols of its machine code, which is of another version.
        let mut portable = entries.filter(|entry| memory.u16_at(entry + 10) == Some(PORTABLE_PDB));
        let entry = portable.find(|entry| memory.u32_at(entry + 12) == Some(CODE_VIEW))?;
        let record = self.locate(memory, memory.u32_at(entry + 20)?, memory.u32_at(entry + 16)?)?.start;
        let mut id = Id::default();
        memory.read_exact(record + 4, &mut id)?;
        Some((id, String::from_utf8(memory.c_string_at(record + 24, HEADER_BYTES)?).ok()?))
    }

    pub fn metadata(&self, memory: &dyn TargetMemory) -> Option<Metadata> {
        let header = self.directory(memory, pe::IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR)?.start;
        let all = self.locate(memory, memory.u32_at(header + 8)?, memory.u32_at(header + 12)?)?;
        let root = prefix(memory, all.start, HEADER_BYTES);
        let stream = |name: &[u8]| {
            let range = stream_range(&root, name)?;
            Some(all.start + range.start as u64..all.start + range.end as u64).filter(|range| range.end <= all.end)
        };
        let tables = stream(b"#~")?;
        let (schema, ranges) = Schema::of_stream(&prefix(memory, tables.start, MAX_HEADER))?;
        let table =
            |number: usize| tables.start + ranges[number].start as u64..tables.start + ranges[number].end as u64;
        (table(TABLES - 1).end <= tables.end).then_some(())?;
        let pool = |range| Pool(vec![range]);
        let tables = (0..TABLES).map(table).map(pool).collect();
        Some(Metadata::new(schema, tables, pool(stream(b"#Strings")?), pool(stream(b"#Blob")?)))
    }
}

/// What is needed of a file's headers, whether they have 32 or 64 bits.
trait Headers {
    fn directory(&self, number: usize) -> Option<(u32, u32)>;

    fn offset_of(&self, relative: u32) -> Option<u32>;
}

impl<Kind: ImageNtHeaders> Headers for PeFile<'_, Kind> {
    fn directory(&self, number: usize) -> Option<(u32, u32)> {
        let entry = self.data_directory(number)?;
        Some((entry.virtual_address.get(LittleEndian), entry.size.get(LittleEndian)))
    }

    fn offset_of(&self, relative: u32) -> Option<u32> {
        self.section_table().pe_file_range_at(relative).map(|(offset, _)| offset)
    }
}

fn prefix(memory: &dyn TargetMemory, address: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    memory.read_sparse(address, &mut bytes);
    bytes
}
