//! The parts of an ELF file that say where its functions are. The target controls every byte.

use std::collections::HashMap;
use std::ffi::CStr;
use std::ops::Range;

use gimli::UnwindSection;
use memsampler_disasm::Arch;
use object::elf::{self, FileHeader64, ProgramHeader64, Rela64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as Little, Pod, ReadRef, SectionIndex};

/// The most symbols that are read from one table. The global ones come last, so the end of the table is kept.
const MAX_SYMBOLS: usize = 1 << 21;

/// Reads a file's bytes, and no more than a bounded number of them.
pub(crate) type FileCache<'file> = memsampler_process::Binary<'file>;

/// A function that a file defines.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Symbol<'data> {
    pub name: &'data str,
    pub address: u64,
    pub size: u64,
}

/// The functions that one file defines.
#[derive(Default)]
pub struct Functions<'data> {
    pub(crate) all: Vec<Symbol<'data>>,
    /// This leaves out mangled names, which can be millions, except for C++'s operators.
    by_name: HashMap<&'data str, Symbol<'data>>,
}

impl<'data> Functions<'data> {
    pub(crate) fn get(&self, name: &str) -> Option<Symbol<'data>> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'data str> {
        self.by_name.keys().copied()
    }

    /// Returns the empty prefix if the file defines all of `markers`, and no prefix otherwise.
    pub(crate) fn unprefixed_if(&self, markers: &[&str]) -> Vec<&'data str> {
        markers.iter().all(|marker| self.has(marker)).then_some("").into_iter().collect()
    }
}

pub(crate) struct Binary<'data> {
    cache: &'data FileCache<'data>,
    segments: &'data [ProgramHeader64<Little>],
    sections: SectionTable<'data, FileHeader64<Little>, &'data FileCache<'data>>,
    /// This is `None` for a processor that memsampler does not support.
    pub arch: Option<Arch>,
    pub functions: Functions<'data>,
}

impl<'data> Binary<'data> {
    /// Returns `None` unless it is a 64-bit ELF file.
    pub fn parse(cache: &'data FileCache<'data>) -> Option<Self> {
        let header = FileHeader64::<Little>::parse(cache).ok()?;
        let segments = header.program_headers(Little, cache).ok()?;
        let sections = header.sections(Little, cache).unwrap_or_default();
        let arch = match header.e_machine(Little) {
            elf::EM_X86_64 => Some(Arch::X86_64),
            elf::EM_AARCH64 => Some(Arch::Aarch64),
            _ => None,
        };
        let functions = Functions::default();
        let mut binary = Self { cache, segments, sections, arch, functions };
        binary.functions = binary.read_functions();
        Some(binary)
    }

    /// Returns `None` for another processor's code. An emulator may map such a file, and a probe would corrupt it.
    pub fn native(cache: &'data FileCache<'data>) -> Option<Self> {
        Self::parse(cache).filter(|binary| binary.arch == Some(Arch::HOST))
    }

    fn table<T: Pod>(&self, section: Option<&'data SectionHeader64<Little>>) -> &'data [T] {
        section.and_then(|section| section.data_as_array(Little, self.cache).ok()).unwrap_or_default()
    }

    fn of_type(&self, wanted: elf::SectionType) -> impl Iterator<Item = &'data SectionHeader64<Little>> + use<'data> {
        self.sections.iter().filter(move |section| section.sh_type(Little) == wanted)
    }

    fn named(&self, name: &str) -> Option<&'data SectionHeader64<Little>> {
        self.sections.section_by_name(Little, name.as_bytes()).map(|(_, section)| section)
    }

    /// The first section of this type, and the strings that it refers to.
    fn with_strings<T: Pod>(&self, kind: elf::SectionType) -> (&'data [T], &'data [u8]) {
        let section = self.of_type(kind).next();
        let link = section.map(|section| SectionIndex(section.sh_link(Little) as usize));
        (self.table(section), self.table(link.and_then(|link| self.sections.section(link).ok())))
    }

