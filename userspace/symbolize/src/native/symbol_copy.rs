//! A copy of a file's symbols and DWARF, which is all that blazesym gets to see of a target's file.
//!
//! Given the file itself, it would open whatever path on the host a debug link names, inflate sections without a bound,
//! and die of SIGBUS when the target cuts the file short.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use flate2::read::ZlibDecoder;
use memsampler_process::Binary;
use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::ElfFile64;
use object::{CompressedFileRange, CompressionFormat, Endianness, Object, ObjectSection, U16, U32, U64, bytes_of};
use rustix::fs::MemfdFlags;

use super::dwarf_cost::is_within_limits;

pub(super) type Elf<'a> = ElfFile64<'a, Endianness, &'a Binary<'a>>;

/// The limit on one file's symbols and DWARF.
pub(super) const MAX_FILE_BYTES: u64 = 256 << 20;

const NAMES: [(&str, elf::SectionType); 5] = [
    (".note.gnu.build-id", elf::SHT_NOTE),
    (".dynsym", elf::SHT_DYNSYM),
    (".dynstr", elf::SHT_STRTAB),
    (".symtab", elf::SHT_SYMTAB),
    (".strtab", elf::SHT_STRTAB),
];
const ABBREVIATIONS: &str = ".debug_abbrev";
const ENTRIES: &str = ".debug_info";
/// The DWARF sections that give lines and inlined calls. The locations of variables are often the largest part, and are
/// not copied.
const DWARF: [&str; 10] = [
    ABBREVIATIONS,
    ENTRIES,
    ".debug_addr",
    ".debug_aranges",
    ".debug_line",
    ".debug_line_str",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_str",
    ".debug_str_offsets",
];

/// Copies at most `bytes_left` bytes: the names if they fit, and then the DWARF if it does too. `shared` is the path of the copy
/// of the DWARF that `dwz` moved out, and its build id.
pub(super) fn make(
    file: &File,
    elf: &Elf<'_>,
    mut bytes_left: u64,
    shared: Option<(&Path, &[u8])>,
) -> io::Result<File> {
    let find = |name: &'static str| Some((name, elf.section_by_name(name)?.compressed_file_range().ok()?));
    let names: Vec<_> = NAMES.iter().filter_map(|(name, _)| find(name)).collect();
    let dwarf: Vec<_> = DWARF.into_iter().filter_map(find).collect();
    let mut fits = |sections: &[(&str, CompressedFileRange)]| {
        let bytes = sections.iter().map(|(_, range)| range.uncompressed_size).fold(0, u64::saturating_add);
        bytes_left.checked_sub(bytes).map(|left| bytes_left = left).is_some()
    };
    let mut copy = Builder::new()?;
    for (name, range) in if fits(&names) { &names[..] } else { &[] } {
        copy.add(name, contents(file, range))?;
    }
    if matches!(dwarf[..], [(ABBREVIATIONS, _), (ENTRIES, _), ..]) && fits(&dwarf) {
        // The sections are read once, so that the bytes which are checked are the bytes which are kept even if the file
        // changes.
        let sections: Vec<_> = dwarf.iter().map(|(name, range)| (*name, read(file, range))).collect();
        let shared_strings = shared.and_then(|(path, _)| strings_of(path)).unwrap_or_default();
        if is_within_limits(&sections, &shared_strings) {
            sections.iter().try_for_each(|(name, bytes)| copy.add(name, &bytes[..]))?;
        }
        if let Some((path, build_id)) = shared {
            copy.add(".gnu_debugaltlink", &[path.as_os_str().as_bytes(), &[0], build_id].concat()[..])?;
        }
    }
    copy.finish(*elf.elf_header())
}

/// The `.debug_str` of another copy.
fn strings_of(path: &Path) -> Option<Vec<u8>> {
    let file = File::open(path).ok()?;
    let range = Elf::parse(&Binary::new(&file)).ok()?.section_by_name(".debug_str")?.compressed_file_range().ok()?;
    Some(read(&file, &range))
}

