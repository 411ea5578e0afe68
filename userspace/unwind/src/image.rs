//! A file that is mapped as code.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use framehop::{ExplicitModuleSectionInfo, Module};
use memsampler_process::{Mapping, Process};
use object::elf::{PF_X, PT_GNU_EH_FRAME, PT_LOAD};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSection, ReadCache};

/// Several times the unwind table of a browser.
const MAX_TABLE_BYTES: u64 = 256 << 20;
const MAX_VDSO_BYTES: u64 = 1 << 20;

type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<&'a File>>;

/// One executable mapping of a file, which stays open so that it can be read after the process has gone.
#[derive(Debug)]
pub struct Image {
    /// Where and what.
    pub mapping: Mapping,
    /// The file.
    pub file: Arc<File>,
    /// What kind of code it holds.
    pub format: Format,
    /// The GNU build id, or nothing.
    pub build_id: Vec<u8>,
}

/// What kind of code an [`Image`] holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Native code.
    Elf {
        /// The address in the process less the address in the file's own headers.
        bias: u64,
    },
    /// Managed code that was compiled ahead of time, in a file of its own or appended to the program.
    Precompiled,
}

/// Opens the file behind `mapping` if it is ELF or PE. A JIT compiler's memory file is neither.
pub(crate) fn open_code_file(process: &Process, mapping: &Mapping) -> Option<File> {
    let file = if mapping.name == "[vdso]" { copy_vdso()? } else { process.open_mapped(mapping).ok()? };
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, 0).ok()?;
    (&magic == b"\x7fELF" || magic.starts_with(b"MZ")).then_some(file)
}

/// Every 64-bit process has the same one, and reading our own faults nothing into the target.
fn copy_vdso() -> Option<File> {
    let process = Process::open(std::process::id()).ok()?;
    let mapping = process.maps().ok()?.into_iter().find(|mapping| mapping.name == "[vdso]")?;
    let mut bytes = vec![0; mapping.size().min(MAX_VDSO_BYTES) as usize];
    process.read_memory(mapping.start, &mut bytes).ok()?;
    let mut file = File::from(rustix::fs::memfd_create("vdso", rustix::fs::MemfdFlags::CLOEXEC).ok()?);
    file.write_all(&bytes).ok()?;
    Some(file)
}

impl Image {
    pub(crate) fn new(mapping: Mapping, file: Arc<File>) -> Self {
        let (format, build_id) = describe_elf(&mapping, &file).unwrap_or((Format::Precompiled, Vec::new()));
        Self { mapping, file, format, build_id }
    }

    /// The offset in the file of an address in the process.
    pub fn file_offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.mapping.start).wrapping_add(self.mapping.offset)
    }

    /// Reads the unwind tables. They are copied, not mapped, because the target could cut the file short.
    pub(crate) fn unwind_module(&self) -> Option<Module<Vec<u8>>> {
        let Format::Elf { bias } = self.format else { return None };
        let cache = ReadCache::new(&*self.file);
        let elf = Elf::parse(&cache).ok()?;
        let read = |(address, offset, size): (u64, u64, u64)| {
            let mut bytes = vec![0; (size <= MAX_TABLE_BYTES).then_some(size)? as usize];
            self.file.read_exact_at(&mut bytes, offset).ok()?;
            Some((address..address.checked_add(size)?, bytes))
        };
        let section = |name| {
            let section = elf.section_by_name(name)?;
            section.file_range().map(|(offset, size)| (section.address(), offset, size))
        };
        let endian = elf.endian();
        let index = elf.elf_program_headers().iter().find(|header| header.p_type(endian) == PT_GNU_EH_FRAME);
        let index = index.map(|header| (header.p_vaddr(endian), header.p_offset(endian), header.p_filesz(endian)));
        let (eh_frame_hdr_svma, eh_frame_hdr) = index.and_then(read).unzip();
        let (eh_frame_svma, eh_frame) = section(".eh_frame").and_then(read).unzip();
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma,
            eh_frame,
            eh_frame_hdr_svma,
            eh_frame_hdr,
            ..ExplicitModuleSectionInfo::default()
        };
        Some(Module::new(String::new(), self.mapping.start..self.mapping.end, bias, sections))
    }
}

fn describe_elf(mapping: &Mapping, file: &File) -> Option<(Format, Vec<u8>)> {
    let cache = ReadCache::new(file);
    let elf = Elf::parse(&cache).ok()?;
    let endian = elf.endian();
    let mapped_end = mapping.offset.saturating_add(mapping.size());
    let segment = elf.elf_program_headers().iter().find(|header| {
        let (start, size) = header.file_range(endian);
        let is_code = header.p_type(endian) == PT_LOAD && header.p_flags(endian) & PF_X == PF_X;
        is_code && start < mapped_end && mapping.offset < start.saturating_add(size)
    })?;
    let file_to_virtual = segment.p_vaddr(endian).wrapping_sub(segment.p_offset(endian));
    let bias = mapping.start.wrapping_sub(mapping.offset).wrapping_sub(file_to_virtual);
    Some((Format::Elf { bias }, elf.build_id().ok().flatten().unwrap_or_default().to_vec()))
}