    /// Where a name is defined twice, an exported symbol wins over a global one, and that over a local one. So they are
    /// inserted in the reverse of that order, which is the order of the tables.
    fn read_functions(&self) -> Functions<'data> {
        let mut functions = Functions::default();
        for kind in [elf::SHT_SYMTAB, elf::SHT_DYNSYM] {
            let (symbols, strings) = self.with_strings::<Sym64<Little>>(kind);
            let symbols = &symbols[symbols.len().saturating_sub(MAX_SYMBOLS)..];
            for found in symbols.iter().filter(|found| found.st_type() == elf::STT_FUNC && !found.is_undefined(Little))
            {
                let Some(name) = string(strings, found.st_name(Little).into()) else { continue };
                let symbol = Symbol { name, address: found.st_value(Little), size: found.st_size(Little) };
                functions.all.push(symbol);
                if !matches!(name.as_bytes(), [b'_', b'R', ..] | [b'_', b'Z', b'A'..=b'Z' | b'0'..=b'9', ..]) {
                    functions.by_name.insert(name, symbol);
                }
            }
        }
        functions
    }

    pub fn is_stripped(&self) -> bool {
        self.of_type(elf::SHT_SYMTAB).next().is_none()
    }

    /// Whether `symbol` may run on a goroutine's stack. C code in the same file has no dot in its name.
    pub fn is_go(&self, symbol: Symbol<'_>) -> bool {
        let has_runtime = self.named(".go.buildinfo").or_else(|| self.named(".gopclntab")).is_some();
        let bounds = self.functions.get("runtime.text").zip(self.functions.get("runtime.etext"));
        let is_among_go = bounds.is_some_and(|(start, end)| (start.address..end.address).contains(&symbol.address));
        has_runtime && (is_among_go || symbol.name.contains('.'))
    }

    pub fn has_text(&self, text: &str) -> bool {
        memchr::memmem::find(self.table(self.named(".rodata")), text.as_bytes()).is_some()
    }

    /// Where `range` begins in the file, if all of it is code.
    pub fn offset_of(&self, range: &Range<u64>) -> Option<u64> {
        let is_code = |segment: &&ProgramHeader64<Little>| {
            segment.p_type(Little) == elf::PT_LOAD && segment.p_flags(Little).0 & elf::PF_X.0 != 0
        };
        self.segments.iter().filter(is_code).find_map(|segment| {
            let (start, size) = segment.file_range(Little);
            let address = segment.p_vaddr(Little);
            range.end.checked_sub(address).filter(|&end| end <= size)?;
            range.start.checked_sub(address)?.checked_add(start)
        })
    }

    pub fn code(&self, range: &Range<u64>) -> Option<&'data [u8]> {
        self.cache.read_bytes_at(self.offset_of(range)?, range.end.checked_sub(range.start)?).ok()
    }

    /// The extent of each function and of each part that the compiler split off one, which `strip` leaves alone.
    pub fn unwind_extents(&self) -> Vec<Range<u64>> {
        let Some(section) = self.named(".eh_frame") else { return Vec::new() };
        let frames = gimli::EhFrame::new(self.table(Some(section)), gimli::LittleEndian);
        let bases = gimli::BaseAddresses::default().set_eh_frame(section.sh_addr(Little));
        let mut entries = frames.entries(&bases);
        let mut extents = Vec::new();
        while let Ok(Some(entry)) = entries.next() {
            if let gimli::CieOrFde::Fde(partial) = entry
                && let Ok(function) = partial.parse(gimli::EhFrame::cie_from_offset)
            {
                extents.push(function.initial_address()..function.initial_address().saturating_add(function.len()));
            }
        }
        extents
    }

    /// The name that the loader binds each word to, by the word's address.
    pub fn imports(&self) -> HashMap<u64, &'data str> {
        let (symbols, strings) = self.with_strings::<Sym64<Little>>(elf::SHT_DYNSYM);
        // A file calls its own ifuncs, such as glibc's memset, through a word that names only the resolver's address.
        let (all_symbols, all_strings) = self.with_strings::<Sym64<Little>>(elf::SHT_SYMTAB);
        let ifuncs_in = |symbols: &'data [Sym64<Little>], strings: &'data [u8]| {
            let ifuncs = symbols.iter().filter(|symbol| symbol.st_type() == elf::STT_GNU_IFUNC);
            ifuncs.filter_map(move |symbol| {
                Some((symbol.st_value(Little), string(strings, symbol.st_name(Little).into())?))
            })
        };
        let ifuncs: HashMap<u64, &str> =
            ifuncs_in(all_symbols, all_strings).chain(ifuncs_in(symbols, strings)).collect();
        let import = |relocation: &Rela64<Little>| {
            let name = match relocation.r_sym(Little, false) as usize {
                0 => *ifuncs.get(&(relocation.r_addend.get(Little) as u64))?,
                index => string(strings, symbols.get(index)?.st_name(Little).into())?,
            };
            Some((relocation.r_offset.get(Little), name))
        };
        [".rela.dyn", ".rela.plt"].iter().flat_map(|name| self.table(self.named(name))).filter_map(import).collect()
    }

    /// The names of the libraries that it depends on.
    pub fn needed(&self) -> impl Iterator<Item = &'data str> + use<'data> {
        let (tags, strings) = self.with_strings::<[object::U64<Little>; 2]>(elf::SHT_DYNAMIC);
        let needed = tags.iter().filter(|[tag, _]| tag.get(Little) == elf::DT_NEEDED.0 as u64);
        needed.filter_map(move |[_, name]| string(strings, name.get(Little)))
    }
}

fn string(strings: &[u8], offset: u64) -> Option<&str> {
    /// Without a limit, a table with no NUL in it would take quadratic time.
    const LONGEST: usize = 1024;
    let rest = strings.get(usize::try_from(offset).ok()?..)?;
    CStr::from_bytes_until_nul(&rest[..rest.len().min(LONGEST)]).ok()?.to_str().ok()
}
