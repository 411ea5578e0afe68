//! An ELF file that may hold symbols, and the way from a recorded file offset to one of its addresses.

use std::fs::File;
use std::path::{Path, PathBuf};

use memsampler_facts::AddrRange;
use memsampler_recording::schema::Module;
use object::elf::{PF_X, PT_LOAD};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSection, ReadCache};

const PAGE: u64 = 4096;

/// What a file can contribute, from the least useful to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Contents {
    Stripped,
    Names,
    Lines,
}

#[derive(Debug)]
pub(crate) struct DebugFile {
    pub path: PathBuf,
    pub build_id: Vec<u8>,
    pub contents: Contents,
    pub code: Vec<Segment>,
}

/// A segment of code.
#[derive(Debug)]
pub(crate) struct Segment {
    pub addresses: AddrRange,
    /// Where it is in the library's file. A debug-only file has no code, and its offsets are not the library's.
    pub offset: Option<u64>,
}

impl DebugFile {
    /// `None` unless it is a whole 64-bit ELF file with a build id.
    pub fn open(path: &Path) -> Option<Self> {
        // Opening a FIFO would block.
        let size = path.metadata().ok().filter(|file| file.is_file())?.len();
        let cache = ReadCache::new(File::open(path).ok()?);
        let elf = ElfFile64::<Endianness, _>::parse(&cache).ok()?;
        if elf.sections().filter_map(|section| section.file_range()).any(|(at, bytes)| at.saturating_add(bytes) > size)
        {
            return None;
        }
        let has =
            |name| elf.section_by_name(name).and_then(|found| found.file_range()).is_some_and(|range| range.1 > 0);
        let contents = match (has(".debug_info") || has(".zdebug_info"), has(".symtab")) {
            (true, _) => Contents::Lines,
            (false, true) => Contents::Names,
            (false, false) => Contents::Stripped,
        };
        let endian = elf.endian();
        let has_code = has(".text");
        let headers = elf.elf_program_headers().iter();
        let code = headers.filter(|header| header.p_type(endian) == PT_LOAD && header.p_flags(endian) & PF_X == PF_X);
        let code = code.map(|header| Segment {
            addresses: header.p_vaddr(endian)..header.p_vaddr(endian).saturating_add(header.p_memsz(endian)),
            offset: has_code.then(|| header.p_offset(endian)),
        });
        Some(Self { path: path.to_owned(), build_id: elf.build_id().ok()??.to_vec(), contents, code: code.collect() })
    }

    /// The address, in this file's headers, of what lies at `offset` in the module's file.
    pub fn address(&self, module: &Module, offset: u64) -> Option<u64> {
        let in_mapping = offset.checked_sub(module.offset)?;
        let candidates = self.code.iter().filter_map(|segment| {
            let AddrRange { start, end } = segment.addresses;
            let address = match (module.address, segment.offset) {
                (Some(mapped_at), _) => mapped_at.checked_add(in_mapping)?,
                (None, Some(segment_offset)) => start.checked_add(offset.checked_sub(segment_offset)?)?,
                // An imported pprof file has no `Module::address`, and a debug-only file has no offsets. A mapping of
                // exactly the segment's size is then taken to be the whole segment.
                (None, None) => {
                    let first_page = start - start % PAGE;
                    let is_whole =
                        end.checked_next_multiple_of(PAGE)? - first_page == module.end.checked_sub(module.start)?;
                    first_page.checked_add(in_mapping).filter(|_| is_whole)?
                }
            };
            segment.addresses.contains(&address).then_some(address)
        });
        if let [only] = candidates.collect::<Vec<u64>>()[..] { Some(only) } else { None }
    }
}
