//! The few things that are read from a runtime's own ELF file.

use std::fs::File;
use std::os::unix::fs::FileExt;

use memsampler_facts::AddrRange;
use memsampler_process::{FileSource, Mapping};
use object::LittleEndian as Little;
use object::elf::{FileHeader64, SHF_EXECINSTR, SHT_NOBITS};
use object::read::elf::{FileHeader, SectionHeader};

use crate::api::cursor::Cursor;

/// Ten times the exported names of Node.
const MAX_SECTION: u64 = 32 << 20;
const MAX_SECTIONS: usize = 1024;
const SYMBOL_BYTES: usize = 24;

struct Section {
    name: Vec<u8>,
    address: u64,
    offset: u64,
    size: u64,
}

pub(crate) struct Elf {
    file: File,
    sections: Vec<Section>,
    /// The address in the process less the address in the file's own headers.
    bias: u64,
    /// The exported symbols, and their names.
    symbols: [Vec<u8>; 2],
}

impl Elf {
    /// `code` is an executable mapping of it.
    pub fn open(files: &dyn FileSource, code: &Mapping) -> Option<Self> {
        let file = files.open_mapped(code).ok()?;
        let cache = memsampler_process::Binary::new(&file);
        let header = FileHeader64::<Little>::parse(&cache).ok()?;
        let table = header.sections(Little, &cache).ok()?;
        let mut sections = Vec::new();
        let mut bias = None;
        for header in table.iter().take(MAX_SECTIONS).filter(|header| header.sh_type(Little) != SHT_NOBITS) {
            let name = table.section_name(Little, header).unwrap_or_default().to_vec();
            let address = header.sh_addr(Little);
            let offset = header.sh_offset(Little);
            let size = header.sh_size(Little);
            let is_mapped =
                offset < code.offset.saturating_add(code.size()) && code.offset < offset.saturating_add(size);
            if is_mapped && header.sh_flags(Little) & SHF_EXECINSTR == SHF_EXECINSTR {
                bias = Some(code.start.wrapping_sub(code.offset).wrapping_add(offset).wrapping_sub(address));
            }
            sections.push(Section { name, address, offset, size });
        }
        drop(cache);
        let mut binary = Self { file, sections, bias: bias?, symbols: Default::default() };
        binary.symbols = [".dynsym", ".dynstr"].map(|name| binary.section(name, MAX_SECTION).unwrap_or_default());
        Some(binary)
    }

    /// No more than the first `limit` bytes.
    pub fn section(&self, name: &str, limit: u64) -> Option<Vec<u8>> {
        let section = self.sections.iter().find(|section| section.name == name.as_bytes())?;
        self.read(section.offset, section.size.min(limit))
    }

    fn read(&self, offset: u64, size: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }

    /// The same file, with the symbols that it does not export in place of those that it does. A stripped one has none.
    pub fn with_local_symbols(self) -> Self {
        let symbols = [".symtab", ".strtab"].map(|name| self.section(name, MAX_SECTION).unwrap_or_default());
        Self { symbols, ..self }
    }

    /// Where in the process a symbol is that the file exports.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        Some(self.extent_of(name)?.start)
    }

    /// The same, with the symbol's end.
    pub fn extent_of(&self, name: &str) -> Option<AddrRange> {
        let [symbols, names] = &self.symbols;
        let name = [name.as_bytes(), &[0]].concat();
        symbols.chunks_exact(SYMBOL_BYTES).find_map(|symbol| {
            let mut cursor = Cursor::new(symbol);
            names.get(cursor.u32()? as usize..)?.starts_with(&name).then_some(())?;
            let is_defined = cursor.skip(2)?.u16()? != 0;
            let start = cursor.u64().filter(|_| is_defined)?.wrapping_add(self.bias);
            Some(start..start.saturating_add(cursor.u64()?))
        })
    }

    /// The file's bytes for a range of the process, unless they are more than a section may have.
    pub fn bytes_of(&self, range: &AddrRange) -> Option<Vec<u8>> {
        self.constant_at(range.start, Some(range.end - range.start).filter(|&size| size <= MAX_SECTION)?)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Where in the process an address of the file's own headers is.
    pub fn loaded(&self, address: u64) -> u64 {
        address.wrapping_add(self.bias)
    }

    /// The exported symbols whose names start with `prefix`: the rest of each name, and where it is in the process.
    pub fn symbols_after<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, u64)> {
        let [symbols, names] = &self.symbols;
        symbols.chunks_exact(SYMBOL_BYTES).filter_map(move |symbol| {
            let mut cursor = Cursor::new(symbol);
            let rest = names.get(cursor.u32()? as usize..)?.strip_prefix(prefix.as_bytes())?;
            let name = std::ffi::CStr::from_bytes_until_nul(rest).ok()?.to_str().ok()?;
            let is_defined = cursor.skip(2)?.u16()? != 0;
            Some((name, cursor.u64().filter(|_| is_defined)?.wrapping_add(self.bias)))
        })
    }

    /// The bytes of a constant, from the file, so that none of the target's pages is faulted in.
    pub fn constant(&self, name: &str, size: u64) -> Option<Vec<u8>> {
        self.constant_at(self.address_of(name)?, size)
    }

    /// The same for a constant whose address is known.
    pub fn constant_at(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        let address = address.wrapping_sub(self.bias);
        let holds = |section: &&Section| section.address != 0 && address.wrapping_sub(section.address) < section.size;
        let section = self.sections.iter().find(holds)?;
        self.read(section.offset.checked_add(address.wrapping_sub(section.address))?, size)
    }
}