fn read(file: &File, range: &CompressedFileRange) -> Vec<u8> {
    let mut bytes = Vec::new();
    contents(file, range).read_to_end(&mut bytes).map(|_| bytes).unwrap_or_default()
}

/// Reads a section, up to the size in its header. It is empty if compressed by anything but zlib.
fn contents<'a>(file: &'a File, range: &CompressedFileRange) -> impl Read + use<'a> {
    let stored = ReadAt { file, offset: range.offset }.take(range.compressed_size);
    let plain: Box<dyn Read> = match range.format {
        CompressionFormat::None => Box::new(stored),
        // The input is bounded too, because a zlib stream can go on for ever without producing a byte.
        CompressionFormat::Zlib => {
            Box::new(ZlibDecoder::new(stored.take(range.uncompressed_size.saturating_add(4096))))
        }
        _ => Box::new(io::empty()),
    };
    plain.take(range.uncompressed_size)
}

/// Reads at an offset of its own, because other threads share the descriptor and its position.
pub(super) struct ReadAt<'a> {
    pub(super) file: &'a File,
    pub(super) offset: u64,
}

impl Read for ReadAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|&count| self.offset += count as u64)
    }
}

/// Writes an ELF file that has nothing but sections.
struct Builder {
    file: File,
    /// The name, the offset and the size of each.
    sections: Vec<(&'static str, u64, u64)>,
    end: u64,
}

impl Builder {
    fn new() -> io::Result<Self> {
        let file = rustix::fs::memfd_create("symbols", MemfdFlags::CLOEXEC)?.into();
        Ok(Self { file, sections: vec![("", 0, 0)], end: size_of::<FileHeader64<Endianness>>() as u64 })
    }

    /// A section that cannot be read is left out.
    fn add(&mut self, name: &'static str, mut contents: impl Read) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(self.end))?;
        if let Ok(size) = io::copy(&mut contents, &mut self.file) {
            self.sections.push((name, self.end, size));
            self.end = (self.end + size).next_multiple_of(8);
        }
        Ok(())
    }

    fn finish(mut self, original: FileHeader64<Endianness>) -> io::Result<File> {
        const TABLE: &str = ".shstrtab";
        let names: Vec<&str> = self.sections.iter().map(|section| section.0).chain([TABLE]).collect();
        let text = names.join("\0") + "\0";
        self.add(TABLE, text.as_bytes())?;
        self.file.seek(SeekFrom::Start(self.end))?;
        let endian = Endianness::Little;
        let mut name_at = 0;
        for (number, &(name, offset, size)) in self.sections.iter().enumerate() {
            let known =
                NAMES.iter().chain(&[("", elf::SHT_NULL), (TABLE, elf::SHT_STRTAB)]).find(|kind| kind.0 == name);
            let kind = known.map_or(elf::SHT_PROGBITS, |kind| kind.1);
            let has_symbols = kind == elf::SHT_SYMTAB || kind == elf::SHT_DYNSYM;
            self.file.write_all(bytes_of(&SectionHeader64 {
                sh_name: U32::new(endian, name_at),
                sh_type: U32::new(endian, kind),
                sh_flags: Default::default(),
                sh_addr: Default::default(),
                sh_offset: U64::new(endian, offset),
                sh_size: U64::new(endian, size),
                sh_link: U32::new(endian, if has_symbols { number as u32 + 1 } else { 0 }),
                sh_info: Default::default(),
                sh_addralign: U64::new(endian, 1),
                sh_entsize: U64::new(endian, if has_symbols { size_of::<elf::Sym64<Endianness>>() as u64 } else { 0 }),
            }))?;
            name_at += name.len() as u32 + 1;
        }
        let count = self.sections.len() as u16;
        let header = FileHeader64 {
            // An object file would have its relocations applied.
            e_type: U16::new(endian, elf::ET_DYN),
            e_phoff: Default::default(),
            e_phnum: Default::default(),
            e_shoff: U64::new(endian, self.end),
            e_shnum: U16::new(endian, count),
            e_shstrndx: U16::new(endian, elf::SymbolSection(count - 1)),
            ..original
        };
        self.file.write_all_at(bytes_of(&header), 0)?;
        Ok(self.file)
    }
}
